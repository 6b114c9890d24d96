package attempt

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestRunConfinesTheCommandAndNotItsCaller(t *testing.T) {
	t.Parallel()
	f, dir := newFixture(t), testhelpers.TempDir(t)
	require.NoError(t, os.Mkdir(dir+"/allowed", 0o700))
	in, release, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _, _ = in.Close(), release.Close() }()
	var out strings.Builder
	cmd := exec.Command("/bin/sh", "-c", `read _ <&3; echo $PPID $GIVEN; echo >allowed/f && ! echo >refused`)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.ExtraFiles = dir, []string{"GIVEN=given"}, &out, []*os.File{in}

	var started []byte
	r, err := f.Run(t.Context(), "job", cmd, Options{Sandbox: true, AllowWrite: []string{dir + "/allowed"}, Isolate: true, OnStart: func(r Report) {
		started, _ = os.ReadFile("/proc/" + strconv.Itoa(r.Processes[0].Pid) + "/comm")
		_ = release.Close()
	}})
	if errors.Is(err, errors.ErrUnsupported) {
		testhelpers.Missing(t, "Landlock and namespaces: "+err.Error())
	}
	require.NoError(t, err)
	require.Equal(t, ProofNamespace, r.Proof)
	require.Equal(t, "1 given\n", out.String())
	require.Equal(t, "sh\n", string(started), "the pid is the caller's name for the command")
	require.NoFileExists(t, dir+"/refused")
	require.NoError(t, os.WriteFile(dir+"/refused", nil, 0o600))
}

func TestAllowWriteWithoutASandboxIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := f.Run(t.Context(), "job", f.sh(""), Options{AllowWrite: []string{"."}})
	require.ErrorIs(t, err, ErrInvalidInput)
	require.Empty(t, f.ran())
}
