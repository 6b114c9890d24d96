package lease

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestWriteReplacesAFileAndCreatesItsParents(t *testing.T) {
	w := newWorld(t)
	w.put("src/old", "a longer content")
	s := w.open()
	token := w.claim(s, request(w.file("src")))
	size, err := s.Write(ctx, token, w.path("src/old"), strings.NewReader("new"))
	require.NoError(t, err)
	require.EqualValues(t, 3, size)
	require.NoError(t, w.write(s, token, "src/x/é y", ""))
	require.Equal(t, map[string]string{"src": "d---------", "src/old": "new", "src/x": "d---------", "src/x/é y": ""}, w.files())
	require.Empty(t, w.rawLog().read().Intents)
}

func TestWriteFollowsALinkAndSeparatesHardLinks(t *testing.T) {
	w := newWorld(t)
	w.put("a", "old")
	w.link("a", "soft")
	require.NoError(t, os.Link(w.path("a"), w.path("hard")))
	s := w.open()
	require.NoError(t, w.write(s, w.claim(s, request(w.file("a"))), "soft", "new"))
	require.Equal(t, map[string]string{"a": "new", "soft": "L---------", "hard": "old"}, w.files())
}

func TestOnlyAFileClaimOverThePathAuthorisesAWrite(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	unread := readFunc(func([]byte) (int, error) { return 0, errors.New("the content was read") })
	for _, r := range []Resource{Lock(w.path("a/b")), w.file("a/b/c"), w.file("a/b2")} {
		_, err := s.Write(ctx, w.claim(s, request(r)), w.path("a/b"), unread)
		require.ErrorIs(t, err, ErrNotCovered)
	}
	require.Empty(t, w.files())
}

func TestWriteNeverTouchesTheStoreOrGit(t *testing.T) {
	w := newWorld(t)
	w.put(".git/config", "")
	w.put("elsewhere/config", "")
	w.put("dir/a", "")
	s := w.open()
	token := w.claim(s, request(w.file(".")))
	refuse := func(names ...string) {
		before := contents(t, w.tree)
		for _, name := range names {
			_, err := s.Write(ctx, token, w.tree+"/"+name, strings.NewReader("x"))
			require.ErrorIs(t, err, ErrInvalidInput, name)
			_, err = s.WriteIn(ctx, token, w.tree, name, strings.NewReader("x"))
			require.ErrorIs(t, err, ErrInvalidInput, name)
		}
		require.Equal(t, before, contents(t, w.tree))
	}
	refuse(".git/config", ".git/hooks/new", ".GIT/config", "sub/.git", "dir/../.git/config", ".fencepost", ".fencepost/log/0-root",
		".fencepost/new", ".fencepost-0123456789abcdef.tmp", "dir", "new/", "new/.", "new/x/..", "", "dir/*.go")
	w.link(".git", "togit")
	w.link(".fencepost", "tostore")
	w.link("../elsewhere", "dir/.git")
	refuse("togit/config", "tostore/log/0-root", "dir/.git/config")
	require.NoError(t, w.write(s, token, ".gitignore", "x"))
}

