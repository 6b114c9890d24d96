package lease

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// withAndWithoutIndex runs a test in a store that scans its leases, and in one that indexes them.
func withAndWithoutIndex(t *testing.T, test func(*testing.T, *world, *Store)) {
	for _, name := range []string{"scan", "index"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			s := w.open()
			if name == "index" {
				w.claim(s, batch(0))
			}
			test(t, w, s)
		})
	}
}

func TestADirectoryCoversWhatIsBeneathItByWholeNames(t *testing.T) {
	withAndWithoutIndex(t, func(t *testing.T, w *world, s *Store) {
		w.claim(s, request(w.file("src")))
		for _, rest := range []string{"/src", "/src/", "/src/a.go", "/./src//x/../b", ""} {
			w.refused(s, request(File(w.tree+rest)))
		}
		w.claim(s, request(w.file("src2"), Lock(w.path("src"))))
	})
}

func TestALeaseBeneathAnInvisibleNameLeavesNoTrace(t *testing.T) {
	withAndWithoutIndex(t, func(t *testing.T, w *world, s *Store) {
		req := request(w.file("\u200d/a"))
		require.NoError(t, s.Release(ctx, w.claim(s, req)))
		w.claim(w.open(), req)
		w.refused(s, req)
	})
}

func TestASlipForAHeldPathIsRefusedWithItsCause(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Windows ignores some of these, and allows none of the others in a name")
	w := newWorld(t)
	w.put("src/a", "")
	t.Chdir(w.tree)
	s := w.open()
	token := w.claim(s, request(File("src")))
	for path, cause := range map[string]string{
		"src\r": "carriage return", "src/new\r\n": "newline", "src\r/a": "carriage return", "src\t": "tab", "src ": "space", " src/a": "space",
		"src\u00a0": "space", "\ufeffsrc": "byte order mark", "src\u200b": "invisible", "src/a\nsrc/b": "several lines", "src/a\r\nsrc/b": "several lines",
		`"src/a"`: "quotes", "'" + w.path("src") + "'": "quotes", `src\a`: "backslashes",
		"file://" + w.path("src"): "URL", "FILE:" + w.path("src"): "URL", w.tree + "/file://localhost/src": "URL", "vscode://file/src": "URL",
	} {
		_, claim := s.TryAcquire(ctx, request(File(path)))
		_, write := s.Write(ctx, token, path, strings.NewReader(""))
		for _, err := range []error{claim, write, s.Check(ctx, token, File(path))} {
			require.ErrorIs(t, err, ErrInvalidInput, "%q", path)
			require.ErrorContains(t, err, cause)
		}
	}
}

func TestAnOddNameIsClaimedIfItExistsOrResemblesNoOther(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Windows allows none of these names")
	w := newWorld(t)
	w.Dir += " " // a store's own path is not judged
	s := w.open()
	for _, name := range []string{"a b", "a\nb", `"b"`, `b\c`, "b\u200b", "c:/d"} {
		w.claim(s, request(w.file(name)))
	}
	for _, name := range []string{"Icon\r", " d/e ", "file:/f"} {
		w.put(name, "")
		w.claim(s, request(w.file(name)))
	}
	w.link("gone\r", "dangling")
	w.claim(s, request(w.file(" d/new"), w.file("dangling")))
}

func TestALeadingTildeIsTheHomeDirectory(t *testing.T) {
	w := newWorld(t)
	t.Setenv("HOME", w.tree)
	t.Setenv("USERPROFILE", w.tree)
	s := w.open()
	w.claim(s, request(File("~/a")))
	w.refused(s, request(w.file("a")))
	w.link("b", "link")
	l, err := s.TryAcquire(ctx, request(File("~/link")))
	require.NoError(t, err)
	require.Len(t, l.Claims, 2, "the link, and what it leads to")
}

func TestRelativePathsAreResolvedAtEachCall(t *testing.T) {
	w := newWorld(t)
	w.put("sub/a", "")
	s := w.open()
	t.Chdir(w.tree)
	token := w.claim(s, request(File("sub/a")))
	t.Chdir(w.path("sub"))
	w.refused(s, request(File("a")))
	require.ErrorIs(t, s.Check(ctx, token, File("sub/a")), ErrNotCovered)
}

func TestSymbolicLinksLeadToTheSameClaim(t *testing.T) {
	withAndWithoutIndex(t, func(t *testing.T, w *world, s *Store) {
		w.put("real/a", "")
		w.link("real", "alias")
		w.link(w.path("real/new"), "dangling")
		token := w.claim(s, request(w.file("real/a"), w.file("real/new")))
		for _, name := range []string{"alias/a", "alias/new", "dangling", "alias"} {
			w.refused(s, request(w.file(name)))
		}
		require.NoError(t, s.Check(ctx, token, w.file("alias/a")))
	})
}

