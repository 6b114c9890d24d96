// Package control starts attempts and sees them to their end.
//
// [Start] recovers a run's last attempt and takes the next epoch, and a controller then takes
// that attempt through its steps. [Run] adds retries, and [Attach] follows an attempt that
// another process has started.
package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/streams"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A Spec says what to run. Fields without a comment are as in attempt.Options.
type Spec struct {
	// Command lacks its Files, which Start makes from Streams.
	Command keeper.Command
	Streams streams.Spec
	// Recovery says how to deal with the run's last attempt. Start sets its Until from Wait.
	Recovery reconcile.Options
	Wait     time.Duration

	Once    bool
	OnceKey string
	Expire  time.Duration
	Keep    int
	Every   time.Duration
	// LogLimit is 0 if no log is kept.
	LogLimit                       int64
	InWorkspace                    bool
	WorkspaceRoot, Publish, Verify string

	// OnStart is called once the command runs, by the goroutine that called Start.
	OnStart func(report.Report)

	// retry is set by Run for every try but the first.
	retry *retry
	// triesLeft is how many more Run may make after this one.
	triesLeft int
	// use lasts from before the run is first read, until the last try is settled.
	use *journal.Use
	// servers are those that the covers have reached, just before this try.
	servers []journal.Cover
	// followsSuccess says that the run's last attempt has succeeded.
	followsSuccess bool
}

// Start recovers a run's last attempt, and starts the next. It returns once the command runs, or
// with a Job that is over if the work has been done before. An empty runID stands for a new one.
//
// The end of starting calls the start off. The end of running stops the command at any time.
// Without a Job, the report and the error are those that [Job.Wait] would have returned.
func Start(starting, running context.Context, l ledger.Ledger, runID string, spec Spec) (Job, report.Report, error) {
	spec.use = new(journal.Use)
	job, r, err := startAndNote(starting, running, l, runID, spec)
	if c, started := job.(*controller); started {
		go func() { <-c.done; spec.use.End() }()
	} else {
		spec.use.End()
	}
	return job, r, err
}

// startAndNote is Start for a caller that ends spec.use.
func startAndNote(starting, running context.Context, l ledger.Ledger, runID string, spec Spec) (Job, report.Report, error) {
	job, r, err := start(starting, running, l, runID, spec)
	if _, began := errors.AsType[*Failure](err); err != nil && !began && !errors.Is(starting.Err(), context.Canceled) {
		noteRefusal(starting, l, runID, r, err)
	} else if r.Skipped {
		noteSkip(starting, l, runID)
	}
	return job, r, err
}

func start(starting, running context.Context, l ledger.Ledger, runID string, spec Spec) (Job, report.Report, error) {
	spec.Recovery.Until = time.Now().Add(spec.Wait)
	if err := spec.choosePaths(l.Journal()); err != nil {
		return nil, report.Report{RunID: runID}, err
	}
	const mostTries = 1000
	for range mostTries {
		if job, r, err := startNextEpoch(starting, running, l, runID, spec); !errors.Is(err, ledger.ErrOvertaken) {
			return job, r, err
		}
	}
	return nil, report.Report{RunID: runID}, fmt.Errorf("%w %d times in a row; try again with fewer rivals", ledger.ErrOvertaken, mostTries)
}

// startNextEpoch is Start, but returns ErrOvertaken if a rival takes that epoch first.
func startNextEpoch(starting, running context.Context, l ledger.Ledger, runID string, spec Spec) (Job, report.Report, error) {
	id := runID
	if id == "" {
		id = journal.GenerateID()
	}
	run, err := ledger.RunIn(l.Journal(), id)
	if err == nil {
		err = checkPaths(run, spec.WorkspaceRoot)
	}
	if err == nil && runID != "" {
		err = ledger.Using(spec.use.Begin, run)
		for errors.Is(err, journal.ErrInUse) && starting.Err() == nil && time.Now().Before(spec.Recovery.Until) {
			err = ledger.Using(spec.use.Begin, run)
		}
	}
	if err != nil {
		return nil, report.Report{RunID: runID}, err
	}

	last, turn, err := recoverUnlessSignalled(starting, l, run, spec)
	switch {
	case err != nil:
		return nil, last, err
	case last.Epoch == 0 && journal.IsGenerated(runID):
		return nil, last, fmt.Errorf("%w: run id %s was generated, and has no attempt left to follow; choose an id of your own", report.ErrInvalidInput, id)
	}
	done, err := spec.findDone(starting, l, run, turn, last)
	if err == nil && done.Succeeded() {
		done.Skipped = true
		job := &attached{ledger: l, run: run, first: done}
		job.settled.Store(&done)
		return job, done, nil
	}
	if err == nil && spec.retry != nil {
		err = spec.retry.check(starting, l, run, last, spec.OnceKey)
	}
	if err == nil {
		spec.tidy(run, last)
	}
	if err == nil && journal.VolumeIsFull(l.Journal().Store()) { // The attempt could not even be recorded as aborted.
		err = explainNoRoom(l.Journal(), syscall.ENOSPC)
	}
	if err == nil {
		spec.servers, err = spec.reachServers(starting)
	}
	if err = cmp.Or(starting.Err(), err); err != nil {
		return nil, report.Report{RunID: id}, err
	}
	spec.followsSuccess = last.Succeeded()
	spec.inherit(starting, l, run, last)
	return startEpoch(starting, running, l, turn, run, spec)
}

