package keeper

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
)

// exitWait is how long Run waits for a keeper that has reported its result to exit.
const exitWait = time.Second

// A Wrapper is the handle on a keeper that waits for its order. It takes one.
type Wrapper[T any] struct {
	// Command may be changed until Run, but for its Args and Files.
	Command Command
	// Note is what the keeper wanted known in case it is killed.
	Note string
	// Unseen says that RunToEnd has returned without having seen the tree end.
	Unseen bool

	marks      childproc.Marks
	listener   Listener
	keeper     *childproc.Keeper
	deadline   <-chan time.Time
	askedToEnd bool
	up         *json.Decoder
	timesOut   time.Duration // see report
	signalled  bool
	kill       alarm
	standDown  context.CancelFunc
	untether   func()
	// watchTimeout is set while the wrapper talks with a keeper that has an order.
	watchTimeout func()
	// These belong to backUpTimeout.
	keeperAwake, stoppedTree atomic.Bool
}

// Start starts a keeper, which starts nothing until it gets an order. The marks must come
// from command.NewMarks. If the command cannot be isolated as asked, the error matches
// [errors.ErrUnsupported].
func (d Duty[T]) Start(command Command, marks childproc.Marks, listener Listener) (*Wrapper[T], error) {
	k, err := childproc.StartKeeper(string(d), command.Args, command.Files, marks)
	if err != nil {
		return nil, err
	}
	w := &Wrapper[T]{Command: command, marks: marks, listener: listener, keeper: k, up: json.NewDecoder(k.In)}
	// A keeper that cannot be written to is dead, as the next read shows.
	_ = json.NewEncoder(k.Out).Encode(marks)
	if marks.Isolated {
		if _, err := w.hearKeeper(nil); err != nil {
			w.Dismiss()
			return nil, err
		}
	}
	return w, nil
}

// Dismiss ends a keeper that has had no order.
func (w *Wrapper[T]) Dismiss() { w.keeper.Wait() }

// Run gives the order, and returns the keeper's result. If ctx ends first, the keeper
// stops the tree, and the error matches context.Canceled. Unless the error is of a
// kind that this package names, status is the one to exit with.
func (w *Wrapper[T]) Run(ctx context.Context, task T) (status int, err error) {
	status, err = w.converse(ctx, task)
	// A keeper with a file open in a store that hangs cannot finish exiting.
	exited := make(chan struct{})
	go func() {
		w.keeper.Wait()
		close(exited)
	}()
	select {
	case <-exited:
	case <-time.After(exitWait):
	}
	return status, err
}

// converse gives the order, and talks with the keeper until that has a result or dies.
func (w *Wrapper[T]) converse(ctx context.Context, task T) (status int, err error) {
	c := w.Command
	if c.Timeout > 0 {
		w.deadline = time.After(c.Timeout)
	}
	down := json.NewEncoder(w.keeper.Out)
	_ = down.Encode(order[T]{Task: task, settings: settings{
		Timeout: c.Timeout, Grace: c.Grace, LingerFor: c.Linger,
		Path: Text(c.Path), Dir: Text(c.Dir), Env: Convert[Text](c.Env), ClearEnv: c.ClearEnv,
		Sandbox: c.Sandbox, Writable: Convert[Text](c.Writable),
	}})

	var helpers sync.WaitGroup
	flush := make(chan struct{})
	talking, hangUp := context.WithCancel(context.Background())
	helpers.Go(func() { w.relay(ctx, down, flush) })
	w.watchTimeout = func() { helpers.Go(func() { w.backUpTimeout(talking) }) }
	status, err = w.hearKeeper(flush)
	close(flush)
	hangUp()
	helpers.Wait()
	return status, err
}

// hearKeeper acts on the keeper's reports, and returns its result.
func (w *Wrapper[T]) hearKeeper(flush chan<- struct{}) (status int, err error) {
	for {
		var r report
		switch {
		case w.up.Decode(&r) != nil:
			return 1, ErrKilled
		case r.Warning != "":
			w.listener.Warn(string(r.Warning))
		case r.Waiting != "":
			w.listener.Waiting(string(r.Waiting))
		case r.Note != "":
			w.Note = string(r.Note)
		case r.Started != 0:
			if r.Tether != 0 {
				w.untether = w.keeper.ShareTether(r.Tether, r.Started)
			}
			if w.Command.Started != nil {
				w.Command.Started(r.Started)
			}
		case r.TimesOut != 0:
			w.timesOut = r.TimesOut
			w.watchTimeout()
		case r.Awake:
			w.keeperAwake.Store(true)
		case r.KillAt != 0:
			w.backUp(r.KillAt)
		case r.Flush:
			flush <- struct{}{}
		case r.Result != nil:
			w.StandDown()
			if w.kill.rang.Load() && r.Result.Error == "" { // the keeper woke too late to know why
				return r.Result.Status, ErrOverdue
			} else if w.stoppedTree.Load() {
				return r.Result.Status, timedOut(w.Command.Timeout)
			}
			return r.Result.Status, r.Result.err()
		}
	}
}

