// Package leaserun runs a command under a lease, on record so that the next holder can stop it.
package leaserun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/renewloop"
)

const duty keeper.Duty[task] = "lease"

func init() {
	duty.Serve(func(k *keeper.Keeper, o task) (int, error) { return keepLease(k, o, nil) })
}

// A Claim is the lease that a command is to run under.
type Claim struct {
	// Store is a directory, or a URL if Remote is set.
	Store   string
	Remote  *Remote
	Request service.Request
	Wait    time.Duration
	// Strict gives the lease back if an earlier holder's command cannot be stopped.
	Strict bool
}

// A claimant is a Claim in the keeper, with its store open.
type claimant struct {
	Claim
	store    *service.Store
	takeover service.Takeover
	// hung says that a call to the store has not returned, so no other is waited for.
	hung bool
}

func (c *claimant) acquire(ctx context.Context, req service.Request, wait time.Duration) (service.Lease, error) {
	granted, err := c.store.Claim(ctx, req, wait, c.takeover)
	c.hung = errors.Is(err, service.ErrHung)
	return granted, err
}

// A task is a Claim on its way to the keeper.
type task struct {
	Store                     keeper.Text
	Resources                 [][2]keeper.Text // kind and target
	Owner, Why, Holder        keeper.Text
	TTL, Wait                 time.Duration
	Strict, Shared, Reentrant bool
	Slots, HolderPID          int
	Ports                     PortRange
}

// Run runs the command under a tied lease, which the keeper renews and releases.
// Its results are those of [keeper.Wrapper.Run].
func Run(command keeper.Command, claim Claim, ports PortRange, listener keeper.Listener) (status int, err error) {
	marks, kind := command.NewMarks(), duty
	if claim.Remote != nil {
		kind = claim.Remote.duty
	} else {
		trees.TieToContainer(claim.Store, marks)
	}
	w, err := kind.Start(command, marks, listener)
	if err != nil {
		return 1, err
	}
	req := claim.Request
	t := task{
		Store: keeper.Text(claim.Store), Owner: keeper.Text(req.Owner), Why: keeper.Text(req.Why), TTL: req.TTL, Wait: claim.Wait, Strict: claim.Strict, Ports: ports,
		Holder: keeper.Text(req.Holder), Shared: req.Shared, Reentrant: req.Reentrant, Slots: req.Slots, HolderPID: req.HolderPID,
	}
	for _, r := range req.Resources {
		t.Resources = append(t.Resources, [2]keeper.Text{keeper.Text(r.Kind), keeper.Text(r.Target)})
	}
	status, err = w.Run(context.Background(), t)
	if !errors.Is(err, keeper.ErrKilled) {
		return status, err
	}
	if claim.Remote != nil {
		return 1, claim.Remote.afterKeeper(w, marks, claim.Store, listener)
	}
	if w.Note == "" {
		return 1, fmt.Errorf("%w before it started the command; try again", err)
	}
	left, err := trees.WithRoster(marks, w.Note).Stop(command.Grace)
	caveat := ""
	if errors.Is(err, childproc.ErrNoneFound) {
		caveat, err = " ("+err.Error()+")", nil
	}
	if (err != nil || len(left) > 0) && !childproc.EndsWithKeeper {
		return 1, keeper.Failure(keeper.ErrLost, fmt.Sprintf("%v and its lease has ended, but the command may still run; stop it yourself, then run `fencepost break %s --why TEXT`", keeper.ErrKilled, filepath.Base(w.Note)))
	}
	removeTempDir(marks, listener)
	_ = trees.Remove(w.Note)
	if command.Isolate {
		return 1, cmp.Or(w.TimedOut(), errNamespaceEnded)
	}
	return 1, cmp.Or(w.TimedOut(), keeper.Failure(keeper.ErrLost, fmt.Sprintf("%v and its lease has ended, so the command was stopped%s; check what it wrote", keeper.ErrKilled, caveat)))
}

// keepLease runs the command under a lease that also ends with this process.
func keepLease(k *keeper.Keeper, o task, remote *Remote) (status int, err error) {
	req := service.Request{
		Owner: string(o.Owner), Why: string(o.Why), TTL: o.TTL, Tied: true,
		Holder: string(o.Holder), Shared: o.Shared, Reentrant: o.Reentrant, Slots: o.Slots, HolderPID: o.HolderPID,
	}
	for _, r := range o.Resources {
		req.Resources = append(req.Resources, service.Resource{Kind: resource.Kind(r[0]), Target: string(r[1])})
	}
	c := &claimant{
		Claim:    Claim{Store: string(o.Store), Remote: remote, Request: req, Wait: o.Wait},
		takeover: service.Takeover{Grace: k.Grace, Lenient: !o.Strict, Listener: k},
	}
	if remote == nil {
		c.store = service.Local(c.Store)
	} else if c.store, err = remote.open(c.Store); err != nil {
		return 1, err
	}
	defer func() {
		if !c.hung {
			_ = c.store.Close()
		}
	}()

	var g grant
	if o.Ports == (PortRange{}) {
		g.Lease, err = c.acquire(k.Starting, req, c.Wait)
	} else {
		g, err = c.acquirePort(k.Starting, o.Ports)
	}
	if errors.Is(err, service.ErrHeld) {
		return 1, keeper.Failure(keeper.ErrRefused, service.Advise(err))
	} else if err != nil {
		return 1, err
	}
	return c.runLeased(k, g.Token, g.variables())
}