// recoverUnlessSignalled recovers the run, but gives up at a signal that would have ended the command.
func recoverUnlessSignalled(ctx context.Context, l ledger.Ledger, run journal.Run, spec Spec) (last report.Report, turn ledger.Turn, err error) {
	if sig, ok := untilSignal(ctx, spec.Command.Signals, func(ctx context.Context) { last, turn, err = l.Recover(ctx, run, spec.Recovery) }); ok {
		return last, nil, &Failure{Status: 128 + int(sig.Number), Verdict: errors.Join(fmt.Errorf("nothing was started, because of the signal %q", sig.Number), last.Err())}
	}
	return last, turn, err
}

// findDone returns the earlier success that makes a new attempt needless under Once or OnceKey. If
// there is none, the report that it returns has not succeeded.
func (s Spec) findDone(ctx context.Context, l ledger.Ledger, run journal.Run, turn ledger.Turn, last report.Report) (report.Report, error) {
	if s.Once && last.About.Chore != "" { // That was no try of the job.
		if success, err := ledger.LastSuccess(ctx, l, run); err != nil {
			return report.Report{}, err
		} else if success.Epoch == last.About.LastTry {
			last = success
		}
	}
	key := ledger.Key{OnceKey: s.OnceKey, Published: s.Publish}
	if (s.Once || s.OnceKey != "") && key.DoneBy(last) {
		return last, nil
	} else if s.OnceKey == "" {
		return report.Report{}, nil
	}
	done, err := turn.FindKey(ctx, key)
	if damage, ok := errors.AsType[*journal.RecordError](err); ok {
		const message = "run %s is %w: it is not known whether the key %q has succeeded, because of the %w; put that back, or delete it to let the key run"
		return done, fmt.Errorf(message, last.RunID, report.ErrUnresolved, s.OnceKey, damage)
	} else if journal.IsFull(err) {
		return done, explainNoRoom(l.Journal(), err)
	} else if err != nil {
		return done, fmt.Errorf("look up the once key of run %s: %w", last.RunID, err)
	}
	return done, nil
}

// inherit takes Keep and Every from the run's last attempt where they are not given, so that a try by hand
// neither deletes a long history nor ends the watch for a late job.
func (s *Spec) inherit(ctx context.Context, l ledger.Ledger, run journal.Run, last report.Report) {
	for last.State == verdict.Aborted && last.Setup() == nil && last.Epoch > 1 { // Its controller died before it recorded them.
		last, _ = l.At(ctx, run, last.Epoch-1)
	}
	s.Keep, s.Every = cmp.Or(s.Keep, last.About.Keep, defaultKeep), max(cmp.Or(s.Every, last.About.Every), 0)
}

const defaultKeep = 100

// explainNoRoom words a failure to set room aside for an attempt.
func explainNoRoom(j journal.Journal, cause error) error {
	if !journal.IsFull(cause) {
		return fmt.Errorf("set room aside for its verdict: %w", cause)
	}
	return fmt.Errorf("nothing was started, because the volume of the store %s is full (%w); make room there, as with `fencepost attempt gc --purge`, which deletes what failed jobs have left", j.Store(), cause)
}

// about describes an attempt that starts now. A record's size is limited, so long texts are cut.
func (s Spec) about() *journal.About {
	const longestDir, longestCommand = 2 << 10, 4 << 10
	clock := bootclock.System()
	about := &journal.About{
		StartedAt: time.Now().UTC(), Uptime: clock.Now(), Boot: clock.Boot,
		OnceKey: s.OnceKey, Log: s.LogLimit > 0, Grace: &s.Command.Grace, Strict: s.Recovery.Strict, Covers: s.servers, Keep: s.Keep, Every: s.Every,
		MayLeaveWork: len(s.servers) > 0 && s.Command.Linger != keeper.ByKind,
	}
	room := longestCommand
	for _, arg := range redact.Args(s.Command.Args[:min(len(s.Command.Args), room+1)]) { // Each takes at least a byte.
		if len(arg) >= room {
			about.Command = append(about.Command, cut(arg, room))
			break
		}
		about.Command, room = append(about.Command, arg), room-len(arg)-1
	}
	// An attempt can do without these two.
	about.Host, _ = os.Hostname()
	if !s.InWorkspace {
		if about.Dir, _ = filepath.Abs(s.Command.Dir); len(about.Dir) > longestDir {
			about.Dir = cut(about.Dir, longestDir)
		}
	}
	return about
}

func cut(s string, at int) string { return strings.ToValidUTF8(s[:at], "") + "..." }
