package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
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

// The code in this file runs in the wrapper.

const (
	// readyWait is how long a keeper gets to start. An init function of the program can block.
	readyWait = 10 * time.Second
	// exitWait is how long the keeper of a lease gets to exit once it has reported its result.
	exitWait = time.Second
	// beat is the step in which some waits are counted. A deadline would also run out while the
	// wrapper is frozen along with its keeper, and leave the keeper no time once both wake.
	beat = 100 * time.Millisecond
)

// A Wrapper is the handle on a keeper that waits for its order. A keeper takes only one order.
type Wrapper[T any] struct {
	// Command may be changed between Ready and Run, but for its Args, Files, Credential, OwnSession and Keeper.
	Command Command

	marks    proctree.Marks
	listener Listener
	keeper   *reexec.Child
	link     *link
	environ  []string // the wrapper's own, with the marks
	// answer carries the keeper's reply to its preparation. ready is set if that reply was no error.
	answer chan error
	ready  bool

	// sent carries the signals given to Signal, which waits on passedOn until each has been forwarded.
	sent               chan os.Signal
	passedOn           chan struct{}
	detached, finished chan struct{}
	detach             func()
	// drained is closed once a keeper that has outlived its Run has exited.
	drained chan struct{}

	askedToEnd, signalled bool
	deadline              deadline
	// keeperAwake and stoppedTree belong to backUpTimeout.
	keeperAwake, stoppedTree atomic.Bool
}

// A Result is how a keeper's work ended.
type Result struct {
	// Status is the one to exit with, unless Err is of a kind that this package names.
	Status int
	Err    error
	// KeeperDied says that the keeper gave no result. Err then matches ErrKilled, unless the
	// timeout, the time of KillAt or a cancellation explains the end of the tree.
	KeeperDied bool
	// Unseen says that the keeper died, and that the wrapper did not see the tree end.
	Unseen bool
	// Note is what the keeper last gave to [Keeper.Note].
	Note string
	// Draining says that the tree is gone, but that the keeper stays until these servers have hung
	// up. The caller must then call Leave or LeaveAfterGrace.
	Draining bool
	Open     []drain.Connection
}

// Start is Launch and Ready.
func (r Role[T]) Start(ctx context.Context, command Command, marks proctree.Marks, listener Listener) (*Wrapper[T], error) {
	w, err := r.Launch(command, marks, listener)
	if err != nil {
		return nil, err
	} else if err := w.Ready(ctx); err != nil {
		w.Dismiss()
		return nil, err
	}
	return w, nil
}

// Launch starts a keeper, and does not wait for it. The marks must be new. The caller must
// call Ready and then Run, or else Dismiss.
func (r Role[T]) Launch(command Command, marks proctree.Marks, listener Listener) (*Wrapper[T], error) {
	if err := command.Credential.Check(); err != nil {
		return nil, err
	}
	w := &Wrapper[T]{
		Command: command, marks: marks, listener: listener, environ: childproc.WithVariables(os.Environ(), marks.Variables()), answer: make(chan error, 1),
		sent: make(chan os.Signal), passedOn: make(chan struct{}), detached: make(chan struct{}), finished: make(chan struct{}),
	}
	w.deadline.timedOut = make(chan struct{})
	if err := w.spawn(string(r)); err != nil {
		return nil, fmt.Errorf("start the keeper: %w", err)
	}
	w.detach = sync.OnceFunc(func() {
		close(w.detached)
		w.link.close()
	})
	if !command.NoCgroup { // This takes a fork, so it is done while the keeper starts up.
		w.marks, _ = marks.WithCgroup()
	}
	go func() { w.answer <- w.prepare() }()
	return w, nil
}

// Marks returns the tree's marks, with its control group if it has one. It must not be called during Run.
func (w *Wrapper[T]) Marks() proctree.Marks { return w.marks }

func (w *Wrapper[T]) spawn(role string) error {
	theirIn, ourOut, downErr := os.Pipe()
	ourIn, theirOut, upErr := os.Pipe()
	defer func() { _, _ = theirIn.Close(), theirOut.Close() }()
	w.link = newLink(ourIn, ourOut)

	c := w.Command
	spec := reexec.Spec{
		Role: role, Program: c.Keeper, Shown: c.Args, Env: w.environ, NewSession: c.OwnSession,
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Link: []*os.File{theirIn, theirOut},
	}
	if c.Files != nil {
		spec.Files = slices.Clone(c.Files)
	}
	// The keeper runs the init functions of a program that uses the library, and they may print or
	// read. So its own streams are the null device, and the command's are passed as extra descriptors.
	// Fencepost's own programs have no such init functions, and skip this to save descriptors.
	if !signals.StandsIn() && runtime.GOOS != "windows" {
		// Where there is no null device, as in a bare chroot, the keeper shares the streams.
		null, _ := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		defer func() { _ = null.Close() }()
		for i, stream := range spec.Files[:len(childproc.Streams{})] {
			if stream.Fd() == ^uintptr(0) { // nil or closed
				stream = null
			}
			spec.Link, spec.Files[i] = append(spec.Link, stream), cmp.Or(null, stream)
		}
	}
	err := errors.Join(downErr, upErr)
	if err == nil {
		w.keeper, err = reexec.Start(spec)
	}
	if err != nil {
		w.link.close()
		if c.Keeper != "" {
			return fmt.Errorf("%s: %w", c.Keeper, err)
		}
	}
	return err
}