// relay sends signals and the end of ctx down to the keeper, until flush is closed.
func (w *Wrapper[T]) relay(ctx context.Context, down *json.Encoder, flush <-chan struct{}) {
	forward := func(sig childproc.Signal) { _ = down.Encode(request{Signal: &sig}) }
	for cancelled := ctx.Done(); ; {
		select {
		case sig, open := <-w.Command.Signals:
			w.receive(sig, open, forward)
		case <-cancelled:
			cancelled = nil
			_ = down.Encode(request{Cancel: true})
			w.keeper.Resume()
		case _, open := <-flush:
			if !open {
				return
			}
			// A program can learn of a signal through either, as with signal.NotifyContext.
			if w.Command.Signals != nil || cancelled != nil {
				childproc.AwaitSignals()
			}
			w.drainSignals(forward)
			if ctx.Err() != nil {
				_ = down.Encode(request{Cancel: true})
			}
			_ = down.Encode(request{Flushed: true})
		}
	}
}

// receive takes the result of a receive from Command.Signals.
func (w *Wrapper[T]) receive(received os.Signal, open bool, forward func(childproc.Signal)) {
	if !open {
		w.Command.Signals = nil
		return
	}
	sig := childproc.Received(received)
	w.askedToEnd = w.askedToEnd || sig.AsksToEnd()
	w.signalled = w.signalled || sig.Fatal()
	forward(sig)
}

func (w *Wrapper[T]) drainSignals(forward func(childproc.Signal)) {
	for {
		select {
		case sig, open := <-w.Command.Signals:
			w.receive(sig, open, forward)
		default:
			return
		}
	}
}

// AskedToEnd is for after Run. It reports whether a signal has asked the command to
// end, even one that came too late for the keeper to hear of it.
func (w *Wrapper[T]) AskedToEnd() bool {
	w.drainSignals(func(childproc.Signal) {})
	return w.askedToEnd
}

// Signalled is for after Run. It reports whether a signal was passed on that ends a
// command which does not handle it.
func (w *Wrapper[T]) Signalled() bool { return w.signalled }

// RunToEnd is Run, but returns only once the keeper has exited. If the keeper is killed,
// it stands in for it, as far as the marks allow, until the tree is gone.
func (w *Wrapper[T]) RunToEnd(ctx context.Context, task T) (status int, err error) {
	status, err = w.converse(ctx, task)
	w.keeper.Wait()
	defer w.StandDown()
	if errors.Is(err, ErrKilled) {
		return 1, w.outliveTree(ctx)
	}
	return status, err
}

func (w *Wrapper[T]) outliveTree(ctx context.Context) error {
	outcome := fmt.Errorf("%w, so the command's exit status is unknown; check what it wrote", ErrKilled)
	outcome = cmp.Or(w.TimedOut(), outcome)
	cancelled := ctx.Done()
	for pause, first := time.Millisecond, true; ; pause, first = min(2*pause, 100*time.Millisecond), false {
		alive, err := w.marks.Survivors()
		blind := err != nil && !errors.Is(err, childproc.ErrNoneFound)
		// Where another host counts on us to end the tree, a scan that failed is tried again.
		mustGoOn := blind && w.kill.isPending()
		if blind && !mustGoOn {
			w.Unseen = true
			w.listener.Warn(fmt.Sprintf("the command may still run: %v", err))
		}
		if len(alive) == 0 && !mustGoOn {
			return outcome
		}
		if first && len(alive) > 0 && !w.marks.Isolated { // an isolated tree is about to end
			w.listener.Warn(fmt.Sprintf("%v; waiting for %s", ErrKilled, childproc.Describe(alive)))
		}
		select {
		case <-time.After(pause):
		case sig, open := <-w.Command.Signals:
			w.receive(sig, open, w.marks.Signal)
		case <-cancelled:
			cancelled, outcome = nil, context.Canceled
			_, _ = w.marks.Stop(w.Command.Grace)
		case <-w.deadline:
			outcome = timedOut(w.Command.Timeout)
			_, _ = w.marks.Stop(w.Command.Grace)
		}
	}
}
