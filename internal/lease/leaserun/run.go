// Package leaserun is `fencepost run`. In a keeper process, it takes a lease, records the command's
// process tree so that the next holder can stop it, and keeps the lease renewed while the command
// runs.
package leaserun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/renewloop"
	"github.com/fencepost/fencepost/internal/sys/buildinfo"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

const localRole keeper.Role[Claim] = "lease"

func init() {
	localRole.Serve(func(k *keeper.Keeper, c Claim) (int, error) { return keepLease(k, c, local.Open(c.Store)) })
}

// A Claim is the lease that a command is to run under. The wrapper sends it to the keeper.
type Claim struct {
	// Store is a directory, or the URL of a remote store.
	Store   string
	Request service.Request
	Wait    time.Duration
	// Strict gives the lease back if an earlier holder's command cannot be stopped.
	Strict bool
	// Ports, if set, adds the first free one of these to the lease.
	Ports PortRange
	// Build is the wrapper's [buildinfo.ID], which Run sets if the keeper may be another program.
	Build string
}

// A claimant is a Claim in the keeper, with its store open.
type claimant struct {
	Claim
	store    *service.Store
	takeover service.Takeover
	// hung says that a call to the store has not returned, so the store must not be used again.
	hung bool
}

func (c *claimant) acquire(ctx context.Context, req service.Request, wait time.Duration) (service.Lease, error) {
	granted, err := c.store.Claim(ctx, req, wait, c.takeover)
	c.hung = errors.Is(err, service.ErrHung)
	return granted, err
}

// Run runs the command under a tied lease, which the keeper renews and releases. For a remote
// store, the keeper's program must call [ServeRemote]. The results are those of a [keeper.Result].
func Run(command keeper.Command, claim Claim, listener keeper.Listener) (status int, err error) {
	command.NeedsKeeper = true
	marks, role := command.NewMarks(), localRole
	if claim.isRemote() {
		role, claim.Build = remoteRole, buildinfo.ID()
	} else {
		trees.TieToContainer(claim.Store, marks)
	}
	w, err := role.Start(context.Background(), command, marks, listener)
	if err != nil {
		return 1, err
	}
	result := w.Run(context.Background(), claim)
	if result.KeeperDied {
		return 1, claim.afterKeeper(result, marks, command.Keeper, listener)
	}
	w.LeaveAfterGrace(result, "the lease")
	return result.Status, result.Err
}

// afterKeeper tidies up after a keeper that was killed, whose tree the wrapper has tried to stop.
// It returns what to tell the user. The keeper's note is the path of the tree's record.
func (c Claim) afterKeeper(result keeper.Result, marks proctree.Marks, program string, listener keeper.Listener) error {
	token, err := strconv.ParseInt(filepath.Base(result.Note), 10, 64)
	lost := func(what string) error { return keeper.Failure(keeper.ErrLost, keeper.ErrKilled.Error()+what) }
	switch {
	case err != nil:
		return fmt.Errorf("%w before it started the command; try again", keeper.ErrKilled)
	case result.Unseen && c.isRemote():
		return lost(" and its lease is running out, but the command may still run; stop it yourself")
	case result.Unseen:
		return lost(fmt.Sprintf(" and its lease has ended, but the command may still run; stop it yourself, then run `fencepost break %d --why TEXT`", token))
	}
	if err := marks.RemoveTempDir(); err != nil {
		listener.Warn(err.Error())
	}
	_ = trees.Remove(result.Note)
	caveat := ""
	if !proctree.FollowsDescendants && !proctree.EndsWithKeeper {
		caveat = " (" + proctree.ErrNoneFound.Error() + ")"
	}
	if c.isRemote() {
		eviction{c.Store, service.Token(token)}.run(program, listener)
	}
	switch {
	case errors.Is(result.Err, keeper.ErrTimedOut), errors.Is(result.Err, keeper.ErrLost) && c.isRemote():
		return result.Err
	case c.isRemote():
		return lost(", so the command was stopped" + caveat + "; check what it wrote")
	case marks.Isolated: // The wrapper cannot tell whether the keeper's own deadline killed it.
		return keeper.Failure(keeper.ErrLost, "the command was killed, because its lease was not renewed in time, as after Ctrl-Z, or its keeper was killed; check what it wrote")
	}
	return lost(" and its lease has ended, so the command was stopped" + caveat + "; check what it wrote")
}

