package setup

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	// The tests must neither see nor change the settings of whoever runs them.
	for _, setting := range []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com"} {
		name, value, _ := strings.Cut(setting, "=")
		_ = os.Setenv(name, value)
	}
	testhelpers.Main(m, nil)
}

// A box is a project with an awkward name, and a home directory beside it.
type box struct {
	t         *testing.T
	dir, home string
	// newGit lets init use the hooks in the config of git 2.54.
	newGit bool
}

func newBox(t *testing.T) *box {
	top := testhelpers.TempDir(t)
	b := &box{t: t, dir: filepath.Join(top, "it's a $(project)"), home: filepath.Join(top, "home")}
	require.NoError(t, os.Mkdir(b.dir, 0o755))
	require.NoError(t, os.Mkdir(b.home, 0o755))
	return b
}

func (b *box) path(name string) string { return filepath.Join(b.dir, name) }

func (b *box) write(name, content string) {
	require.NoError(b.t, os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	require.NoError(b.t, testhelpers.WriteProgram(b.path(name), []byte(content), 0o755))
}

func (b *box) read(name string) string {
	b.t.Helper()
	data, err := os.ReadFile(b.path(name))
	require.NoError(b.t, err)
	return string(data)
}

func (b *box) project() *Project {
	p, err := Find(b.dir)
	require.NoError(b.t, err)
	p.home, p.hasConfigHooks = b.home, b.newGit
	return p
}

// apply fails the test if a file is left alone.
func (b *box) apply(opts Options) Report {
	b.t.Helper()
	report := b.try(opts)
	require.Empty(b.t, report.Skipped)
	return report
}

func (b *box) try(opts Options) Report {
	b.t.Helper()
	report, err := b.project().Apply(opts)
	require.NoError(b.t, err)
	return report
}

func only(names ...string) Options { return Options{Agents: names} }

// snapshot describes everything in the box, but for git's own files.
func (b *box) snapshot() map[string]string {
	all := map[string]string{}
	require.NoError(b.t, filepath.WalkDir(filepath.Dir(b.dir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || strings.Contains(path, ".git/") && !strings.Contains(path, ".git/hooks") {
			return err
		}
		info, err := entry.Info()
		content, _ := os.ReadFile(path)
		target, _ := os.Readlink(path)
		all[path] = info.Mode().String() + " " + target + " " + string(content)
		return err
	}))
	return all
}

// sh runs a script in the project, with ../bin first on the PATH.
func (b *box) sh(script string) (output string, ok bool) {
	testhelpers.SkipOnWindows(b.t, "the test needs a POSIX shell")
	cmd := exec.Command("/bin/sh", "-c", script)
	path := []string{b.path("../bin"), filepath.Dir(testhelpers.Need(b.t, "git")), "/usr/bin", "/bin"}
	cmd.Dir, cmd.Env = b.dir, append(os.Environ(), "PATH="+strings.Join(path, ":"), "LOG="+b.path("../log"), "PRE_COMMIT_HOME="+b.home)
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

func (b *box) must(script string) string {
	b.t.Helper()
	output, ok := b.sh(script)
	require.True(b.t, ok, output)
	return output
}

// installStandIn installs a fencepost that logs its arguments and stdin, and exits with $STATUS.
func (b *box) installStandIn() {
	b.write("../bin/fencepost", "#!/bin/sh\necho \"$* $(cat)\" >>\"$LOG\"\nexit ${STATUS:-0}\n")
}

// takeLog returns what has been logged since it was last called.
func (b *box) takeLog() string {
	data, _ := os.ReadFile(b.path("../log"))
	_ = os.Remove(b.path("../log"))
	return string(data)
}
