package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestWriteStoresExactlyTheContent(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "alice")
	token := a.claim(file("src"))
	for path, content := range map[string]string{
		"src/new/dirs/a.txt":                "one\r\ntwo\n",
		"./src/../src/b é.txt":              "\ufeff<é> & 😀 \x00 \ufffd \\ud800",
		filepath.Join(root, "src", "c.txt"): " ",
		"src/empty":                         "",
		"src/null":                          "null",
		"src/number":                        "17",
		"src/package.json":                  "{ \"b\": 1.0,\n\"a\": \"\\n\" }",
	} {
		assert.Contains(t, a.must("write", obj{"token": token, "path": path, "content": content}), fmt.Sprintf(`{"written":true,"bytes":%d,`, len(content)))
		assert.Equal(t, content, contentOf(t, filepath.Join(root, strings.TrimPrefix(path, root))))
	}
}

// wideToken covers all of dir, so that only the root stands between it and a path.
func wideToken(t *testing.T, root, dir string, flags ...string) service.Token {
	// Only a store that is named grants what lies outside its project.
	store, _ := cli(t, root, append([]string{"store"}, flags...)...)
	out, status := cli(t, root, "claim", "--file", dir, "--ttl", "10m", "--store", strings.TrimSpace(store))
	require.Zero(t, status)
	return decode[service.Token](t, out)
}

func TestWriteStaysInsideTheRootAndOutOfTheStoreAndGit(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	top, store := filepath.Dir(root), filepath.Join(root, "store")
	put(t, filepath.Join(top, "secret"), "outside")
	put(t, filepath.Join(root, ".git", "config"), "git's")
	put(t, filepath.Join(root, "src", "a"), "inside")
	a := startAgent(t, root, "alice", "--store", store)
	token := wideToken(t, root, top, "--store", store)
	a.must("write", obj{"token": token, "path": "allowed", "content": ""})

	refuse := func(t *testing.T, cases map[string]string) {
		before := snapshot(t, top)
		for path, cause := range cases {
			assert.Contains(t, a.refused("write", obj{"token": token, "path": path, "content": "x"}), cause, path)
		}
		assert.Equal(t, before, snapshot(t, top))
	}
	refuse(t, map[string]string{
		"../secret":                   "outside the project root",
		"src/../../secret":            "outside the project root",
		"missing/../../new/file":      "outside the project root",
		filepath.Join(top, "secret"):  "outside the project root",
		filepath.Join(root+"2", "a"):  "outside the project root",
		"store/log/0-root":            "in the lease store",
		"store/new":                   "in the lease store",
		".git/config":                 "in .git",
		".GIT/hooks/pre-commit":       "in .git",
		"src/.git":                    "in .git",
		"src":                         "not a regular file",
		"new/":                        "names a directory",
		"":                            "is empty",
		"a\x00b":                      "NUL",
		"file://" + root + "/a":       "not a plain path",
		strings.Repeat("long/", 1000): "the limit is",
	})
	t.Run("links", func(t *testing.T) {
		for link, target := range map[string]string{
			"up": top, "leak": filepath.Join(top, "secret"), "dangling": filepath.Join(top, "new"),
			"git": filepath.Join(root, ".git"), "leases": store,
		} {
			testhelpers.Symlink(t, target, filepath.Join(root, link))
		}
		refuse(t, map[string]string{
			"up/secret":  "outside the project root",
			"up/new/a":   "outside the project root",
			"leak":       "outside the project root",
			"dangling":   "outside the project root",
			"git/config": "in .git",
			"leases/new": "in the lease store",
		})
	})
}

func TestWriteStaysInsideItsClaim(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	put(t, filepath.Join(root, "src", "a"), "claimed")
	put(t, filepath.Join(root, "docs", "a"), "not claimed")
	a := startAgent(t, root, "alice")
	token, locked := a.claim(file("src")), a.claim(lock("docs/a"))
	refuse := func(token service.Token, path string) {
		before := snapshot(t, root)
		assert.Contains(t, a.refused("write", obj{"token": token, "path": path, "content": "x"}), "not covered", path)
		assert.Equal(t, before, snapshot(t, root))
	}
	refuse(token, "docs/a")
	refuse(token, "src/../docs/a")
	refuse(token, "src2/a")
	refuse(locked, "docs/a")
	t.Run("links", func(t *testing.T) {
		testhelpers.Symlink(t, filepath.Join(root, "docs"), filepath.Join(root, "src", "link"))
		refuse(token, "src/link/a")
	})
}

func TestAClaimStaysInsideTheRoot(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "alice")
	for _, path := range []string{"..", "../a", filepath.Dir(root), root + "2"} {
		assert.Contains(t, a.refused("claim", obj{"resources": []obj{file("a"), file(path)}}), "outside the project root", path)
	}
	assert.Contains(t, a.refused("claim", obj{"resource": file("src/*.go")}), "claim its directory")
	assert.Empty(t, a.status())
	a.claim(file(root))
}

func TestARootThatIsSwappedForALinkStaysWhereItWas(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	outside, store := testhelpers.TempDir(t), testhelpers.TempDir(t)
	a := startAgent(t, root, "alice", "--store", store)
	token := wideToken(t, outside, outside, "--store", store)
	require.NoError(t, os.Rename(root, root+".old"))
	testhelpers.Symlink(t, outside, root)

	assert.Contains(t, a.refused("write", obj{"token": token, "path": "a", "content": "x"}), "outside the project root")
	assert.NoFileExists(t, filepath.Join(outside, "a"))
}

