package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// The code in this file runs in the keeper. It hears the wrapper, and the keeper's own signals.

// flushWait is how long a wrapper gets to pass on its last signals. It may be frozen.
const flushWait = time.Second

// A Keeper is the state of the keeper process. Its fields and Supervise belong to the goroutine
// that Serve calls; the other methods may be called from any.
type Keeper struct {
	// Marks are those that this process and its tree carry.
	Marks proctree.Marks
	// Streams are the command's. They may be replaced before Supervise.
	Streams childproc.Streams
	// Starting ends with a fatal signal, a cancellation or the wrapper's death. Each is
	// a reason not to start the command.
	Starting context.Context

	link       *link
	settings   settings
	credential *confine.Credential
	namespace  *childproc.Namespace // nil unless the tree is isolated, and has yet to start
	tempDir    string               // of a sandbox, once it is made
	// tree is nil until the command has started. Once Plan.Check starts, it is the check's tree.
	tree atomic.Pointer[childproc.Tree]

	servers servers
	// stopping is set once the keeper has begun to stop the tree.
	stopping atomic.Bool

	deadline    deadline
	kernel      kernelTimer
	limitsMoved chan struct{}

	// Events, which Supervise acts on.
	signals   chan signals.Signal
	cancelled chan struct{}
	lost      chan error

	flushing             sync.Mutex // so that each Flush gets its own answer
	flushed, wrapperGone chan struct{}
	firstFatal           atomic.Int32 // a signal's number
	gotTerm              atomic.Bool
	// askedToEnd ends with the first signal or request that asks the command to end.
	askedToEnd                 context.Context
	noteAskedToEnd, doNotStart context.CancelFunc
}

// Serve belongs in an init function. If this process was started as a keeper for the role, Serve
// calls perform and exits. The wrapper gets perform's results.
func (r Role[T]) Serve(perform func(*Keeper, T) (status int, err error)) {
	reexec.Serve(string(r), func(files []*os.File) int {
		// An init function is locked to its thread, so each of its waits would cost two switches of threads.
		go func() { syscall.Exit(serve(newKeeper(files), perform)) }()
		select {}
	})
}

func serve[T any](k *Keeper, perform func(*Keeper, T) (status int, err error)) (exitStatus int) {
	go k.hearSignals(signals.Catch())
	_, _ = k.link.out.WriteString(greeting[T]())
	var first, o order[T]
	if k.link.decoder.Decode(&first) != nil {
		return 1
	}
	err := k.prepare(first.Preparation)
	k.link.send(report{Result: resultOf(1, err)})
	if err != nil || k.link.decoder.Decode(&o) != nil {
		k.cleanUp()
		return 1
	}
	k.settings = o.Settings
	proctree.AnswerCopyRequests(k.copyAll)
	go k.hearWrapper()

	status, err := perform(k, o.Task)
	k.AwaitServers(status, err, nil)
	k.cleanUp()
	if number := k.firstFatal.Load(); k.tree.Load() == nil && number != 0 {
		status, err = 128+int(number), nil
	}
	// A store that hangs can keep this process from exiting. Readers of the
	// command's output must not wait for that.
	if errors.Is(err, ErrLost) {
		for _, stream := range k.Streams {
			_ = stream.Close()
		}
	}
	k.link.send(report{Result: resultOf(status, err)})
	return 0
}

// newKeeper is given the two pipes to the wrapper, and then the command's three streams. If those
// are left out, the command gets this process's own.
func newKeeper(files []*os.File) *Keeper {
	k := &Keeper{
		Streams: childproc.Streams{os.Stdin, os.Stdout, os.Stderr}, link: newLink(files[0], files[1]),
		signals: make(chan signals.Signal, 64), cancelled: make(chan struct{}, 1), lost: make(chan error, 1),
		flushed: make(chan struct{}, 1), wrapperGone: make(chan struct{}), limitsMoved: make(chan struct{}, 1),
	}
	copy(k.Streams[:], files[2:])
	k.deadline.timedOut = make(chan struct{})
	k.Starting, k.doNotStart = context.WithCancel(context.Background())
	k.askedToEnd, k.noteAskedToEnd = context.WithCancel(context.Background())
	return k
}

// prepare applies the marks to this process, and makes the namespace of an isolated tree. It runs before
// the order arrives, so that if the system refuses either, the role has not yet changed anything.
func (k *Keeper) prepare(p preparation) (err error) {
	k.Marks, k.credential = p.Marks, p.Credential
	k.prepareDrain()
	if err := p.Setting.Restore(); err != nil {
		return fmt.Errorf("the keeper cannot return to its wrapper's directory: %w", err)
	}
	if err := k.Marks.Apply(); err != nil || !k.Marks.Isolated {
		return err
	}
	if k.kernel.timer, err = bootclock.NewKillTimer(); err != nil {
		return Failure(errors.ErrUnsupported, "cannot isolate the command: "+err.Error())
	}
	k.namespace, err = childproc.NewNamespace(k.Marks, k.credential)
	return err
}