// keepLease runs the command under a lease that also ends with this process.
func keepLease(k *keeper.Keeper, claim Claim, store *service.Store) (status int, err error) {
	claim.Request.Tied = true
	c := &claimant{Claim: claim, store: store, takeover: service.Takeover{Grace: k.Grace(), Lenient: !claim.Strict, Listener: k}}
	defer func() {
		if !c.hung {
			_ = c.store.Close()
		}
	}()

	var g grant
	if c.Ports == (PortRange{}) {
		g.Lease, err = c.acquire(k.Starting, c.Request, c.Wait)
	} else {
		g, err = c.acquirePort(k.Starting, c.Ports)
	}
	if errors.Is(err, service.ErrHeld) {
		return 1, keeper.Failure(keeper.ErrRefused, service.Advise(err))
	} else if err != nil {
		return 1, err
	}
	return c.runLeased(k, g.Lease, g.variables())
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

// runLeased keeps the lease renewed while the command runs, and then releases it. If the store
// hangs, it waits no longer than the lease lasts.
func (c *claimant) runLeased(k *keeper.Keeper, own service.Lease, env []string) (status int, err error) {
	token := own.Token
	own.Left -= time.Since(own.Seen) // That is good enough until the store is asked, before the start.
	holder := renewloop.Holder{Paused: k.Suspended, Lost: func(err error) { k.Lose(asLoss(err)) }, Grace: k.Grace()}
	if c.isRemote() {
		holder.MustStopBy = k.KillAt
	} else if k.Marks.Isolated {
		// The kernel takes a few milliseconds to end a namespace.
		holder.MustStopBy = func(leaseEnd time.Duration) { k.KillAt(leaseEnd - min(own.TTL/10, 100*time.Millisecond)) }
	}
	loop := c.store.KeepRenewed(own, holder)
	var o keeper.Outcome
	defer func() {
		if c.isRemote() && o.Unstoppable {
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
	var file trees.File
	unrecord := func() error { return nil }
	if err = loop.Bounded(func() error { return c.record(own, marks, recorded) }); err == nil {
		file = <-recorded
		k.Marks, unrecord = trees.WithRoster(k.Marks, file.Path()), file.Remove
		k.Note(file.Path())
	}
	// A successor may also have removed the unfinished record, and so failed the write.
	if stale := loop.Confirm(); stale != nil {
		err = notStarted(stale)
	}
	plan := keeper.Plan{Env: env, Leftovers: keeper.KeepDaemons, Conclude: func(o keeper.Outcome) error { return c.conclude(k, o, loop) }}
	if err == nil {
		plan.Writable, err = c.claimedPaths(k, own.Scope)
	}
	if o = (keeper.Outcome{Status: 1, Err: err}); err == nil {
		o = k.Supervise(plan)
	}
	if !o.Started {
		_ = loop.Stop()
		_ = loop.Bounded(unrecord)
		return o.Status, o.Err
	}
	k.Spare()

	// Go on renewing while a server may be at work, since a successor on another host sees no keeper.
	// If the lease is lost, a successor on this host finds the keeper by the record, and waits for it.
	stopRenewing := func() error { return nil }
	k.AwaitServers(o.Status, o.Err, func(open []drain.Connection) {
		_ = loop.Bounded(func() error { return file.NoteServers(drain.StillAtWork(open)) })
		current := make(chan service.Lease, 1)
		if loop.Bounded(func() error {
			own, err := c.store.Find(context.Background(), token)
			current <- own
			return err
		}) == nil {
			loop = c.store.KeepRenewed(<-current, renewloop.Holder{})
			stopRenewing = loop.Stop
		}
	})
	_ = stopRenewing()

	// If part of the tree could not be stopped, keep its record, so that the next holder finds it.
	if !o.Unstoppable {
		if err := loop.Bounded(unrecord); err != nil && o.Err == nil {
			k.Warn(fmt.Sprintf("%v; the next holder will stop what the command left running", err))
		}
	}
	return o.Status, o.Err
}

// conclude stops the renewals once the command has ended. It returns an error if the lease did not
// last to the end, since even a command that succeeded then ran unprotected.
func (c *claimant) conclude(k *keeper.Keeper, o keeper.Outcome, loop *renewloop.Loop) error {
	overdue := c.isRemote() && k.Overdue()
	if !o.Unstoppable {
		k.Spare()
	}
	lost := loop.Stop()
	if c.isRemote() {
		// In a remote store, nobody else can be granted the lease before the time that was given to
		// KillAt. So a store that does not answer is no loss. Only its answer that the token is
		// stale counts.
		if lost = loop.Confirm(); !errors.Is(lost, service.ErrStale) {
			lost = nil
		}
	} else if lost == nil {
		lost = loop.Confirm()
	}
	switch {
	case errors.Is(o.Err, keeper.ErrLost):
	case lost != nil:
		return asLoss(lost)
	case overdue:
		return keeper.ErrOverdue
	case o.Err == nil && proctree.StoppedFromOutside():
		return keeper.Failure(keeper.ErrLost, "another fencepost process stopped the command; check what it wrote")
	}
	return nil
}

// record writes the tree's record in the first of the store's directories that takes it, having swept
// up after some killed runs. It sends the file on a channel, because the caller may have given up on a
// store that hangs.
func (c *claimant) record(own service.Lease, marks proctree.Marks, recorded chan<- trees.File) error {
	dirs, err := c.store.TreeDirs(context.Background())
	c.store.SweepTrees(context.Background(), dirs)
	for _, dir := range dirs {
		file := trees.File{Store: dir, Token: own.Token}
		if err = file.Write(own.Scope, marks); err == nil {
			recorded <- file
			return nil
		}
	}
	if !c.isRemote() {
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

// claimedPaths returns what a command in a sandbox may write to because of its lease: the store,
// and the paths that it holds exclusively.
//
// The kernel can allow only paths that exist, so a missing one is an error. Creating it would
// mislead a command that tests for it, and allowing its directory would allow more than was
// claimed.
func (c *claimant) claimedPaths(k *keeper.Keeper, granted rules.Scope) (paths []string, err error) {
	given, sandbox := k.Writable()
	if !sandbox {
		return nil, nil
	}
	if !c.isRemote() {
		paths = append(paths, c.Store)
	}
	if granted.Shared {
		return paths, nil
	}
	var missing []rules.Key
	for _, key := range granted.Keys {
		if key.Kind != rules.KindFile {
			continue
		}
		// Skip a symbolic link. The kernel would allow what it leads to now, and an earlier
		// holder's command may have pointed it elsewhere. What it led to at the grant has a key of
		// its own.
		if target, err := realpath.Of(key.Label); err != nil {
			return nil, fmt.Errorf("cannot allow writes to %q: %w", key.Label, err)
		} else if target != key.Label {
			continue
		}
		if _, err := os.Stat(key.Label); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, key)
		} else {
			paths = append(paths, key.Label)
		}
	}
	for _, key := range missing {
		covers := func(path string) bool { return rules.Covers(rules.FileKey(path, false), key) }
		if !slices.ContainsFunc(slices.Concat(given, paths), covers) {
			return nil, fmt.Errorf("%q does not exist, so a sandbox cannot allow writes to it; create it first, or claim its directory", key.Label)
		}
	}
	return paths, nil
}
