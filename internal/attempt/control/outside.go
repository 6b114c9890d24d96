package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// This file is what a controller does about its job's work in servers.

// reachServers has each cover name its server. No job starts whose work could not be stopped.
func (s Spec) reachServers(ctx context.Context) (reached []journal.Cover, err error) {
	for _, c := range s.Recovery.Covers {
		random := make([]byte, attemptid.NonceLen/2)
		_, _ = rand.Read(random)
		tag := hex.EncodeToString(random) // The attempt has no tag yet, so ask about one that no work has.
		server, _, err := cover.Find(ctx, c, tag)
		if err = cmp.Or(cover.CheckEnv(c, tag), err); err != nil {
			return nil, fmt.Errorf("nothing was started, because %w", err)
		}
		reached = append(reached, journal.Cover{Name: c.Name(), Server: server})
	}
	return reached, nil
}

// drainNotice is how long a retry waits for a server before it says so.
const drainNotice = 5 * time.Second

// awaitServers settles an attempt whose keeper still waits for servers. If a retry is to follow, it
// waits for as long as the keeper does, and otherwise for the grace. The end of running or a signal
// cuts that short, unless it is why the tree was stopped.
func (c *controller) awaitServers(running context.Context, before report.Report, how reconcile.Options) (r report.Report) {
	// A signal from now on only ends the wait, and does not change how the command has ended.
	cause := how.Interruption()
	how.Interruption = func() verdict.Cause { return cause }
	prospect := verdict.Prospect(verdict.Observation{Records: before.Records, Interruption: cause})
	retries := c.spec.triesLeft > 0 && prospect.MayRetry(c.signals()) && running.Err() == nil
	if running.Err() != nil {
		running = context.WithoutCancel(running)
	}
	_, c.signalledInDrain = untilSignal(running, c.spec.Command.Signals, func(ctx context.Context) {
		if !retries {
			how.Until = time.Now().Add(c.spec.Command.Grace)
			r = reconcile.Settle(ctx, c.attempt, how)
			return
		}
		how.Until = time.Now().Add(drainNotice)
		if r = reconcile.Settle(ctx, c.attempt, how); r.State == verdict.Held && ctx.Err() == nil {
			how.Listener.Warn(fmt.Sprintf("%v; the retry waits for that, unless you run `fencepost attempt abandon %s --why TEXT`; --drain limits this wait", r.Err(), r.RunID))
			how.Until = time.Now().Add(reconcile.Forever)
			r = reconcile.Settle(ctx, c.attempt, how)
		}
	})
	return r
}

// untilSignal calls do with a context that also ends at a signal which would have ended the command.
func untilSignal(ctx context.Context, caught <-chan os.Signal, do func(context.Context)) (_ signals.Signal, signalled bool) {
	if caught == nil {
		do(ctx)
		return signals.Signal{}, false
	}
	ctx, cancel := context.WithCancel(ctx)
	fatal := make(chan signals.Signal, 1)
	go func() {
		defer close(fatal)
		if sig, ok := signals.AwaitFatal(ctx, caught); ok {
			fatal <- sig
			cancel()
		}
	}()
	do(ctx)
	cancel()
	sig, signalled := <-fatal
	return sig, signalled
}
