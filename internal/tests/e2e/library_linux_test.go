package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// strangersModule copies testdata/controller into a module that depends on this one,
// and returns a function that runs the go command there.
func strangersModule(t *testing.T) (dir string, goCommand func(args ...string) string) {
	const module = "github.com/fencepost/fencepost"
	root, err := filepath.Abs(filepath.Join("..", "..", ".."))
	require.NoError(t, err)
	dir = testhelpers.TempDir(t)
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "controller"))))
	// With our own requirements, the build needs no network.
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		data = bytes.Replace(data, []byte("module "+module), []byte("module example.com/controller"), 1)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	goCommand = func(args ...string) string {
		cmd := exec.Command(testhelpers.Need(t, "go"), args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS="+os.Getenv("GOFLAGS")+" -buildvcs=false -ldflags=-s")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	goCommand("mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)
	return dir, goCommand
}

// withProgram returns a box that runs another program, and has no fencepost on its PATH.
func (b *box) withProgram(program string) *box {
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "fencepost"))
		return err == nil
	})
	other := b.with("PATH=" + strings.Join(path, string(os.PathListSeparator)))
	other.bin = program
	return other
}

func TestTheLibraryInAnotherModule(t *testing.T) {
	testhelpers.Slow(t, "building another module")
	t.Parallel()
	dir, goCommand := strangersModule(t)
	goCommand("build", "-o", "controller", ".")
	controller := filepath.Join(dir, "controller")

	t.Run("works under go test with no TestMain", func(t *testing.T) {
		b := newBox(t)
		goCommand("test", "-vet=off", "-c", "-o", "tests", ".")
		require.Contains(t, b.withProgram(filepath.Join(dir, "tests")).run("-test.v").ok(), "--- PASS: TestRun")
	})

	t.Run("settles no attempt while its writer lives", func(t *testing.T) {
		t.Parallel()
		eachTreeCase(t, testhelpers.Size(53, 1), "sh", func(b *box) *box { return b.withProgram(controller) })
	})

	for name, swapped := range map[string]bool{"is recovered by the command": false, "recovers the command": true} {
		t.Run(name, func(t *testing.T) {
			recovers := newBox(t)
			runs := recovers.withProgram(controller)
			if swapped {
				runs, recovers = recovers, runs
			}
			job := runs.startWorker(runJob)
			job.Kill()
			require.Contains(t, recovers.recoverJob(3).pids(), job.pid, "the attempt outlives its host")
			job.Send("0")
			recovers.recoverJob(0, "--wait", "1m").requireSettled(t, "finished", "tree")

			runs.startWorker(runJob)
			recovers.recoverJob(0, "--kill", "--grace", "1m", "--wait", "1m").requireSettled(t, "interrupted", "tree")
			require.Equal(t, "3", recovers.run(runJob, printEpoch...).ok())
			require.JSONEq(t, runs.run("attempt list job --json").ok(), recovers.run("attempt list job --json").ok())
		})
	}
}
