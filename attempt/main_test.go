//go:build unix

package attempt

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/testhelpers"
)

var roles = map[string]testhelpers.Role{"feedHalf": feedHalf, "hold": holdFence, "idle": idle}

func TestMain(m *testing.M) { testhelpers.Main(m, roles) }

func idle([]string) error {
	testhelpers.Say("up")
	testhelpers.Hear()
	return nil
}

func holdFence(args []string) error {
	id, err := attemptfence.ParseIdentity([]byte(args[0]))
	if err == nil {
		_, err = attemptfence.TryAcquire(id)
	}
	if err == nil {
		testhelpers.Say("holding")
		testhelpers.Hear()
	}
	return err
}

// A fixture is a new store, and the warnings that calls on it have logged.
type fixture struct {
	*Store
	t       testing.TB
	dir     string
	journal journal.Journal

	mu       sync.Mutex
	warnings []string
}

func newFixture(t testing.TB) *fixture {
	dir := filepath.Join(testhelpers.TempDir(t), "store")
	store, err := Open(dir)
	require.NoError(t, err)
	return &fixture{Store: store, t: t, dir: dir, journal: journal.In(dir)}
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.warnings = append(f.warnings, string(line))
	return len(line), nil
}

// sh returns a command that logs its epoch, and then runs script.
func (f *fixture) sh(script string) *exec.Cmd {
	return exec.Command("/bin/sh", "-c", `echo "$FENCEPOST_RUN_ID/$FENCEPOST_EPOCH" >>"$0.ran"; `+script, f.dir)
}

func (f *fixture) try(id, script string) (Report, error) {
	return f.Run(f.t.Context(), id, f.sh(script), Options{})
}

func (f *fixture) ran() []string {
	log, _ := os.ReadFile(f.dir + ".ran")
	return strings.Fields(string(log))
}

func (f *fixture) mustRun(id, script string) Report {
	f.t.Helper()
	r, err := f.try(id, script)
	require.NoError(f.t, err)
	require.Equal(f.t, StateFinished, r.State, "%+v", r)
	return r
}

func (f *fixture) recover(id string, how Options) Report {
	f.t.Helper()
	how.Logger = slog.New(slog.NewTextHandler(f, &slog.HandlerOptions{Level: slog.LevelWarn}))
	r, err := f.Recover(f.t.Context(), id, how)
	require.NotEmpty(f.t, r.State)
	require.Equal(f.t, r.Settled(), err == nil, "%+v: %v", r, err)
	return r
}

func (f *fixture) collect(purge bool) GCReport {
	f.t.Helper()
	done, err := f.GC(f.t.Context(), GCOptions{OlderThan: None, Purge: purge})
	require.NoError(f.t, err)
	return done
}

func (f *fixture) take(id string, epoch int) journal.Attempt {
	f.t.Helper()
	a, prepared, err := f.journal.Run(id).Take(epoch)
	require.NoError(f.t, err)
	prepared()
	require.NoError(f.t, f.journal.Run(id).Secure(epoch))
	return a
}

// An orphan is an attempt whose controller and keeper died while its command ran.
type orphan struct {
	journal.Attempt
	setup     journal.Setup
	workspace string
}

// orphan stores one. edit, unless nil, changes the setup that goes on record.
func (f *fixture) orphan(id string, epoch int, edit func(*journal.Setup)) orphan {
	f.t.Helper()
	a := f.take(id, epoch)
	fence, err := attemptfence.Create(a.FencePath(), attemptfence.Owner{RunID: id, Epoch: epoch, Worker: "test"})
	require.NoError(f.t, err)
	hold, err := attemptfence.TryAcquire(fence)
	require.NoError(f.t, err)
	ref, err := attemptworkspace.Provision(f.journal.Workspaces(), fence, hold)
	require.NoError(f.t, err)
	require.NoError(f.t, hold.Release())
	setup := journal.Setup{Fence: fence, Marks: proctree.NewMarks(), WorkspaceRoot: f.journal.Workspaces()}
	if edit != nil {
		edit(&setup)
	}
	require.NoError(f.t, a.Publish(journal.Identity{Setup: &setup}))
	require.NoError(f.t, a.Publish(journal.Workspace{Ref: ref, Setup: setup}))
	return orphan{a, setup, ref.Path()}
}

// holder starts a process outside the attempt's tree that holds its fence.
func (o orphan) holder(t *testing.T) *testhelpers.Child {
	identity, err := o.setup.Fence.MarshalJSON()
	require.NoError(t, err)
	child := testhelpers.Start(t, "hold", string(identity))
	child.Expect("holding")
	return child
}

func (o orphan) requireFenced(t *testing.T) {
	t.Helper()
	_, err := attemptfence.TryAcquire(o.setup.Fence)
	require.ErrorIs(t, err, attemptfence.ErrFenced)
}

var patient = Options{Wait: testhelpers.Patience, Grace: time.Minute}

// bestProof is that of an attempt whose keeper saw it to its end.
func bestProof() Proof {
	if proctree.FollowsDescendants {
		return ProofTree
	}
	return ProofHolders
}

// complete stores a finished attempt with every record but a decision to abandon it.
func (f *fixture) complete(id string, epoch int) orphan {
	o, status := f.orphan(id, epoch, nil), 0
	require.NoError(f.t, errors.Join(o.Publish(journal.Exit{Status: &status, OwnAccord: true}), o.Publish(journal.Drained{})))
	require.Equal(f.t, StateFinished, f.recover(id, Options{}).State)
	require.NoError(f.t, o.Publish(journal.Purged{}))
	return o
}