func TestWriteNeverTouchesAGitDirectoryOfAnotherName(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{".bare/HEAD", ".bare/objects/x", ".bare/refs/x", ".bare/worktree/.git"} {
		w.put(name, "")
	}
	w.Dir = w.path(".bare/fencepost")
	s := w.open()
	token := w.claim(s, request(w.file(".")))
	for _, name := range []string{".bare/config", ".bare/hooks/pre-commit"} {
		require.ErrorIs(t, w.write(s, token, name, "x"), ErrInvalidInput, name)
	}
	for _, name := range []string{"a", ".bare2/a", ".bare/worktree/new/a"} {
		require.NoError(t, w.write(s, token, name, "x"))
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	w := newWorld(t)
	w.put("a", "old")
	s := w.open()
	token := w.claim(s, request(w.file(".")))
	for _, name := range []string{"a", "new/dir/b"} {
		_, err := s.Write(ctx, token, w.path(name), io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		short, cancel := context.WithCancel(ctx)
		_, err = s.Write(short, token, w.path(name), during(cancel))
		require.ErrorIs(t, err, context.Canceled)
		short, cancel = context.WithCancel(ctx)
		_, err = s.Write(short, token, w.path(name), readFunc(func(p []byte) (int, error) { cancel(); return len(p), nil }))
		require.ErrorIs(t, err, context.Canceled, "endless content")
	}
	require.Error(t, w.write(s, token, "a/beneath a file", "x"))
	_, err := s.Write(ctx, token, w.path("new/dir/b"), during(func() { w.pass(ttl) }))
	require.ErrorIs(t, err, ErrStale)
	require.Equal(t, map[string]string{"a": "old"}, w.files())
}

// rooted returns a world whose token covers both root and outside, so that only WriteIn protects the latter.
func rooted(t *testing.T) (w *world, write func(path string, r io.Reader) error) {
	w = newWorld(t)
	w.put("root/sub/a", "old")
	w.put("root2/a", "old")
	s := w.open()
	token := w.claim(s, request(w.file(".")))
	return w, func(path string, r io.Reader) error {
		_, err := s.WriteIn(ctx, token, w.path("root"), path, r)
		return err
	}
}

func TestWriteInStaysInsideItsRoot(t *testing.T) {
	w, write := rooted(t)
	for _, path := range []string{"b", "sub/../b", w.path("root/b")} {
		require.NoError(t, write(path, strings.NewReader(path)))
		require.Equal(t, path, w.get("root/b"))
	}
	refuse := func(paths ...string) {
		before := w.files()
		for _, path := range paths {
			require.ErrorIs(t, write(path, strings.NewReader("x")), ErrInvalidInput, path)
		}
		require.Equal(t, before, w.files())
	}
	refuse("../root2/a", "sub/../../new", "missing/../../new", w.path("root2/a"), "..", ".")
	w.link("../root2", "root/dir")
	w.link(w.path("root2/a"), "root/file")
	w.link("../root2/new", "root/dangling")
	refuse("dir/a", "dir/new/b", "file", "dangling")
}

func TestWriteInRefusesALinkSwappedInDuringTheCall(t *testing.T) {
	testhelpers.SkipOnWindows(t, "a pinned directory cannot be swapped")
	for name, c := range map[string]struct{ path, from, to, target string }{
		"for the directory":       {"sub/a", "root/sub", "root/aside", "root2"},
		"after the directory":     {"sub/a", "root/sub", "moved", "moved"},
		"for the file":            {"sub/a", "root/sub/a", "root/aside", "root2/a"},
		"for a missing directory": {"new/a", "root/new", "", "root2"},
		"for the root":            {"a", "root", "aside", "root2"},
	} {
		w, write := rooted(t)
		var swapped map[string]string
		err := write(c.path, during(func() {
			if c.to != "" {
				require.NoError(t, os.Rename(w.path(c.from), w.path(c.to)))
			}
			w.link(w.path(c.target), c.from)
			swapped = w.files()
		}))
		require.ErrorIs(t, err, ErrInvalidInput, name)
		for path := range swapped {
			if strings.HasSuffix(path, ".tmp") {
				delete(swapped, path)
			}
		}
		require.Equal(t, swapped, w.files(), name)
	}
}

// frozenWrite starts a write, runs meanwhile just before or just after it logs its
// intent, and returns how the write ended.
func (w *world) frozenWrite(token Token, name string, logged bool, meanwhile func()) error {
	seen := false
	return w.write(w.openStepped(func(_ string, frame []byte) error {
		isIntent := bytes.Contains(frame, []byte(filepath.Base(name)))
		if f := meanwhile; f != nil && (seen || isIntent && !logged) {
			meanwhile = nil
			f()
		}
		seen = seen || isIntent
		return nil
	}), token, name, "stale")
}

func TestAWriteInFlightIsCalledOff(t *testing.T) {
	for name, meanwhile := range map[string]func(*world, *Store, Token){
		"by release": func(w *world, s *Store, token Token) { require.NoError(w.t, s.Release(ctx, token)) },
		"by break":   func(w *world, s *Store, token Token) { require.NoError(w.t, s.Break(ctx, token, "", "")) },
		"by takeover": func(w *world, s *Store, _ Token) {
			w.pass(ttl)
			w.claim(s, request(w.file("dir/new/target")))
		},
		"by a check of the successor's token": func(w *world, s *Store, _ Token) {
			w.pass(ttl)
			require.NoError(w.t, s.Check(ctx, w.unconfirmedClaim(w.file("dir"))))
		},
		"by a renewal of the successor's token": func(w *world, s *Store, _ Token) {
			w.pass(ttl)
			_, err := s.Renew(ctx, w.unconfirmedClaim(w.file("dir")), 0)
			require.NoError(w.t, err)
		},
		"after a successor that did nothing, and a rotation": func(w *world, s *Store, _ Token) {
			w.pass(ttl)
			w.unconfirmedClaim(w.file("dir"))
			w.pass(ttl)
			w.SegmentSize = 1
			require.NoError(w.t, s.Check(ctx, w.unconfirmedClaim(w.file("."))))
		},
	} {
		for _, logged := range []bool{false, true} {
			w := newWorld(t)
			s := w.open()
			token := w.claim(s, request(w.file("dir")))
			err := w.frozenWrite(token, "dir/new/target", logged, func() { meanwhile(w, s, token) })
			require.ErrorIs(t, err, ErrStale, name)
			require.Empty(t, w.files(), name)
		}
	}
}

// unconfirmedClaim is a claim whose process froze right after appending it.
func (w *world) unconfirmedClaim(r Resource) Token {
	a, err := request(r).internal().Resolve(rules.Process{})
	require.NoError(w.t, err)
	store, err := resolve.File(w.Dir)
	require.NoError(w.t, err)
	a.StorePathHash = rules.HashStorePath(store)
	v, err := w.rawLog().append(rules.Op{Kind: rules.OpClaim, Claim: a})
	require.NoError(w.t, err)
	require.Equal(w.t, rules.Accepted, v.Outcome)
	return Token(v.Token)
}

func TestOtherLeasesDoNotCallOffAWrite(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(w.file("target")))
	require.NoError(t, w.frozenWrite(token, "target", true, func() {
		require.NoError(t, s.Check(ctx, token))
		require.NoError(t, s.Release(ctx, w.claim(s, request(w.file("other")))))
	}))
}

func TestAGrantIsWithheldWhileAnOldWriteCannotBeCalledOff(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(w.file("target")))
	require.ErrorIs(t, w.frozenWrite(token, "target", true, func() {
		// Not even root can unlink a directory.
		temp := w.pendingTemp()
		require.NoError(t, errors.Join(os.Remove(temp), os.Mkdir(temp, 0o755), os.WriteFile(filepath.Join(temp, "x"), nil, 0o644)))
		require.ErrorContains(t, s.Release(ctx, token), "remove "+service.Quote(temp))
		_, err := s.TryAcquire(ctx, request(w.file("target")))
		require.ErrorContains(t, err, "remove "+service.Quote(temp))
		require.Empty(t, w.status().Leases)
		w.claim(s, request(w.file("unrelated")))

		require.NoError(t, errors.Join(os.Remove(filepath.Join(temp, "x")), os.Remove(temp)))
		w.claim(s, request(w.file("target")))
	}), ErrStale)
}

