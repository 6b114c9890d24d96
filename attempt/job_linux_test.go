package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/testhelpers"
)

// polite exits with 0 at TERM or INT, as a job that cleans up does, and also when the test lets it
// end. It notes each USR1.
const polite = `trap 'exit 0' TERM INT; trap 'echo usr1 >>"$0.ran"' USR1; echo ready >>"$0.ran"
	until [ -e "$0.end" ]; do sleep 0.01; done`

func (f *fixture) await(word string) {
	f.t.Helper()
	testhelpers.Until(f.t, "the job says "+word, func() bool { return slices.Contains(f.ran(), word) })
}

func (f *fixture) letEnd() { require.NoError(f.t, os.WriteFile(f.dir+".end", nil, 0o600)) }

// startReady returns once the script has said that it is ready.
func (f *fixture) startReady(script string, opts Options) *Job {
	f.t.Helper()
	job, err := f.Start(f.t.Context(), "job", f.sh(script), opts)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _, _ = f.Recover(context.Background(), "job", Options{Kill: true, Grace: None}) })
	f.await("ready")
	return job
}

func (f *fixture) attach() *Job {
	f.t.Helper()
	job, err := f.Attach(f.t.Context(), "job")
	require.NoError(f.t, err)
	return job
}

// eachHandle runs a test with each kind of handle on a running job. stopped is the cause that a
// stop through it records.
func eachHandle(t *testing.T, script string, opts Options, test func(t *testing.T, f *fixture, job *Job, stopped Cause)) {
	t.Parallel()
	for _, kind := range []string{"started", "attached beside its controller", "attached after a detach"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			job, stopped := f.startReady(script, opts), CauseCancelled
			if kind == "attached after a detach" {
				job.Detach()
			}
			if kind != "started" {
				job, stopped = f.attach(), CauseKilled
			}
			test(t, f, job, stopped)
		})
	}
}

func TestTheEndOfAWaitLeavesTheJobRunning(t *testing.T) {
	eachHandle(t, polite, Options{}, func(t *testing.T, f *fixture, job *Job, _ Cause) {
		brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := job.Wait(brief)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorAs(t, err, new(*ExitError))
		require.Equal(t, StateOpen, job.Report().State)

		f.letEnd()
		for range 2 {
			r, err := job.Wait(t.Context())
			require.NoError(t, err)
			require.True(t, r.Succeeded())
			require.Equal(t, r, job.Report())
		}
		require.ErrorIs(t, job.Signal(syscall.SIGTERM), os.ErrProcessDone)
		require.NoError(t, job.Stop(t.Context()))
		require.True(t, job.Report().Succeeded(), "a stop that comes late changes no verdict")
	})
}

func TestAJobThatIsStoppedIsNoSuccessWhateverItExitsWith(t *testing.T) {
	eachHandle(t, polite, Options{}, func(t *testing.T, _ *fixture, job *Job, stopped Cause) {
		require.NoError(t, job.Stop(t.Context()))
		r, err := job.Wait(t.Context())
		require.ErrorIs(t, err, ErrFailed)
		require.Equal(t, StateInterrupted, r.State)
		require.Equal(t, stopped, r.Cause)
	})
}

func TestStopKillsAfterTheJobsOwnGrace(t *testing.T) {
	const deaf = `trap '' TERM; echo ready >>"$0.ran"; sleep 600`
	eachHandle(t, deaf, Options{Grace: 10 * time.Millisecond}, func(t *testing.T, _ *fixture, job *Job, _ Cause) {
		require.NoError(t, job.Stop(t.Context()))
		require.Equal(t, ProofTree, job.Report().Proof)
	})
}

func TestStopDoesNotKillWithinTheJobsOwnGrace(t *testing.T) {
	const slow = `trap 'echo asked >>"$0.ran"' TERM; echo ready >>"$0.ran"; until [ -e "$0.end" ]; do sleep 0.01; done; echo tidied >>"$0.ran"`
	eachHandle(t, slow, Options{Grace: time.Hour}, func(t *testing.T, f *fixture, job *Job, _ Cause) {
		stopping, giveUp := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- job.Stop(stopping) }()
		f.await("asked")
		giveUp()
		require.ErrorIs(t, <-stopped, context.Canceled)
		f.letEnd()
		_, err := job.Wait(t.Context())
		require.ErrorIs(t, err, ErrFailed)
		require.Contains(t, f.ran(), "tidied")
	})
}

func TestASignalReachesOnlyTheCommand(t *testing.T) {
	// USR1 would kill the orphan, which is older than every other child.
	const script = `(sh -c 'until [ -e "$0.end" ]; do sleep 0.01; done; echo survived >>"$0.ran"' "$0" &); ` + polite
	eachHandle(t, script, Options{}, func(t *testing.T, f *fixture, job *Job, _ Cause) {
		require.NoError(t, job.Signal(syscall.SIGUSR1))
		f.await("usr1")
		f.letEnd()
		_, err := job.Wait(t.Context())
		require.NoError(t, err)
		require.Contains(t, f.ran(), "survived")
	})
}

