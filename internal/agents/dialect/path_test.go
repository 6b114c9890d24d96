package dialect

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// tree makes a directory with the files, each of which has its text after an =.
func tree(t *testing.T, files ...string) string {
	dir := testhelpers.TempDir(t)
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func callOf(t *testing.T, kinds tools, dir, tool string, args arguments) Tool {
	input, err := json.Marshal(args)
	require.NoError(t, err)
	call, err := kinds.call(dir, tool, input)
	require.NoError(t, err)
	return call
}

func TestGeminisPathsLeadWhereGeminiTakesThem(t *testing.T) {
	dir := tree(t, "a.txt", "@own.txt", "@/own.txt", "@types/t.ts", "src/a.txt", "src/deep/c.txt", "src/b c.txt", "p%41.txt")
	for given, want := range map[string]string{
		"a.txt": "a.txt", "@a.txt": "a.txt", "@/src/a.txt": "src/a.txt", "@new/n.txt": "new/n.txt", "@": "@",
		"@own.txt": "@own.txt", "@types/new.ts": "@types/new.ts", "a.\x00txt": "a.txt", "link/../a.txt": "a.txt",
		"src/b%20c.txt": "src/b c.txt", dir + "/%61.txt": "a.txt", "src/%2E%2E/a.txt": "a.txt", "100%.txt": "100%.txt", "%ff": "%ff",
		"~/a.txt": "~/a.txt", "@/own.txt": "@/own.txt",
	} {
		want, args := filepath.Join(dir, want), arguments{FilePath: given, Old: "x"}
		assert.Equal(t, want, callOf(t, geminiTools, dir, "read_file", args).Reads, given)
		assert.Equal(t, edits(true, want), callOf(t, geminiTools, dir, "write_file", args), given)
		assert.Equal(t, edits(false, want), callOf(t, geminiTools, dir, "replace", args), given)
	}
	for given, want := range map[string]string{
		"c.txt": "src/deep/c.txt", "@deep/c.txt": "src/deep/c.txt", "eep/c.txt": "src/deep/c.txt", "p%2541.txt": "pA.txt",
		"./c.txt": "c.txt", "other/c.txt": "other/c.txt", dir + "/c.txt": "c.txt",
	} {
		assert.Equal(t, edits(false, filepath.Join(dir, want)), callOf(t, geminiTools, dir, "replace", arguments{FilePath: given, Old: "x"}), given)
	}
	// Gemini does not search for a file that it is to create.
	assert.Equal(t, edits(false, filepath.Join(dir, "c.txt")), callOf(t, geminiTools, dir, "replace", arguments{FilePath: "c.txt"}))
	assert.Equal(t, edits(true, filepath.Join(dir, "c.txt")), callOf(t, geminiTools, dir, "write_file", arguments{FilePath: "c.txt", Old: "x"}))
}

func TestGeminisSearchSkipsWhatIsIgnoredAndIsBounded(t *testing.T) {
	files := []string{".gitignore=modules/\nlib/c.txt", ".geminiignore=build", "build/c.txt", "lib/c.txt", "src/deep/c.txt"}
	for i := range searchedDirs {
		files = append(files, fmt.Sprintf("modules/%d/c.txt", i), fmt.Sprintf("src/many%02d/%d.txt", i, i))
	}
	dir := tree(t, files...)
	require.NoError(t, exec.Command(testhelpers.Need(t, "git"), "init", "-q", dir).Run())
	assert.Equal(t, filepath.Join(dir, "src/deep/c.txt"), search(dir, "c.txt"))
	// The top, lib, src and src/deep come first.
	assert.Equal(t, filepath.Join(dir, "src/many45/45.txt"), search(dir, "45.txt"))
	assert.Empty(t, search(dir, "46.txt"))
}

func TestDotsAndTildesAreReadAsEachAgentReadsThem(t *testing.T) {
	dir := tree(t)
	dotted, plain := dir+"/link/../a", filepath.Join(dir, "a")
	for given, want := range map[string]string{"link/../a": plain, "~/a": filepath.Join(dir, "~", "a"), dotted: dotted} {
		assert.Equal(t, edits(true, want), callOf(t, copilotTools, dir, "create", arguments{Path: given}))
		assert.Equal(t, edits(true, want), callOf(t, opencodeTools, dir, "write", arguments{CamelPath: given}))
		patch := "*** Begin Patch\n*** Add File: " + given + "\n*** End Patch\n"
		want = filepath.Clean(want)
		assert.Equal(t, edits(true, want), callOf(t, codexTools, dir, "apply_patch", arguments{Command: patch}))
		assert.Equal(t, edits(true, want), callOf(t, codexTools, dir, "Bash", arguments{Command: "apply_patch <<EOF\n" + patch + "EOF"}))
		assert.Equal(t, want, callOf(t, opencodeTools, dir, "bash", arguments{Command: "ls", Workdir: given}).CommandDir)
	}
}

func TestLeavingAWorktreeCountsAsRemovingItOnlyIfChangesAreDiscarded(t *testing.T) {
	top := tree(t, ".git", "src/a")
	leave := func(args arguments) Tool {
		return callOf(t, claudeTools, filepath.Join(top, "src"), "ExitWorktree", args)
	}
	assert.Equal(t, Tool{Command: "git worktree remove --force .", CommandDir: top}, leave(arguments{Action: "remove", Discard: true}))
	assert.Zero(t, leave(arguments{Action: "remove"}))
	assert.Zero(t, leave(arguments{Action: "keep", Discard: true}))
}