// variables tell the command what it was granted.
func (g grant) variables() []string {
	env := []string{"FENCEPOST_TOKEN=" + strconv.FormatInt(int64(g.Token), 10)}
	if g.port != 0 {
		env = append(env, "PORT="+strconv.Itoa(g.port))
	}
	if g.Slots > 0 {
		env = append(env, "FENCEPOST_SLOT="+strconv.Itoa(g.Slot))
	}
	if g.Holder != "" {
		env = append(env, service.HolderVariable+"="+g.Holder)
	}
	return env
}

// runLeased keeps the lease renewed around the command, and then releases it. From
// here on, no call to the store is waited for beyond the lease's end.
func (c *claimant) runLeased(k *keeper.Keeper, token service.Token, env []string) (status int, err error) {
	own, err := c.store.Find(context.Background(), token)
	if err != nil {
		return 1, notStarted(err)
	}
	var tree atomic.Pointer[childproc.Tree]
	suspended := func() bool { return tree.Load() != nil && tree.Load().Suspended() }
	holder := renewloop.Holder{Paused: suspended, Lost: func(err error) { k.Lose(asLoss(err)) }, Grace: k.Grace, MustStopBy: endBefore(k, own.TTL)}
	if c.Remote != nil {
		holder.MustStopBy = k.KillAt
	}
	loop := c.store.KeepRenewed(own, holder)
	defer func() {
		if c.Remote != nil && k.Unstoppable {
			c.hung = true // no successor elsewhere could stop what is left, so the lease is not given up early
			return
		}
		_ = loop.Bounded(func() error { return c.store.Release(context.Background(), token) })
		c.hung = loop.Hung()
	}()

	// The keeper records the tree, then checks the token, then starts the command. A
	// successor is granted the lease, then reads the records. So either the check
	// fails, or the successor finds this tree and stops it, keeper and all.
	recorded, marks := make(chan trees.File, 1), k.Marks
	unrecord := func() error { return nil }
	if err = loop.Bounded(func() error { return c.record(own, marks, recorded) }); err == nil {
		file := <-recorded
		k.Marks, unrecord = trees.WithRoster(k.Marks, file.Path()), file.Remove
		k.Note(file.Path())
	}
	// A successor may also have removed the unfinished record, and so failed the write.
	if stale := loop.Confirm(); stale != nil {
		err = notStarted(stale)
	}
	if err == nil {
		err = c.allowClaimed(k, own.Scope)
	}
	status = 1
	if err == nil {
		status, err = k.Start(env, nil)
	}
	if err != nil {
		_ = loop.Stop()
		_ = loop.Bounded(unrecord)
		return status, err
	}
	tree.Store(k.Tree)
	seeToEnd(k, loop)
	k.Spare()

	// What could not be stopped stays on record, for the next holder to hear of.
	if !k.Unstoppable {
		if err := loop.Bounded(unrecord); err != nil && k.Stopped == nil {
			k.Warn(fmt.Sprintf("%v; the next holder will stop what the command left running", err))
		}
	}
	return k.Tree.Exit().Status, k.Stopped
}

// record puts the tree on record in the first of the store's directories that takes it, and
// sends the file. It goes on by itself if the caller gives up on a store that hangs.
func (c *claimant) record(own service.Lease, marks childproc.Marks, recorded chan<- trees.File) error {
	dirs, err := c.store.TreeDirs(context.Background())
	for _, dir := range dirs {
		file := trees.File{Store: dir, Token: own.Token}
		if err = file.Write(own.Scope, marks); err == nil {
			recorded <- file
			return nil
		}
	}
	if c.Remote == nil {
		return err
	}
	return fmt.Errorf("%w; set XDG_STATE_HOME to a directory that this user can write to", cmp.Or(err, errors.New("there is nowhere to record the command's processes")))
}

func notStarted(cause error) error {
	if errors.Is(cause, service.ErrStale) {
		return keeper.Failure(keeper.ErrRefused, "the lease ended before the command started, so nothing was started; try again with a longer --ttl")
	}
	return fmt.Errorf("nothing was started, because the lease cannot be confirmed: %w", cause)
}

func asLoss(cause error) error {
	return keeper.Failure(keeper.ErrLost, fmt.Sprintf("the lease was lost while the command ran: %v; check what it wrote", cause))
}