// cleanUp removes what was made for the tree.
func (k *Keeper) cleanUp() {
	if k.namespace != nil {
		k.namespace.Close()
	}
	k.Marks.RemoveCgroup()
	if k.tempDir != "" {
		if err := k.Marks.RemoveTempDir(); err != nil {
			k.Warn(err.Error())
		}
	}
}

// Warn passes a warning to the wrapper's Listener. If the wrapper is gone, the warning is dropped.
func (k *Keeper) Warn(message string) { k.link.send(report{Warning: message}) }

// Waiting passes an obstacle to the wrapper's Listener.
func (k *Keeper) Waiting(obstacle string) { k.link.send(report{Waiting: obstacle}) }

// Note sends the wrapper what it needs if the keeper is killed: text, which becomes Result.Note,
// and the path of the roster in Marks.
func (k *Keeper) Note(text string) { k.link.send(report{Note: &note{text, k.Marks.Roster}}) }

// Lose makes the keeper stop the tree. It does not block, and the first reason stands.
func (k *Keeper) Lose(why error) { offer(k.lost, why) }

// LoseOutput is Lose for a failure of the Plan's Log.
func (k *Keeper) LoseOutput(cause error) { k.Lose(outputLost(cause)) }

func outputLost(cause error) error { return fmt.Errorf("%w; %w", cause, ErrOutputLost) }

// Grace returns the time between TERM and KILL, from the wrapper's Command.
func (k *Keeper) Grace() time.Duration { return k.settings.Grace }

// Writable returns the paths that the wrapper lets the command write to, and whether there is a
// sandbox that keeps it to them.
func (k *Keeper) Writable() (paths []string, sandbox bool) {
	return k.settings.Program.Writable, k.settings.Program.Sandbox
}

// Suspended reports whether the command is stopped, as by Ctrl-Z.
func (k *Keeper) Suspended() bool {
	tree := k.tree.Load()
	return tree != nil && tree.Suspended()
}

// Orphaned reports whether the wrapper has died or detached.
func (k *Keeper) Orphaned() bool { return closed(k.wrapperGone) }

// WrapperLives reports whether the wrapper is still there. It waits for the wrapper to answer, so
// unlike Orphaned it also notices a wrapper that is dying but has not yet closed its pipe.
func (k *Keeper) WrapperLives() bool {
	k.flushSignals()
	return !k.Orphaned()
}

// flushSignals has the wrapper and the keeper handle every signal that has been sent to them.
func (k *Keeper) flushSignals() {
	k.flushing.Lock()
	defer k.flushing.Unlock()
	k.link.send(report{Flush: true})
	signals.Await()
	select {
	case <-k.flushed:
	case <-k.wrapperGone:
	case <-time.After(flushWait):
	}
}

// hearWrapper acts on the wrapper's requests until the wrapper is gone.
func (k *Keeper) hearWrapper() {
	defer k.doNotStart()
	defer close(k.wrapperGone)
	for {
		var r request
		switch {
		case k.link.decoder.Decode(&r) != nil:
			return
		case r.Signal != nil:
			k.accept(*r.Signal)
		case r.Cancel:
			offer(k.cancelled, struct{}{}) // first, so that whoever the next two calls wake finds it
			k.noteAskedToEnd()
			k.doNotStart()
		case r.Flushed:
			offer(k.flushed, struct{}{})
		}
	}
}

// hearSignals handles the signals sent to the keeper itself. It forwards them only once the wrapper is
// gone, so that one sent to both, as by pkill, reaches the command once. Until then it only notes a
// request to end, because a service manager that signals the keeper has signalled the command too.
func (k *Keeper) hearSignals(caught <-chan os.Signal) {
	for received := range caught {
		sig := signals.Received(received)
		if k.Orphaned() {
			k.accept(sig)
		} else if sig.AsksToEnd() {
			k.note(sig)
		}
	}
}

// accept queues a signal for the command.
func (k *Keeper) accept(sig signals.Signal) {
	k.note(sig)
	offer(k.signals, sig)
}

// note records what a signal means for the command's start and for its outcome.
func (k *Keeper) note(sig signals.Signal) {
	if sig.Number == syscall.SIGTERM {
		k.gotTerm.Store(true)
	}
	if sig.AsksToEnd() {
		k.noteAskedToEnd()
	}
	if sig.Fatal() {
		k.firstFatal.CompareAndSwap(0, int32(sig.Number))
		k.doNotStart()
	}
}