// Ready waits until the keeper can take an order. ctx covers only this call. If the system cannot run
// the command as asked, or Command.Keeper is of another release, the error matches [errors.ErrUnsupported].
func (w *Wrapper[T]) Ready(ctx context.Context) error {
	for range readyWait / beat {
		select {
		case err := <-w.answer:
			w.ready = err == nil
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(beat):
		}
	}
	return fmt.Errorf("the keeper was not ready after %v, so nothing was started; an init function of the program may be blocked", readyWait)
}

// prepare returns the keeper's answer to its preparation.
func (w *Wrapper[T]) prepare() error {
	w.link.send(order[T]{Preparation: preparation{w.marks, reexec.CurrentSetting(), w.Command.Credential}})
	ours := greeting[T]()
	line, _ := w.link.reader.ReadSlice('\n')
	theirs := string(line)
	version := func(greeting string) string { return strings.TrimSpace(strings.TrimPrefix(greeting, greetingPrefix)) }
	var r report
	switch {
	case theirs != ours && strings.HasPrefix(theirs, greetingPrefix):
		return fmt.Errorf("%w: the keeper %s speaks protocol %s, and this program %s; use the fencepost of the release that this program was built with",
			errors.ErrUnsupported, cmp.Or(w.Command.Keeper, "that was started"), version(theirs), version(ours))
	case theirs != ours && w.Command.Keeper != "":
		return fmt.Errorf("%w: %s does not answer as a keeper of protocol %s; use the fencepost, or for etcd the fencepost-etcd, of the release that this program was built with",
			errors.ErrUnsupported, w.Command.Keeper, version(ours))
	case theirs != ours || w.link.decoder.Decode(&r) != nil || r.Result == nil:
		return fmt.Errorf("%w before it started the command; try again", ErrKilled)
	}
	return r.Result.err()
}

// Dismiss ends a keeper that has had no order, or has given its result.
func (w *Wrapper[T]) Dismiss() {
	if !w.ready { // It may be blocked for good, and cannot clean up.
		w.keeper.Signal(syscall.SIGKILL)
		defer w.marks.RemoveCgroup()
	}
	w.link.close()
	w.keeper.Wait()
	if !w.ready && w.marks.Isolated { // The init may be blocked too, before it has asked to die with the keeper.
		w.marks.Kill(nil, nil)
	}
}

// Signal has the keeper forward a signal. It blocks until Run is called, so call it from another
// goroutine. Once Run has returned, the error is [os.ErrProcessDone].
func (w *Wrapper[T]) Signal(number syscall.Signal) error {
	select {
	case w.sent <- signals.Signal{Number: number}:
		<-w.passedOn // From now on, neither Detach nor this program's end can lose it.
		return nil
	case <-w.finished:
		return os.ErrProcessDone
	}
}

// Cancel asks the keeper to stop the tree, and returns once the request is sent. Ending Run's context
// does the same, but in the background, so the request is lost if the caller detaches or exits at once.
func (w *Wrapper[T]) Cancel() { w.link.send(request{Cancel: true}) }

// Detach lets go of the keeper, which carries on exactly as if this process had died. Run then
// returns ErrDetached. One goroutine stays until the keeper exits, to reap it.
func (w *Wrapper[T]) Detach() { w.detach() }

// Run gives the order, and returns once the keeper has exited or, if it was killed, once the tree
// is gone. If ctx ends first the tree is stopped, and the error matches [context.Canceled]. It
// does not wait for the tree's servers: see Result.Draining.
func (w *Wrapper[T]) Run(ctx context.Context, task T) Result {
	defer close(w.finished)
	signals.AwaitCaught()
	// The wrapper watches the deadlines, and holds its end of the tether, until Run returns.
	watching, standDown := context.WithCancel(context.Background())
	defer standDown()

	r := w.converse(ctx, watching, task)
	if r.Draining {
		w.drained = make(chan struct{})
		go w.followDrain()
		return r
	} else if !r.KeeperDied {
		standDown()
	}
	exited := make(chan struct{})
	go func() {
		w.Dismiss()
		close(exited)
	}()
	// A keeper with a file open in a store that hangs cannot finish exiting, so a lease's keeper
	// gets only exitWait. Any other holds a fence until it has exited, and must be waited for.
	var tooLong <-chan time.Time
	if w.Command.NeedsKeeper {
		tooLong = time.After(exitWait)
	}
	select {
	case <-exited:
	case <-w.detached:
	case <-tooLong:
	}
	if r.KeeperDied {
		r.Unseen, r.Err = w.standInForKeeper(ctx)
	}
	return r
}