func (w *world) pendingTemp() string {
	intents := w.rawLog().read().Intents
	require.Len(w.t, intents, 1)
	return staged.Temp(intents[0].Temp).Path()
}

func TestTheNextClaimClearsAwayAKilledWritersFile(t *testing.T) {
	w := newWorld(t)
	writer, s := w.start(), w.open()
	token := writer.claim(request(w.file("target")))
	writer.send(command{Do: "write", Token: token, Path: w.path("target"), StopAt: 4})
	writer.Expect("stopped")
	writer.Kill()
	require.FileExists(t, w.pendingTemp())
	w.pass(ttl)
	w.claim(s, request(Lock("unrelated")))
	require.Empty(t, w.files())
	require.Empty(t, w.rawLog().read().Intents)
}

func TestWriteStreams(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	c, size := w.start(), testhelpers.Size(72<<20, 1<<30)
	memory := c.do(command{Do: "stream", Token: c.claim(request(w.file("big"))), Path: w.path("big"), Count: size}, "ok").Count
	info, err := os.Stat(w.path("big"))
	require.NoError(t, err)
	require.EqualValues(t, size, info.Size())
	t.Logf("%d MiB took %d MiB of memory", size>>20, memory>>20)
	require.Less(t, memory, 64<<20)
}

func TestAWriteLostInAMovedTreeIsAnErrorWhoseRemedyWorks(t *testing.T) {
	w := newWorld(t)
	w.put("dir/a", "")
	writer := w.start()
	writer.send(command{Do: "write", Token: writer.claim(request(w.file("dir"))), Path: w.path("dir/a"), StopAt: 4})
	writer.Expect("stopped")
	writer.Kill()
	w.pass(ttl)
	w = w.moved()
	require.NoError(t, os.Rename(w.path("dir"), w.path("aside")))
	s := w.open()
	_, err := s.TryAcquire(ctx, request(w.file("b")))
	require.ErrorContains(t, err, "delete "+service.Quote(filepath.Join(w.Dir, "log")))
	w.deleteStore()
	w.claim(s, request(w.file("b")))
}