func TestAnExitWithZeroAfterTermIsNoSuccessAndEndsTheWorkThatIsLeft(t *testing.T) {
	eachHandle(t, "sleep 600 & "+polite, Options{}, func(t *testing.T, _ *fixture, job *Job, _ Cause) {
		require.NoError(t, job.Signal(syscall.SIGTERM))
		r, err := job.Wait(t.Context())
		require.ErrorIs(t, err, ErrFailed)
		require.Equal(t, StateInterrupted, r.State)
		require.Zero(t, *r.ExitCode)
	})
}

func TestASignalThatEndsBackgroundWorkIsNoSuccess(t *testing.T) {
	const script = `(while kill -0 $$; do sleep 0.01; done; echo ready >>"$0.ran"; exec sleep 600) 2>/dev/null &`
	eachHandle(t, script, Options{}, func(t *testing.T, _ *fixture, job *Job, _ Cause) {
		require.NoError(t, job.Signal(syscall.SIGUSR1))
		r, err := job.Wait(t.Context())
		require.ErrorIs(t, err, ErrFailed)
		require.Equal(t, StateInterrupted, r.State)
	})
}

func TestADetachedJobRunsOnAndItsHandleIsClosed(t *testing.T) {
	eachHandle(t, polite, Options{}, func(t *testing.T, f *fixture, job *Job, _ Cause) {
		waited := make(chan error)
		go func() {
			_, err := job.Wait(t.Context())
			waited <- err
		}()
		job.Detach()
		for _, err := range []error{<-waited, job.Signal(syscall.SIGKILL), job.Stop(t.Context())} {
			require.ErrorIs(t, err, fs.ErrClosed)
		}
		require.Equal(t, StateOpen, job.Report().State)
		f.letEnd()
		require.True(t, f.recover("job", patient).Succeeded())
	})
}

func TestADetachLosesNoSignalAndNoStop(t *testing.T) {
	t.Parallel()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range 10 {
		f := newFixture(t)
		job := f.startReady(polite, Options{})
		if i%2 == 0 {
			require.NoError(t, job.Signal(syscall.SIGTERM))
		} else {
			_ = job.Stop(ended)
		}
		job.Detach()
		require.Equal(t, StateInterrupted, f.recover("job", patient).State)
	}
}

func TestAJobCannotKillItsKeeperThroughItsGroup(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	r, _ := f.Run(t.Context(), "job", f.sh("kill -KILL 0"), Options{})
	require.Equal(t, ProofTree, r.Proof)
	require.Equal(t, CauseSignal, r.Cause)
}

// A recovery would refuse to replace a path that has changed since the attempt began.
func TestAWatcherLeavesThePublicationToTheController(t *testing.T) {
	t.Parallel()
	for range 5 {
		f := newFixture(t)
		path := f.dir + ".result"
		job := f.startReady(`echo new >"$FENCEPOST_OUTPUT"; echo old >"$0.result"; `+polite, Options{Publish: path})
		watcher := f.attach()
		f.letEnd()
		watched, err := watcher.Wait(t.Context())
		require.NoError(t, err)
		own, err := job.Wait(t.Context())
		require.NoError(t, err)
		require.Equal(t, own.Publication, watched.Publication)
	}
}

func TestTheTimeoutOutlastsADetach(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	job, err := f.Start(t.Context(), "job", f.sh("sleep 600"), Options{Timeout: 200 * time.Millisecond})
	require.NoError(t, err)
	job.Detach()
	r, err := f.attach().Wait(t.Context())
	require.ErrorIs(t, err, ErrTimedOut)
	require.Equal(t, CauseTimeout, r.Cause)
}

func TestTheContextOfStartCoversOnlyTheStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	starting, cancel := context.WithCancel(t.Context())
	job, err := f.Start(starting, "job", f.sh(polite), Options{})
	require.NoError(t, err)
	cancel()
	require.True(t, testhelpers.Alive(job.Report().Processes[0].Pid))
	_, err = f.Start(t.Context(), "job", f.sh(""), Options{})
	require.ErrorIs(t, err, ErrHeld)

	f.letEnd()
	testhelpers.Until(t, "it is settled with no call of Wait", func() bool { return job.Report().Succeeded() })
	skipped, err := f.Start(t.Context(), "job", f.sh(""), Options{Once: true})
	require.NoError(t, err)
	r, err := skipped.Wait(t.Context())
	require.NoError(t, err)
	require.True(t, r.Skipped)
	require.Equal(t, []string{"job/1", "ready"}, f.ran())
}

func TestAHandleStaysWithItsOwnAttempt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := f.Attach(t.Context(), "job")
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = f.Start(t.Context(), "job", f.sh(""), Options{Retries: 1})
	require.ErrorIs(t, err, ErrInvalidInput)

	first, err := f.Start(t.Context(), "job", f.sh(`until [ -e "$0.fail" ]; do sleep 0.01; done; exit 7`), Options{})
	require.NoError(t, err)
	old := f.attach()
	require.NoError(t, os.WriteFile(f.dir+".fail", nil, 0o600))
	_, own := first.Wait(t.Context())
	late := f.attach()
	second := f.startReady(polite, Options{})
	require.ErrorIs(t, second.Signal(syscall.Signal(999)), ErrInvalidInput)

	require.ErrorIs(t, old.Signal(syscall.SIGKILL), os.ErrProcessDone)
	require.NoError(t, old.Stop(t.Context()))
	_, err = old.Wait(t.Context())
	require.Equal(t, own, err)
	f.letEnd()
	_, err = second.Wait(t.Context())
	require.NoError(t, err)

	require.Len(t, f.collect(false).Removed, 1)
	_, err = late.Wait(t.Context())
	require.Equal(t, own, err, "gc takes no verdict from a handle")
}

