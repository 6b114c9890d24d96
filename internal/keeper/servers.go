package keeper

import (
	"fmt"
	"slices"
	"sync"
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
	awaited bool

	recording sync.Mutex
	record    func(drain.State)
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
	return func(procs []proctree.Process) { k.servers.drain.Copy(procs, k.settings.Grace) }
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
	command := slices.IndexFunc(procs, func(p proctree.Process) bool { return p.Pid == tree.Pid() })
	if sig.AsksToEnd() && !sig.FromTerminal && command >= 0 && k.copier() != nil {
		procs[command].WhileFrozen(forward) // It must not connect between the copy and the signal.
		return toLeftovers
	}
	forward()
	// A command that takes USR1 as a request for its progress must not pay for a drain.
	time.AfterFunc(max(k.settings.Grace, time.Second), func() {
		if k.askedToEnd.Err() == nil && !k.stopping.Load() && !closed(tree.Exited()) && !proctree.StoppedFromOutside() {
			k.servers.drain.Forget()
		}
	})
	return toLeftovers
}

// recordWith has record called with each new state of the drain, one at a time.
func (s *servers) recordWith(record func(drain.State)) {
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
	if now := s.drain.State(); s.record != nil && !now.Equal(s.recorded) {
		s.record(now)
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
	if s.awaited || k.tree.Load() == nil {
		return
	}
	s.awaited = true
	defer s.flush()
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
	open := k.servers.drain.State().Open
	k.servers.drain.GiveUp(fmt.Sprintf("it had not hung up after %v", k.settings.Drain))
	for _, p := range k.nestedDrains() {
		_ = p.Signal(syscall.SIGKILL)
	}
	if k.servers.record == nil && len(open) > 0 { // Otherwise whoever reads the record says so.
		k.Warn(fmt.Sprintf("gave up after %v: %s", k.settings.Drain, drain.StillAtWork(open)))
	}
}