// A stepper is a context that acts when it is asked for the nth time whether it has
// ended. A write asks before it resolves the path, while it copies, and after that.
type stepper struct {
	context.Context
	left *int
	act  func()
}

func (s stepper) Err() error {
	if *s.left--; *s.left == 0 {
		s.act()
	}
	return nil
}

func TestALinkSwappedInAtAnyStepOfAWriteIsRefused(t *testing.T) {
	t.Parallel()
	testhelpers.SkipOnWindows(t, "a directory cannot be renamed there while a write holds it open")
	for step := 1; ; step++ {
		root := newProject(t)
		top := filepath.Dir(root)
		outside, dir := filepath.Join(top, "outside"), filepath.Join(root, "dir")
		put(t, filepath.Join(outside, "a"), "outside")
		put(t, filepath.Join(dir, "a"), "inside")
		p, err := openProject(root, "")
		require.NoError(t, err)
		token, before, left := wideToken(t, root, top), snapshot(t, outside), step
		ctx := stepper{t.Context(), &left, func() {
			require.NoError(t, os.Rename(dir, dir+".old"))
			testhelpers.Symlink(t, outside, dir)
		}}

		stores, err := p.stores()
		require.NoError(t, err)
		c := call{CallToolRequest: &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{}}, stores: stores}
		_, err = (&server{project: p}).write(ctx, c, writeArgs{tokenArgs: tokenArgs{Token: &token, Resource: resourceArg{rules.KindFile, "."}}, Path: "dir/a", Content: "new"})
		require.NoError(t, p.close())
		if left > 0 { // the write has fewer steps
			require.NoError(t, err)
			require.Greater(t, step, 3)
			return
		}
		assert.Error(t, err, "step %d", step)
		assert.Equal(t, before, snapshot(t, outside), "step %d", step)
		assert.Equal(t, "inside", contentOf(t, filepath.Join(dir+".old", "a")))
		assert.Len(t, snapshot(t, dir+".old"), 2, "a temporary file was left")
	}
}

func TestWritesThatRaceWithALinkNeverFollowItOut(t *testing.T) {
	t.Parallel()
	testhelpers.SkipOnWindows(t, "a directory cannot be renamed there while a write holds it open")
	root := newProject(t)
	top := filepath.Dir(root)
	outside, dir := filepath.Join(top, "outside"), filepath.Join(root, "dir")
	put(t, filepath.Join(outside, "a"), "outside")
	testhelpers.Symlink(t, outside, dir+".link")
	put(t, filepath.Join(dir+".real", "a"), "inside")
	a := startAgent(t, root, "alice")
	token, before := wideToken(t, root, top), snapshot(t, outside)

	var swapper sync.WaitGroup
	var stop atomic.Bool
	defer swapper.Wait()
	defer stop.Store(true)
	swapper.Go(func() {
		for i := 0; !stop.Load(); i++ {
			for _, spare := range []string{dir + ".real", dir + ".link"} {
				// A write that finds the name free makes a directory of its own there.
				for os.Rename(spare, dir) != nil && !stop.Load() {
					_ = os.RemoveAll(dir)
				}
				for range i % 64 {
					_, _ = os.Lstat(dir)
				}
				_ = os.Rename(dir, spare)
			}
		}
	})
	// The swap has to fall inside calls, after the path has passed its first check.
	for range testhelpers.Size(10, 500) {
		testhelpers.Until(t, "a write meets a swap", func() bool {
			got := a.call("write", obj{"token": token, "path": "dir/a", "content": "inside"})
			require.Equal(t, before, snapshot(t, outside))
			return got.isError && !strings.Contains(got.text, "outside the project root")
		})
	}
}

func TestContentOver16MiBIsRefusedAndTheServerGoesOn(t *testing.T) {
	testhelpers.Slow(t, "sending the largest messages")
	t.Parallel()
	needsShippedServer(t)
	root := newProject(t)
	a := connect(t, builtServer(t, "--root", root))
	token, path := a.claim(file("big")), filepath.Join(root, "big")
	put(t, path, "small")
	write := func(unit string, count int) obj {
		return obj{"token": token, "path": "big", "content": json.RawMessage(`"` + strings.Repeat(unit, count) + `"`)}
	}

	assert.Contains(t, a.refused("write", write("x", maxContent+1)), "content has 16777217 bytes, and write takes at most 16 MiB")
	// The id follows the content, as the TypeScript client sends it.
	a.Send(`{"method":"tools/call","params":{"name":"write","arguments":{"content":"` + strings.Repeat("x", maxMessage) + `"}},"jsonrpc":"2.0","id":"huge"}`)
	assert.Contains(t, a.await(`"huge"`).Error.Message, "write takes at most 16 MiB")
	assert.Equal(t, "small", contentOf(t, path))

	// The limit is on the content, however JSON spells it.
	units := []string{"x", `\n`}
	for _, unit := range units[:testhelpers.Size(1, 2)] {
		assert.Contains(t, a.must("write", write(unit, maxContent)), `{"written":true,"bytes":16777216,`)
		assert.Equal(t, maxContent, len(contentOf(t, path)))
	}
}
