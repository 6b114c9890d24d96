package leaserun

import (
	"context"
	"errors"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/renewloop"
)

// seeToEnd looks after a command that has started, and stops the loop once the lease
// has done its work.
func seeToEnd(k *keeper.Keeper, loop *renewloop.Loop) {
	k.Attend(k.Tree.Exited())
	// A shell that dies of a signal leaves its foreground work behind, which is no daemon.
	// So does one that traps TERM and exits.
	cutShort := k.Tree.Exit().Signaled || k.Stopped == nil && !k.Tree.IsEmpty() && k.GotTerm()
	if k.LingerFor == keeper.ByKind {
		k.AwaitWork(cutShort)
	} else {
		linger(k)
	}
	if cutShort && k.Stopped == nil {
		if daemons := k.Tree.Remains().Detached; len(daemons) > 0 {
			k.Warn("the command was cut short, so what it had started is stopped too: " + childproc.Describe(daemons))
		}
		k.StopTree(nil)
	}
	endNamespace(k)
	// A command that ended well may still have run its last moments unprotected.
	overdue := k.Overdue()
	lost := lostMeanwhile(k, loop)
	switch {
	case errors.Is(k.Stopped, keeper.ErrLost):
	case lost != nil:
		k.StopTree(asLoss(lost))
	case overdue:
		k.StopTree(keeper.ErrOverdue)
	case k.Stopped != nil:
	case childproc.UnderNotice():
		k.StopTree(keeper.Failure(keeper.ErrLost, "another fencepost process stopped the command; check what it wrote"))
	default:
		k.Tree.Leave()
	}
}

// lostMeanwhile stops the loop, and returns why the lease may have ended before its command did.
func lostMeanwhile(k *keeper.Keeper, loop *renewloop.Loop) error {
	if !k.HasKillTime() {
		if lost := loop.Stop(); lost != nil {
			return lost
		}
		return loop.Confirm()
	}
	// In a remote store nobody is granted the lease before the time of KillAt. So a store
	// that is silent changes nothing, and only its word that the lease was broken counts.
	if !k.Unstoppable {
		k.Spare()
	}
	_ = loop.Stop()
	if err := loop.Confirm(); errors.Is(err, service.ErrStale) {
		return err
	}
	return nil
}

// linger keeps the lease for what the command left behind. A signal that ends the wait
// is passed on to those processes, which then have the grace to finish their traps.
func linger(k *keeper.Keeper) {
	k.Linger()
	if k.LingerFor <= 0 || k.Tree.IsEmpty() || k.Stopped != nil || k.Tree.Exit().Signaled || k.EndedUnasked() {
		return
	}
	grace, cancel := context.WithTimeout(context.Background(), k.Grace)
	defer cancel()
	go func() {
		<-k.Tree.Empty()
		cancel()
	}()
	k.Attend(grace.Done())
}
