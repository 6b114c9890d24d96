package keeper

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// The code in this file runs in a wrapper whose Run has returned while its keeper waits for servers.

// leastDrainWait lets an idle server that is far away hang up, even with no grace.
const leastDrainWait = 500 * time.Millisecond

// followDrain goes on reading, or the keeper would block once the pipe is full. It then reaps the keeper.
func (w *Wrapper[T]) followDrain() {
	defer close(w.drained)
	for r := (report{}); w.link.decoder.Decode(&r) == nil && r.Result == nil; r = (report{}) {
		if r.Warning != "" {
			w.listener.Warn(r.Warning)
		}
	}
	w.keeper.Wait()
}

// Leave lets go of the keeper, which carries on. One goroutine stays until it exits.
func (w *Wrapper[T]) Leave() { w.link.close() }

// LeaveAfterGrace follows a Run whose result was r. If the keeper waits for servers, this waits with
// it for the grace, or until a signal comes. protection names what the keeper holds.
func (w *Wrapper[T]) LeaveAfterGrace(r Result, protection string) {
	if !r.Draining {
		return
	}
	defer w.Leave()
	waiting, cancel := context.WithTimeout(context.Background(), max(w.Command.Grace, leastDrainWait))
	defer cancel()
	go func() {
		<-w.drained
		cancel()
	}()
	if signals.AwaitFatal(waiting, w.Command.Signals); !closed(w.drained) {
		w.listener.Warn(fmt.Sprintf("%s; %s stays held until then", drain.StillAtWork(r.Open), protection))
	}
}
