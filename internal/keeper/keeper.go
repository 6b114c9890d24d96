package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
)

// Invoked reports whether args is the command line of a keeper, for Main to run.
func Invoked(args []string) bool { return childproc.IsKeeper(args) }

// A keeper is the state of the keeper process.
type keeper struct {
	order
	command []string
	up      *json.Encoder
	signals chan childproc.Signal
	// starting ends with a signal or with the wrapper. Either is a reason not to
	// start the command, and neither is a reason to drop it once it runs.
	starting context.Context

	tree     *childproc.Tree
	deadline <-chan time.Time
	lost     chan error
	stopped  error // why the keeper stopped the tree, if it did
	// toldToEnd says that the keeper has forwarded a signal that asks for that.
	toldToEnd bool
	// unstoppable says that the last try to stop the tree left some of it.
	unstoppable bool
}

// Main is the keeper process, and returns its exit status.
func Main(args []string) int {
	link, command, err := childproc.JoinWrapper(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "fencepost:", err)
		return 1
	}
	caught := childproc.Catch()
	k := &keeper{command: command, up: json.NewEncoder(link.Out), signals: make(chan childproc.Signal, 64), lost: make(chan error, 1)}
	down := json.NewDecoder(link.In)
	if down.Decode(&k.order) != nil {
		return 1
	}
	var interrupt context.CancelFunc
	k.starting, interrupt = context.WithCancel(context.Background())
	defer interrupt()
	go k.relay(down, caught, interrupt)

	status, err := k.keep()
	r := result{Status: status, Kind: slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	if err != nil {
		r.Error = text(err.Error())
	}
	k.tell(report{Result: &r})
	return 0
}

func (k *keeper) keep() (status int, err error) {
	if err = k.Marks.Wear(); err != nil {
		return 1, err
	}
	if k.Fence != nil {
		status, err = k.keepHold()
	} else {
		status, err = k.keepLease()
	}
	if k.tree == nil && k.starting.Err() != nil && len(k.signals) > 0 {
		return 128 + int((<-k.signals).Number), nil
	}
	return status, err
}

// relay passes on the wrapper's signals while it lives, and the keeper's own
// after that. One that is sent to both, as by pkill, so arrives once.
func (k *keeper) relay(down *json.Decoder, caught <-chan os.Signal, interrupt func()) {
	for sig := (childproc.Signal{}); down.Decode(&sig) == nil; interrupt() {
		k.signals <- sig
	}
	interrupt()
	for len(caught) > 0 {
		<-caught
	}
	for sig := range caught {
		k.signals <- childproc.Received(sig)
	}
}

// tell may find the wrapper gone, which changes nothing for the keeper.
func (k *keeper) tell(r report) { _ = k.up.Encode(r) }

func (k *keeper) Warn(message string)     { k.tell(report{Warning: text(message)}) }
func (k *keeper) Waiting(obstacle string) { k.tell(report{Waiting: text(obstacle)}) }

// start starts the command. If that fails, status is what the wrapper exits with.
func (k *keeper) start(env []string, share *os.File) (status int, err error) {
	if err := k.starting.Err(); err != nil {
		return 1, err
	}
	k.tree, err = childproc.Start(childproc.Command{
		Args: k.command, Env: append(convert[string](k.Env), env...), Dir: string(k.Dir),
		Marks: k.Marks, Share: share,
	})
	if unfit, ok := errors.AsType[*childproc.StartError](err); ok {
		return unfit.Status, err
	} else if err != nil {
		return 1, err
	}
	if k.Timeout > 0 {
		k.deadline = time.After(k.Timeout)
	}
	return 0, nil
}

// attend looks after the tree until done is closed.
func (k *keeper) attend(done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case sig := <-k.signals:
			k.toldToEnd = k.toldToEnd || sig.AsksToEnd() && !sig.FromTerminal
			k.tree.Forward(sig)
		case <-k.deadline:
			k.stopTree(timedOut(k.Timeout))
		case err := <-k.lost:
			k.stopTree(err)
		}
	}
}

func timedOut(after time.Duration) error {
	return failure{ErrTimedOut, fmt.Sprintf("the command was stopped after %v; raise --timeout if it needs longer", after)}
}

func (k *keeper) stopTree(why error) {
	if why != nil && !errors.Is(k.stopped, ErrLost) {
		k.stopped = why
	}
	err := k.tree.Stop(k.Grace)
	if k.unstoppable = err != nil; k.unstoppable {
		k.Warn(err.Error() + "; end what is left yourself")
	}
}
