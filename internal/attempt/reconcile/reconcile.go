// Package reconcile settles attempts in a journal. It closes an attempt's fence, looks for its
// processes, has package verdict decide, and records the answer. Any number of processes may do
// that to one attempt at once, and each may die at any step.
package reconcile

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

const (
	// LastStepsWait is how long a live controller or keeper gets to finish its last steps.
	LastStepsWait = 2 * time.Second
	// rivalWait is how long a lock that no known process explains may take to go away. It is
	// most often that of another process which is settling the same attempt.
	rivalWait = 500 * time.Millisecond
	// longestPause is the most time between two looks at an attempt that is held.
	longestPause = 100 * time.Millisecond
	// Forever is a wait that does not run out.
	Forever time.Duration = math.MaxInt64
)

// Options say how far to go to settle an attempt. Fields without a comment are as in attempt.Options.
type Options struct {
	// Until is when a wait for a held attempt ends.
	Until                time.Time
	Kill                 bool
	KillOlderThan, Grace time.Duration
	Strict, Lenient      bool
	StopSignal           syscall.Signal
	Covers               []cover.Cover
	Listener             Listener

	// DropConnections ends the drain of an attempt that is held by nothing else.
	DropConnections bool
	// Shared says that other hosts may have made records in the journal, as in a home
	// directory that several mount.
	Shared bool
	// Interruption is set only by the controller of the attempt that is being settled. It
	// returns why that attempt must not count as finished, or "".
	Interruption func() verdict.Cause
}

// A Listener logs warnings, and what a call is waiting for. Without a Logger it does nothing.
type Listener struct{ Logger *slog.Logger }

// Warn logs a warning.
func (l Listener) Warn(message string) {
	if l.Logger != nil {
		l.Logger.Warn(message)
	}
}

// Waiting logs what is in the way, at the start of a wait.
func (l Listener) Waiting(obstacle string) {
	if l.Logger != nil {
		l.Logger.Info("waiting", "for", obstacle)
	}
}

// Kills reports whether the options allow a held attempt to be stopped.
func (o Options) Kills() bool { return o.Kill || o.KillOlderThan > 0 }

// WithoutKill returns options that stop nothing.
func (o Options) WithoutKill() Options {
	o.Kill, o.KillOlderThan = false, 0
	return o
}

// Settle settles an attempt if it can. While the attempt is held, it waits for it or stops it,
// as far as the options allow.
func Settle(ctx context.Context, a journal.Attempt, how Options) report.Report {
	if how.DropConnections && dropConnections(a) {
		how.Until = time.Now().Add(LastStepsWait)
	}
	if how.KillOlderThan > 0 {
		r := Try(ctx, a, how)
		if r.State != verdict.Held {
			return r
		}
		if how.Kill, r = awaitAge(ctx, r, how); r.State != verdict.Held {
			return r
		}
	}
	if !how.Kill || report.Read(a).Settled() {
		return await(ctx, Try(ctx, a, how), how, nil)
	}
	k := &killer{attempt: a, how: how}
	if seen := report.Read(a); len(seen.Connections) > 0 && seen.Records.Exit != nil && !seen.IsCopy() {
		_ = a.NoteKilled() // At worst, its controller retries once the servers have hung up.
	}
	r := Try(ctx, a, how)
	if r.State == verdict.Aborted {
		k.forbidRetry(r)
	}
	if r.Settled() || r.Draining || !k.stop(ctx) {
		if k.leftDraining {
			r = Try(ctx, a, how)
		}
		return await(ctx, r, how, nil)
	}
	return await(ctx, Try(ctx, a, how), how, k)
}