func TestALogIsReadOnFromAnOffset(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := f.Run(t.Context(), "job", f.sh("printf 0123456789"), Options{Log: true})
	require.NoError(t, err)
	for offset, want := range map[int64]string{0: "0123456789", 7: "789", 10: "", 99: ""} {
		var log strings.Builder
		require.NoError(t, f.Logs(t.Context(), "job", &log, LogOptions{Offset: offset, Follow: true}))
		require.Equal(t, want, log.String())
	}
	require.ErrorIs(t, f.Logs(t.Context(), "job", io.Discard, LogOptions{Offset: -1}), ErrInvalidInput)
}

func TestAFencepostProgramCanBeTheKeeper(t *testing.T) {
	t.Parallel()
	f, program := newFixture(t), testhelpers.Binary(t, "cmd/fencepost")
	_, err := f.Run(t.Context(), "job", f.sh(`readlink /proc/$PPID/exe >>"$0.ran"`), Options{Keeper: program})
	require.NoError(t, err)
	require.Equal(t, []string{"job/1", program}, f.ran())

	_, err = f.Run(t.Context(), "job", f.sh(""), Options{Keeper: filepath.Join(f.dir, "missing")})
	require.ErrorIs(t, err, ErrInvalidInput)
	_, err = f.Run(t.Context(), "job", f.sh(""), Options{Keeper: "true"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.Len(t, f.ran(), 2)
}

// The role "service" runs a polite job, and then a second one with the script that it is given.
// It survives Ctrl-C, as one that shuts down slowly does, and says how both jobs have ended.
func init() {
	roles["service"] = func(args []string) error {
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
		store, err := Open(args[0])
		if err != nil {
			return err
		}
		f, ctx := &fixture{dir: args[0]}, context.Background()
		job, err := store.Start(ctx, "job", f.sh(polite), Options{})
		if err != nil {
			return err
		}
		testhelpers.Hear()
		other, _ := store.Run(ctx, "other", f.sh(args[1]), Options{})
		testhelpers.Say(string(other.State))
		_ = job.Signal(syscall.SIGUSR1)
		r, _ := job.Wait(ctx)
		testhelpers.Say(string(r.State))
		return nil
	}
}

func TestAServiceAndItsJobsDoNotShareTheirSignals(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]State{"": StateFinished, "trap 'kill 0' EXIT": StateInterrupted, "kill -9 0": StateInterrupted} {
		f := newFixture(t)
		args := testhelpers.RoleArgs("service", f.dir, script)
		cmd := exec.Command(args[0], args[1:]...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		service := testhelpers.StartCmd(t, cmd)
		f.await("ready")
		require.NoError(t, syscall.Kill(-service.Pid(), syscall.SIGINT)) // as Ctrl-C does
		service.Send("go on")
		service.Expect(string(want))
		f.await("usr1") // So neither signal has ended the first job.
		f.letEnd()
		service.Expect(string(StateFinished))
		require.Zero(t, service.Wait(), fmt.Sprint(script, service.Stderr()))
	}
}

func TestARevertNeitherPublishesNorUndoesAResultThatItsCallerHasNotSeen(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const script = `echo $FENCEPOST_EPOCH | tee "$FENCEPOST_OUTPUT"`
	opts := Options{Publish: f.dir + ".result", Log: true}
	read := func(path string) string {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(content)
	}
	f.with("job", script, opts)
	good := f.with("job", script, opts).Publication.Previous
	f.startReady(script+"; "+polite, opts).Detach()
	f.letEnd()
	testhelpers.Until(t, "the exit is on record", func() bool { return report.Read(f.journal.Run("job").Attempt(3)).Records.Exit != nil })

	_, err := f.Revert(t.Context(), "job")
	require.ErrorIs(t, err, ErrUnresolved)
	require.ErrorContains(t, err, good)
	require.Equal(t, "1\n2\n", read(good)+read(opts.Publish))

	require.True(t, f.recover("job", Options{Wait: time.Minute}).Succeeded())
	_, err = f.Revert(t.Context(), "job")
	require.NoError(t, err)
	require.Equal(t, "2\n", read(opts.Publish))
	var log strings.Builder
	require.NoError(t, f.Logs(t.Context(), "job", &log, LogOptions{}))
	require.Equal(t, "3\n", log.String(), "the revert hides the last try's log")

	_, err = f.stalled(func() { f.with("job", script, opts) }, func() {}).Revert(t.Context(), "job")
	require.ErrorContains(t, err, "has just published")
	require.Equal(t, "5\n", read(opts.Publish))
}