// converse gives the order, and talks with the keeper until that has a result or is gone.
func (w *Wrapper[T]) converse(ctx, watching context.Context, task T) (result Result) {
	c, env := w.Command, slices.Clone(w.environ)
	if c.ClearEnv {
		env = slices.DeleteFunc(env, func(v string) bool { return !strings.HasPrefix(v, proctree.VariablePrefix) })
	}
	w.link.send(order[T]{Task: task, Settings: settings{Timeout: c.Timeout, Grace: c.Grace, Linger: c.Linger, Drain: c.Drain, Program: childproc.Program{
		Path: c.Path, SearchPath: childproc.SearchPath(), Args: c.Args, Dir: c.Dir, Env: childproc.WithVariables(env, c.Env),
		Sandbox: c.Confinement.Sandbox, Writable: c.Confinement.Writable, OwnGroup: c.OwnSession,
	}}})

	var helpers sync.WaitGroup
	flush := make(chan struct{})
	talking, hangUp := context.WithCancel(context.Background())
	defer func() {
		close(flush)
		hangUp()
		helpers.Wait()
	}()
	helpers.Go(func() { w.relay(ctx, flush) })
	// Only a keeper that is about to start its command reports limits, so the marks are final by then.
	watch := sync.OnceFunc(func() {
		marks := w.marks
		helpers.Go(func() { w.backUpTimeout(talking, marks) })
		go func() {
			if w.deadline.watch(watching, marks, catchUp, nil) {
				_, _ = marks.Stop(0) // which also wakes the keeper, or ends it
			}
		}()
	})

	for result.Status = 1; ; {
		var r report
		switch gone := w.link.decoder.Decode(&r) != nil; {
		case gone && closed(w.detached):
			result.Err = ErrDetached
			return result
		case gone:
			result.KeeperDied = true
			return result
		case r.Warning != "":
			w.listener.Warn(r.Warning)
		case r.Waiting != "":
			w.listener.Waiting(r.Waiting)
		case r.Note != nil:
			result.Note, w.marks.Roster = r.Note.Text, r.Note.Roster
		case r.Limits != nil:
			w.deadline.update(func(l *limits) { *l = *r.Limits })
			watch()
		case r.Started != nil:
			if r.Started.Tether != 0 {
				context.AfterFunc(watching, childproc.ShareTether(w.keeper.Pid, r.Started.Tether, r.Started.Pid))
			}
			if c.Started != nil {
				c.Started(r.Started.Pid)
			}
		case r.Awake:
			w.keeperAwake.Store(true)
		case r.Flush:
			flush <- struct{}{}
		case r.Result != nil, r.Draining != nil:
			if d := r.Draining; d != nil {
				r.Result, result.Draining, result.Open = &d.Result, true, d.Open
			}
			result.Status, result.Err = r.Result.Status, r.Result.err()
			if result.Err == nil && w.deadline.killing.Load() { // the keeper woke too late to know why
				result.Err = ErrOverdue
			} else if w.stoppedTree.Load() {
				result.Err = timedOut(c.Timeout)
			}
			return result
		}
	}
}

// relay sends signals and the end of ctx down to the keeper, until flush is closed.
func (w *Wrapper[T]) relay(ctx context.Context, flush <-chan struct{}) {
	forward := func(sig signals.Signal) { w.link.send(request{Signal: &sig}) }
	for cancelled := ctx.Done(); ; {
		select {
		case sig, open := <-w.Command.Signals:
			w.receive(sig, open, forward)
		case sig := <-w.sent:
			w.receive(sig, true, forward)
			w.passedOn <- struct{}{}
		case <-cancelled:
			cancelled = nil
			w.Cancel()
			w.keeper.Resume()
		case _, open := <-flush:
			if !open {
				return
			}
			// Wait for signals under way. One can arrive on Signals, or end ctx through signal.NotifyContext.
			if w.Command.Signals != nil || cancelled != nil {
				signals.Await()
			}
			w.drainSignals(forward)
			if ctx.Err() != nil {
				w.Cancel()
			}
			w.link.send(request{Flushed: true})
		}
	}
}

// receive notes and forwards a signal from Command.Signals. open is false if that channel was closed.
func (w *Wrapper[T]) receive(received os.Signal, open bool, forward func(signals.Signal)) {
	if !open {
		w.Command.Signals = nil
		return
	}
	sig := signals.Received(received)
	sig.FromTerminal = sig.FromTerminal && !w.Command.OwnSession // no terminal reaches another session
	w.askedToEnd = w.askedToEnd || sig.AsksToEnd()
	w.signalled = w.signalled || sig.Fatal()
	forward(sig)
}

func (w *Wrapper[T]) drainSignals(forward func(signals.Signal)) {
	for {
		select {
		case sig, open := <-w.Command.Signals:
			w.receive(sig, open, forward)
		default:
			return
		}
	}
}

// AskedToEnd reports whether a signal has asked the command to end, even one that came too late for
// the keeper to hear of it. Call it only after Run.
func (w *Wrapper[T]) AskedToEnd() bool {
	w.drainSignals(func(signals.Signal) {})
	return w.askedToEnd
}

// Signalled reports whether a signal was passed on that kills a command which does not handle it.
// Call it only after Run.
func (w *Wrapper[T]) Signalled() bool { return w.signalled }
