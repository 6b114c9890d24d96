package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
)

// flushWait is how long a wrapper gets to pass on its last signals. It may be frozen.
const flushWait = time.Second

// A Keeper is the state of the keeper process. Warn, Waiting and Note may be called
// from any goroutine; the rest belongs to the one that performs the duty.
type Keeper struct {
	settings
	// Marks are those that this process and its tree carry.
	Marks childproc.Marks
	// Starting ends with a fatal signal, a cancellation or the wrapper's death. Each is
	// a reason not to start the command.
	Starting context.Context
	// Lost takes one error, which makes the keeper stop the tree.
	Lost chan error
	// Tree is nil until the command has started.
	Tree *childproc.Tree
	// Stopped is why the keeper stopped the tree, if it did.
	Stopped error
	// Unstoppable says that the last try to stop the tree left some of it.
	Unstoppable bool

	// leftoversSignalled says that what the command left behind was sent a signal that
	// may have killed it. No exit status would show that.
	leftoversSignalled bool
	// leftoversAsked says that this signal was one that asks a process to end.
	leftoversAsked bool

	// unprepared is why this process cannot keep a tree, if it cannot.
	unprepared  error
	madeTempDir bool
	// These are nil unless the tree is isolated.
	namespace *childproc.Namespace
	hard      *hardDeadline

	kill killSwitch

	command  []string
	deadline <-chan time.Time
	timesOut time.Duration // the same on the boot clock, or 0
	upMu     sync.Mutex
	flushMu  sync.Mutex // so that each Flush gets its own answer
	up       *json.Encoder

	signals                         chan childproc.Signal
	cancelled, flushed, wrapperGone chan struct{}
	firstFatal                      atomic.Int32 // a signal's number
	gotTerm                         atomic.Bool
	// askedToEnd ends with the first signal or request that asks the command to end.
	askedToEnd                 context.Context
	noteAskedToEnd, doNotStart context.CancelFunc
}

// tell may find the wrapper gone, which changes nothing for the keeper.
func (k *Keeper) tell(r report) {
	k.upMu.Lock()
	defer k.upMu.Unlock()
	_ = k.up.Encode(r)
}

// Warn passes a warning to the wrapper's Listener.
func (k *Keeper) Warn(message string) { k.tell(report{Warning: Text(message)}) }

// Waiting passes an obstacle to the wrapper's Listener.
func (k *Keeper) Waiting(obstacle string) { k.tell(report{Waiting: Text(obstacle)}) }

// Lose makes the keeper stop the tree. It does not block, and the first reason stands.
func (k *Keeper) Lose(why error) { offer(k.Lost, why) }

// Note sets the wrapper's Note.
func (k *Keeper) Note(note string) { k.tell(report{Note: Text(note)}) }

// Start starts the command, with env added to its environment. It inherits share
// unless that is nil. If Start fails, status is what the wrapper exits with.
func (k *Keeper) Start(env []string, share *os.File) (status int, err error) {
	if err := k.Starting.Err(); err != nil {
		return 1, err
	}
	if err := k.tellKillTime(); err != nil {
		return 1, err
	}
	k.beginTimeout()
	k.Tree, err = k.startConfined(k.describe(string(k.Path), k.command, env, share))
	if unfit, ok := errors.AsType[*childproc.StartError](err); ok {
		return unfit.Status, err
	} else if err != nil {
		return 1, err
	}
	k.killWhenDue()
	k.tell(report{Started: k.Tree.Pid(), Tether: k.tether()})
	return 0, nil
}

// describe returns a program as the wrapper wants it started.
func (k *Keeper) describe(path string, args, env []string, share *os.File) childproc.Command {
	return childproc.Command{
		Path: path, Args: args, Dir: string(k.Dir),
		Env: append(Convert[string](k.Env), env...), ClearEnv: k.ClearEnv,
		Marks: k.Marks, Share: share,
	}
}

// Attend looks after the tree until done is closed. It forwards signals, and stops
// the tree at its timeout, on a cancellation and on a loss.
func (k *Keeper) Attend(done <-chan struct{}) { k.attend(done, nil) }

// attend also returns, once it has nothing else to do, if enough is closed.
func (k *Keeper) attend(done, enough <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-enough:
			if len(k.signals)+len(k.cancelled) == 0 {
				return
			}
		case sig := <-k.signals:
			k.forward(sig)
		case <-k.cancelled:
			k.StopTree(context.Canceled)
		case <-k.deadline:
			k.StopTree(timedOut(k.Timeout))
		case err := <-k.Lost:
			k.StopTree(err)
		}
	}
}

func (k *Keeper) forward(sig childproc.Signal) {
	// Leftovers may have got it directly, and have died of it already.
	if toLeftovers := k.Tree.Forward(sig); (toLeftovers || k.Tree.WasOutlived()) && sig.Fatal() {
		k.leftoversSignalled = true
		k.leftoversAsked = k.leftoversAsked || sig.AsksToEnd()
	}
}

// StopTree ends the tree. why, unless it is nil, becomes Stopped.
func (k *Keeper) StopTree(why error) {
	if why != nil && !errors.Is(k.Stopped, ErrLost) {
		k.Stopped = why
	}
	err := k.Tree.Stop(k.Grace)
	k.Unstoppable = err != nil
	if k.Unstoppable {
		k.Warn(err.Error() + "; end what is left yourself")
	}
}

// EndedUnasked reports whether the command exited by itself, and nobody has asked
// its tree to end. The signals that have arrived so far do not tell:
//
//  1. A service manager sends TERM to the wrapper, the keeper and the command.
//  2. The command traps it, and exits with 0 and its work half done.
//  3. The keeper sees that exit before either Go program has handled its signal.
//
// So both first handle every signal that has been sent to them.
func (k *Keeper) EndedUnasked() bool {
	if k.Stopped != nil || k.Tree.Exit().Signaled || k.leftoversSignalled || k.Tree.InitWasKilled() || childproc.UnderNotice() {
		return false
	}
	if k.askedToEnd.Err() == nil {
		k.flushSignals()
	}
	if k.askedToEnd.Err() == nil {
		return true
	}
	if len(k.cancelled) > 0 {
		k.Stopped = context.Canceled // too late for Attend, but the caller must still hear why
	}
	return false
}

// GotTerm reports whether the wrapper or the keeper has been sent TERM. Like EndedUnasked,
// it first has both handle every signal that is under way.
func (k *Keeper) GotTerm() bool {
	if !k.gotTerm.Load() {
		k.flushSignals()
	}
	return k.gotTerm.Load()
}

// flushSignals may be called from any goroutine.
func (k *Keeper) flushSignals() {
	k.flushMu.Lock()
	defer k.flushMu.Unlock()
	k.tell(report{Flush: true})
	childproc.AwaitSignals()
	select {
	case <-k.flushed:
	case <-k.wrapperGone:
	case <-time.After(flushWait):
	}
}

// Orphaned reports whether the wrapper has died.
func (k *Keeper) Orphaned() bool {
	select {
	case <-k.wrapperGone:
		return true
	default:
		return false
	}
}

// WrapperLives asks the wrapper, so unlike Orphaned it knows of a death that is still under
// way. It may be called from any goroutine.
func (k *Keeper) WrapperLives() bool {
	k.flushSignals()
	return !k.Orphaned()
}
