package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/lease"
)

type leaseOrder struct {
	Store        text
	Locks, Files []text
	Owner, Why   text
	TTL, Wait    time.Duration
	Strict       bool
	Ports        PortRange
}

// Run runs the command under a tied lease, which the keeper renews and releases.
// Unless the error is of a kind that this package names, status is the one to
// exit with.
func Run(command Command, claim Claim, ports PortRange, env []string, listener Listener) (status int, err error) {
	w, err := Start(command, childproc.NewMarks(), listener)
	if err != nil {
		return 1, err
	}
	status, err = w.run(order{Env: convert[text](env), Lease: &leaseOrder{
		Store: text(claim.Store), Locks: convert[text](claim.Locks), Files: convert[text](claim.Files),
		Owner: text(claim.Owner), Why: text(claim.Why), TTL: claim.TTL, Wait: claim.Wait, Strict: claim.Strict, Ports: ports,
	}})
	if !errors.Is(err, errKeeperDied) {
		return status, err
	}
	if w.record == "" {
		return 1, fmt.Errorf("%w before it started the command; try again", err)
	}
	left, err := w.marks.Stop(command.Grace)
	if (err != nil || len(left) > 0) && !childproc.EndsWithKeeper {
		return 1, failure{ErrLost, fmt.Sprintf("%v and its lease has ended, but the command may still run; stop it yourself, then delete %s", errKeeperDied, w.record)}
	}
	_ = os.Remove(w.record)
	return 1, failure{ErrLost, fmt.Sprintf("%v and its lease has ended, so the command was stopped; check what it wrote", errKeeperDied)}
}

// keepLease runs the command under a lease that also ends with this process.
func (k *keeper) keepLease() (status int, err error) {
	o := k.Lease
	c, err := newClaimant(Claim{
		Store: string(o.Store), Locks: convert[string](o.Locks), Files: convert[string](o.Files),
		Owner: string(o.Owner), Why: string(o.Why), TTL: o.TTL, Wait: o.Wait, Grace: k.Grace, Strict: o.Strict,
	}, k)
	if err != nil {
		return 1, err
	}
	defer func() { _ = c.store.Close() }()
	c.tied = true

	var g grant
	if o.Ports == (PortRange{}) {
		g, err = c.acquire(k.starting, c.Claim)
	} else {
		g, err = c.acquirePort(k.starting, o.Ports)
	}
	if held, ok := errors.AsType[*lease.HeldError](err); ok {
		return 1, failure{ErrRefused, Refusal(held)}
	} else if err != nil {
		return 1, err
	}
	defer func() { _ = c.store.Release(context.Background(), g.Token) }()
	env := []string{"FENCEPOST_TOKEN=" + strconv.FormatInt(int64(g.Token), 10)}
	if g.port != 0 {
		env = append(env, "PORT="+strconv.Itoa(g.port))
	}
	return k.runLeased(c, g, env)
}

// runLeased records the tree, then checks the token, then starts the command. A
// successor is granted the lease, then reads the records. So either the check
// fails, or the successor finds this tree and stops it, keeper and all.
func (k *keeper) runLeased(c *claimant, g grant, env []string) (status int, err error) {
	record, err := recordTree(c.Store, g, k.Marks)
	if err != nil {
		return 1, err
	}
	k.tell(report{Record: text(record)})
	var tree atomic.Pointer[childproc.Tree]
	t := c.tend(g.Token, k.lost, func() bool { return tree.Load() != nil && tree.Load().Suspended() })

	if err = t.confirm(); errors.Is(err, ErrLost) {
		status, err = 1, failure{ErrRefused, "the lease ended before the command started, so nothing was started; try again with a longer --ttl"}
	} else if err != nil {
		status = 1
	} else {
		status, err = k.start(env, nil)
	}
	if err != nil {
		t.stop()
		_ = os.Remove(record)
		return status, err
	}
	tree.Store(k.tree)
	k.attend(k.tree.Exited())

	// A shell that dies of a signal leaves its foreground work behind, which is no daemon.
	if k.tree.Exit().Signaled && k.stopped == nil {
		k.stopTree(nil)
	}
	// A command that ended well may still have run its last moments unprotected.
	t.stop()
	if err := t.confirm(); err != nil && !errors.Is(k.stopped, ErrLost) {
		k.stopTree(t.asLoss(err))
	}
	if k.stopped == nil {
		k.tree.Leave()
	}
	// What could not be stopped stays on record, for the next holder to hear of.
	if !k.unstoppable {
		if err := os.Remove(record); err != nil && !errors.Is(err, os.ErrNotExist) {
			k.Warn(fmt.Sprintf("%v; the next holder will stop what the command left running", err))
		}
	}
	return k.tree.Exit().Status, k.stopped
}
