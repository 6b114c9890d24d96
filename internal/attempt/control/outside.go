package control

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// This file is what a controller does about its job's work in servers.

// reachServers has each cover name its server. No job starts whose work could not be stopped.
func (s Spec) reachServers(ctx context.Context) (reached []journal.Cover, err error) {
	unused := make([]byte, attemptid.NonceLen/2)
	for _, c := range s.Recovery.Covers {
		_, _ = rand.Read(unused)
		server, _, err := cover.Find(ctx, c, hex.EncodeToString(unused))
		if err != nil {
			return nil, fmt.Errorf("nothing was started, because %w", err)
		}
		reached = append(reached, journal.Cover{Name: c.Name(), Server: server})
	}
	return reached, nil
}

// watchCovers finds out whether the built-in covers see the job's work, until stop is called. A job
// can defeat one, as by setting its own application name, and an empty search would then be a wrong proof.
func (c *controller) watchCovers() (stop func()) {
	blind := slices.DeleteFunc(slices.Clone(c.spec.Recovery.Covers), func(c cover.Cover) bool { return !cover.IsBuiltIn(c) })
	if len(blind) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		w := coverWatch{c: c, unseen: map[string]map[uint64]int{}, missed: map[string]string{}}
		for began := time.Now(); len(blind) > 0; {
			pause := min(50*time.Millisecond+time.Since(began)/20, time.Second)
			if w.suspects() {
				pause = 20 * time.Millisecond
			}
			if reconcile.Sleep(ctx, pause); ctx.Err() != nil {
				return
			}
			peers := w.peers()
			blind = slices.DeleteFunc(blind, func(c cover.Cover) bool { return w.seesWork(ctx, c, peers) })
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

type coverWatch struct {
	c *controller
	// unseen counts, for each cover and socket, the searches in a row that have found nothing.
	unseen map[string]map[uint64]int
	missed map[string]string
}

// suspects reports whether a cover has yet to see a connection that it has begun to look for.
func (w coverWatch) suspects() bool {
	for name, unseen := range w.unseen {
		if len(unseen) > 0 && w.missed[name] == "" {
			return true
		}
	}
	return false
}

// peers returns the servers that the job is connected to, by socket. The keeper's copies count too.
func (w coverWatch) peers() map[uint64]string {
	tree, _ := w.c.setup.Marks.Survivors()
	peers := map[uint64]string{}
	maps.Copy(peers, drain.Peers(tree))
	if r := report.Read(w.c.attempt); r.Records.TreeDrained() {
		for i, open := range r.Connections {
			peers[uint64(i)] = open.Peer
		}
	}
	return peers
}

// seesWork reports whether a cover has found some of the job's work. It asks only while the job is
// connected to that server.
func (w coverWatch) seesWork(ctx context.Context, c cover.Cover, peers map[uint64]string) bool {
	// A connection is not yet a session while it logs in, so one empty search shows nothing.
	const searches = 3
	name, unseen := c.Name(), map[uint64]int{}
	missed := w.missed[name]
	for socket, peer := range peers {
		if !cover.Serves(c, peer) {
			continue
		}
		if unseen[socket] = w.unseen[name][socket] + 1; unseen[socket] > searches && missed == "" {
			missed = peer
		}
	}
	if delete(w.unseen, name); len(unseen) == 0 {
		return false
	}
	_, work, err := cover.Find(ctx, c, w.c.setup.Fence.Nonce())
	if err != nil {
		return false
	}
	sees := len(work) > 0 || report.Read(w.c.attempt).Records.Swept != nil
	if sees {
		missed = ""
	} else {
		w.unseen[name] = unseen
	}
	if missed != w.missed[name] {
		if w.missed[name] = missed; missed != "" {
			w.c.spec.Recovery.Listener.Warn(reconcile.SawNothing(name, missed))
		}
		if err := w.c.attempt.RecordMissed(journal.Missed{Peers: w.missed}); err != nil {
			w.c.spec.Recovery.Listener.Warn(fmt.Sprintf("cannot record what the cover %s has seen: %v", name, err))
		}
	}
	return sees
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
			how.Listener.Warn(fmt.Sprintf("%v; the retry waits for that", r.Err()))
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