func TestHardLinksConflictWheneverTheyWereMade(t *testing.T) {
	withAndWithoutIndex(t, func(t *testing.T, w *world, s *Store) {
		w.put("a", "")
		token := w.claim(s, request(w.file("a")))
		require.NoError(t, os.Link(w.path("a"), w.path("b")))
		w.refused(s, request(w.file("b")))
		require.ErrorIs(t, w.write(s, token, "b", "x"), ErrNotCovered)
	})
}

func TestAClaimSurvivesItsFileBeingCreatedReplacedAndDeleted(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(w.file("dir/a")))
	for _, change := range []func(){
		func() { w.put("dir/a", "one") },
		func() { w.put("dir/sed", "two"); require.NoError(t, os.Rename(w.path("dir/sed"), w.path("dir/a"))) },
		func() { require.NoError(t, os.Remove(w.path("dir/a"))) },
	} {
		change()
		w.refused(w.open(), request(w.file("dir/a")))
		require.NoError(t, s.Check(ctx, token, w.file("dir/a")))
	}
}

func TestOneStoreReachedThroughALinkHasOnePath(t *testing.T) {
	w := newWorld(t)
	w.claim(w.open(), request(w.file("a")))
	w.link(w.Dir, "alias")
	w.Dir = w.path("alias")
	w.refused(w.open(), request(w.file("a")))
}

// moved returns the world as a container might see it: the same files at another path.
func (w *world) moved() *world {
	other := *w
	other.tree = w.tree + "2"
	other.Dir = other.path(".fencepost")
	if err := os.Rename(w.tree, other.tree); err != nil {
		testhelpers.SkipOnWindows(w.t, "a directory with open files cannot be moved")
		require.NoError(w.t, err)
	}
	return &other
}

func TestAFileClaimUnderAnotherStorePathIsAnErrorWhileAFileLeaseLives(t *testing.T) {
	host := newWorld(t)
	holder := host.start()
	token := holder.claim(tied(host.file("a")))
	container := host.moved()
	s := container.open()
	_, err := s.Acquire(ctx, request(container.file("a")))
	require.ErrorContains(t, err, "sees the store at a path other than")
	require.NotErrorIs(t, err, ErrHeld)
	require.ErrorIs(t, host.write(s, token, "a", "x"), ErrNotCovered, "here that path is another file")
	container.claim(s, request(Lock("locks are unaffected")))

	host.pass(ttl)
	container.claim(s, request(container.file("a")))
	_, err = s.Renew(ctx, token, 0)
	require.ErrorIs(t, err, ErrStale)
}

func TestAClaimOnALinkSurvivesTheLinkBeingReplaced(t *testing.T) {
	withAndWithoutIndex(t, func(t *testing.T, w *world, s *Store) {
		w.put("real", "")
		w.put("sed", "")
		w.link("real", "file")
		token := w.claim(s, request(w.file("file")))
		require.NoError(t, os.Rename(w.path("sed"), w.path("file")))
		w.refused(s, request(w.file("file")))
		require.NoError(t, s.Check(ctx, token, w.file("file")))

		w.put("v1/a", "")
		w.put("v2/a", "")
		w.link("v1", "current")
		token = w.claim(s, request(File(w.path("current")+"/")))
		require.NoError(t, os.Remove(w.path("current")))
		w.link("v2", "current")
		w.refused(s, request(w.file("current")))
		require.ErrorIs(t, w.write(s, token, "current/a", "x"), ErrNotCovered, "v2 was never claimed")
	})
}

func TestADirectoryHoldsTheLinksInIt(t *testing.T) {
	w := newWorld(t)
	w.put("dir/a", "")
	w.link("../outside", "dir/link")
	s := w.open()
	w.claim(s, request(w.file("dir")))
	w.refused(s, request(w.file("dir/link")))
	w.claim(s, request(w.file("outside")))
}

func TestAStoreNamedWithDotsIsWhereTheSystemFindsIt(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Windows removes .. before it follows links")
	w := newRealWorld(t)
	w.put("sub/a", "")
	w.link(w.path("sub"), "../alias")
	w.claim(w.open(), request(Lock("a")))
	t.Chdir(w.path("../alias"))
	for _, dir := range []string{"../.fencepost", w.path("../alias") + "/../.fencepost"} {
		s, err := Open(dir)
		require.NoError(t, err)
		w.refused(s, request(Lock("a")))
		require.NoError(t, s.Close())
	}
}

func TestAnOpenStoreNoticesThatItsTreeHasMoved(t *testing.T) {
	w := newWorld(t)
	s, idle := w.open(), w.open()
	require.NoError(t, idle.Check(ctx, w.claim(s, request(w.file("a"))), w.file("a")))
	moved := w.moved()
	testhelpers.Symlink(t, moved.tree, w.tree)
	_, err := s.TryAcquire(ctx, request(w.file("a")))
	require.ErrorContains(t, err, "sees the store at a path other than")

	w.pass(ttl)
	token := moved.claim(moved.open(), request(moved.file("a")))
	w.refused(s, request(w.file("a")))
	require.NoError(t, w.write(idle, token, "a", "x"))
}
