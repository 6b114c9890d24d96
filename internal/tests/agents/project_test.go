//go:build agents && linux

package agents

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

const original = "one\ntwo\n"

// A project is a repository in which `fencepost init` has run.
type project struct {
	t   *testing.T
	dir string
	// bin has Fencepost's commands, and tools has node.
	bin, tools string
}

// everyAgent makes Copilot run its hooks twice, since it loads Claude's config as well.
const everyAgent = "claude,codex,gemini,copilot,opencode,cursor"

func newProject(t *testing.T, agents string, files ...string) *project {
	testhelpers.Binary(t, "cmd/fencepost-server")
	p := &project{t: t, bin: filepath.Dir(testhelpers.Binary(t, "cmd/fencepost")), tools: testhelpers.TempDir(t)}
	testhelpers.Symlink(t, testhelpers.Need(t, "node"), filepath.Join(p.tools, "node"))
	p.dir = filepath.Join(p.newDir(), "it's a project")
	for _, name := range files {
		write(t, p.path(name), original)
	}
	p.run("git init -q && fencepost init --agent " + agents + " && git add -A && git commit -qm start")
	return p
}

// newDir is not in the temporary directory, where Codex refuses to have its home, and
// where its sandbox may always write.
func (p *project) newDir() string {
	require.NoError(p.t, os.MkdirAll(cacheDir(p.t), 0o755))
	dir, err := os.MkdirTemp(cacheDir(p.t), "run-")
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	dir, err = filepath.EvalSymlinks(dir)
	require.NoError(p.t, err)
	return dir
}

// env takes nothing from the caller's environment, which may have real keys.
func (p *project) env(home string) []string {
	return []string{
		"HOME=" + home, "PWD=" + p.dir, "PATH=" + p.bin + ":" + p.tools + ":/usr/bin:/bin", "SHELL=/bin/bash", "LANG=C.UTF-8",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com",
	}
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

// run runs a script as a person would, outside any agent.
func (p *project) run(script string) string {
	p.t.Helper()
	cmd := exec.Command("/bin/sh", "-c", script)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = p.dir, p.env(p.tools), &stderr
	out, err := cmd.Output()
	require.NoError(p.t, err, "%s%s", out, &stderr)
	return string(out)
}

func (p *project) content(name string) string {
	data, err := os.ReadFile(p.path(name))
	require.NoError(p.t, err)
	return string(data)
}

// claimed returns the names of the files that are claimed.
func (p *project) claimed() (names []string) {
	var rows []service.Row
	require.NoError(p.t, json.Unmarshal([]byte(p.run("fencepost status --json")), &rows))
	for _, row := range rows {
		names = append(names, filepath.Base(row.Label))
	}
	return names
}

func write(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}