// awaitAge waits until a held attempt is old enough to be stopped, if the call may wait that
// long. Age goes by the boot clock, since setting the date must not make a young attempt old.
func awaitAge(ctx context.Context, r report.Report, how Options) (oldEnough bool, _ report.Report) {
	clock := bootclock.System()
	if clock.Boot == "" || r.About.Boot != clock.Boot {
		how.Listener.Warn(fmt.Sprintf("it is not known how long %s has run, so it is not stopped", r.Name()))
		return false, r
	}
	timeLeft := func() time.Duration { return how.KillOlderThan - max(clock.Now()-r.About.Uptime, 0) }
	for r.State == verdict.Held && ctx.Err() == nil && timeLeft() > 0 && timeLeft() <= time.Until(how.Until) {
		untilOld := how
		untilOld.Until = time.Now().Add(timeLeft())
		r = await(ctx, r, untilOld, nil)
	}
	return timeLeft() <= 0, r
}

// await tries again for as long as the attempt is held and the call may wait. k is nil unless
// the attempt is being stopped.
func await(ctx context.Context, r report.Report, how Options, k *killer) report.Report {
	if r.State != verdict.Held {
		return r
	}
	var atLeast time.Duration
	if k != nil {
		atLeast = LastStepsWait
	} else if len(r.Processes) == 0 {
		atLeast = rivalWait
	}
	wait := time.Until(how.Until)
	if wait > atLeast {
		how.Listener.Waiting(r.Err().Error())
	}
	waiting, cancel := context.WithTimeout(ctx, max(wait, atLeast))
	defer cancel()

	for pause := time.Millisecond; r.State == verdict.Held && waiting.Err() == nil; pause = min(2*pause, longestPause) {
		if k != nil {
			Sleep(waiting, pause)
			if !k.stop(ctx) {
				k = nil
			}
		} else if !awaitFence(waiting, r) {
			Sleep(waiting, pause)
		}
		r = Try(ctx, r.Attempt, how)
	}
	return r
}

// awaitFence reports whether it has closed the fence. Whatever came of that, the next try finds out
// again. It does not wait long for an attempt that has covers: once the tree is gone, those may
// have to stop the very work for which the keeper holds the fence.
func awaitFence(ctx context.Context, r report.Report) bool {
	if len(r.About.Covers) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rivalWait)
		defer cancel()
	}
	wasClosed, err := attemptfence.Fence(ctx, r.Setup().Fence)
	return !wasClosed && err == nil
}

// Sleep returns after d, or when ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// Abandon records an operator's decision to go on past an unresolved attempt, unless that shows
// a sign of life.
func Abandon(r report.Report, why string) (_ report.Report, err error) {
	a := r.Attempt
	now := report.Read(a)
	if now.State == verdict.Abandoned || now.Settled() && len(now.GivenUp) == 0 { // Only its sync had failed, or a rival was quicker.
		return durable(now).WithErr()
	} else if now.Succeeded() {
		return acceptGivenUp(now)
	}
	if now.State == verdict.Open && now.Records.Identity == nil {
		return r.WithErr() // It could not be aborted, so a live controller could still start the command.
	}
	if held, alive := signOfLife(now); alive {
		return held.WithErr()
	}
	decision := journal.Abandoned{Why: why, At: time.Now().UTC()}
	if err = a.Run().CheckOwner(); err == nil {
		decision.Workspace, err = leaveWorkspace(now.Records, "the attempt was abandoned")
	}
	if err == nil {
		err = a.Abandon(decision)
	}
	if err != nil {
		return r, fmt.Errorf("abandon %s: %w", r.Name(), err)
	}
	a.GiveRoomBack()
	return report.Read(a).WithErr()
}

// signOfLife looks at an unresolved attempt through those records that are still sound. It
// closes the fence if it can.
func signOfLife(r report.Report) (held report.Report, alive bool) {
	setup := r.Setup()
	if setup == nil || r.IsCopy() {
		return r, false
	}
	_, err := attemptfence.TryFence(setup.Fence)
	survivors, scanErr := setup.Marks.Survivors()
	held = nameHolders(r, survivors, scanErr)
	// If the fence could not be closed, a live controller may yet start the command. That does not apply
	// once the tree has come and gone: a program that uses the library may live on long after its attempt.
	mayYetStart := err != nil && len(held.Processes) > 0 && !r.Records.TreeDrained()
	return held, isHeld(err) || len(survivors) > 0 || mayYetStart
}
