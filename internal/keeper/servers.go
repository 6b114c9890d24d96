package keeper

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// The code in this file runs in the keeper. It waits for the servers that a tree was talking to
// when it was signalled. Package drain explains how.

// NoDrain, as Command.Drain, leaves a tree's connections alone.
const NoDrain time.Duration = -1

const (
	// idleServerWait is how long servers get to hang up before the wrapper is told of them.
	idleServerWait = 50 * time.Millisecond
	// recordWait is how long the last call of Plan.Connections may take. Its store may hang.
	recordWait = 10 * time.Second
)

// servers is a keeper's drain, and what the keeper has passed on of it.
type servers struct {
	drain   *drain.Drain
	changed chan struct{}
	// used says that a signal has been prepared for. A tree that ends by itself has no drain.
	used    atomic.Bool
	awaited bool
	// mustKeep says that the command has been told to end, however long it takes over that.
	mustKeep atomic.Bool

	recording sync.Mutex
	record    func(drain.State) error
	recorded  drain.State
}

// prepareDrain must be called before the role opens a socket.
func (k *Keeper) prepareDrain() {
	s := &k.servers
	s.changed = make(chan struct{}, 1)
	s.drain = drain.New(drain.Tree{List: k.processes, IsHelper: childproc.IsHelper, Changed: func() { offer(s.changed, struct{}{}) }})
}

// processes returns what is left of the tree.
func (k *Keeper) processes() []proctree.Process {
	if tree := k.tree.Load(); tree != nil && !tree.IsEmpty() {
		return tree.Leftovers()
	}
	return nil
}

// copier returns what a stop must call before it signals the tree, or nil if there is no drain.
func (k *Keeper) copier() func([]proctree.Process) {
	if k.settings.Drain == NoDrain {
		return nil
	}
	return func(procs []proctree.Process) {
		k.servers.used.Store(true)
		k.servers.drain.Copy(procs, k.settings.Grace)
	}
}

func (k *Keeper) copyAll() {
	if copyFrom := k.copier(); copyFrom != nil {
		copyFrom(k.processes())
	}
}

// forwardAfterCopy is Tree.Forward for a signal that may end the command.
func (k *Keeper) forwardAfterCopy(tree *childproc.Tree, sig signals.Signal) (toLeftovers bool) {
	forward := func() {
		k.copyAll()
		toLeftovers = tree.Forward(sig)
	}
	procs := k.processes()
	i := slices.IndexFunc(procs, func(p proctree.Process) bool { return p.Pid == tree.Pid() })
	switch {
	case k.copier() == nil, i >= 0 && !sig.AsksToEnd() && procs[i].Handles(sig.Number): // as dd does USR1
		return tree.Forward(sig)
	case i >= 0 && sig.AsksToEnd() && !sig.FromTerminal:
		procs[i].WhileFrozen(forward) // It must not connect between the copy and the signal.
	default:
		forward()
	}
	if sig.AsksToEnd() && sig.Number != syscall.SIGHUP {
		k.servers.mustKeep.Store(true)
		return toLeftovers
	}
	// A command that takes HUP as an order to reload is not being stopped, and must not pay for a drain.
	time.AfterFunc(max(k.settings.Grace, time.Second), func() {
		if !k.servers.mustKeep.Load() && !k.stopping.Load() && !closed(tree.Exited()) && !proctree.StoppedFromOutside() {
			k.servers.drain.Forget()
		}
	})
	return toLeftovers
}

// recordWith has record called with each new state of the drain, one at a time.
func (s *servers) recordWith(record func(drain.State) error) {
	if s.record = record; record == nil {
		return
	}
	go func() {
		for range s.changed {
			s.recordNow()
		}
	}()
}

func (s *servers) recordNow() {
	s.recording.Lock()
	defer s.recording.Unlock()
	if now := s.drain.State(); s.record != nil && !now.Equal(s.recorded) && s.record(now) == nil {
		s.recorded = now
	}
}

// flush returns once the present state is recorded.
func (s *servers) flush() {
	if s.record == nil {
		return
	}
	flushed := make(chan struct{})
	go func() {
		s.recordNow()
		close(flushed)
	}()
	select {
	case <-flushed:
	case <-time.After(recordWait):
	}
}

// AwaitServers returns once the servers that a signalled tree was talking to have hung up, or
// Command.Drain has run out. A role calls it after Supervise, before it lets go of what protects
// the command. For one that holds on until the keeper exits, Serve calls it.
//
// If there is a wait, the wrapper gets status and err early and may leave. waiting, unless it is
// nil, is called before that.
func (k *Keeper) AwaitServers(status int, err error, waiting func(open []drain.Connection)) {
	s := &k.servers
	if s.awaited || !s.used.Load() && !k.stopping.Load() {
		return
	}
	s.awaited = true
	defer func() {
		// Where there is a record, whoever reads that says so.
		if s.flush(); s.record == nil && slices.ContainsFunc(s.drain.State().GivenUp, drain.Connection.WasSeen) {
			k.Warn(drain.GaveUp(s.drain.State().GivenUp))
		}
	}()
	hungUp := s.drain.Finish()
	end := time.Now().Add(never)
	if k.settings.Drain != 0 {
		end = time.Now().Add(k.settings.Drain)
	}
	// await reports whether nothing is open any more. A nested keeper waits for servers of its own.
	await := func(until time.Time) bool {
		for !closed(hungUp) || len(k.nestedDrains()) > 0 {
			if !time.Now().Before(until) {
				return false
			}
			next := hungUp
			if closed(hungUp) {
				next = k.tree.Load().Empty()
			}
			select {
			case <-next:
			case <-time.After(min(time.Until(until), time.Second)):
			}
		}
		return true
	}

	if await(time.Now().Add(min(idleServerWait, time.Until(end)))) {
		return
	}
	if time.Until(end) > 0 {
		open := s.drain.State().Open
		if s.flush(); waiting != nil {
			waiting(open)
		}
		for _, stream := range k.Streams { // Their readers must not wait for the servers.
			reexec.ReleasePipe(stream)
		}
		k.link.send(report{Draining: &draining{*resultOf(status, err), open}})
	}
	if !await(end) {
		k.giveUpOnServers()
	}
}

// nestedDrains returns the keepers in a stopped tree that wait for servers.
func (k *Keeper) nestedDrains() []proctree.Process {
	if !k.stopping.Load() {
		return nil
	}
	return slices.DeleteFunc(k.processes(), func(p proctree.Process) bool { return !p.IsDraining() })
}

func (k *Keeper) giveUpOnServers() {
	k.servers.drain.GiveUp(fmt.Sprintf("it had not hung up after %v", k.settings.Drain))
	for _, p := range k.nestedDrains() {
		_ = p.Signal(syscall.SIGKILL)
	}
}
