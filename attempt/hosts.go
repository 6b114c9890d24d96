package attempt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/renewloop"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// The files hosts*.go are for a store that several hosts share. There a run's head decides
// which attempt is its last, and the local journal holds only what this host has prepared.
// The controller takes two more steps:
//
//	... → hold → take the head → provision → ... → record proof → send the verdict

const (
	leastExpire, mostExpire = renewloop.LeastRemoteTTL, 30 * 24 * time.Hour
	// partingWait is the time for tidying up after a call to the shared store has failed.
	partingWait = 2 * time.Second
)

func init() {
	head.Attach = func(store any, heads head.Store, dirs func() ([]string, error)) {
		store.(*Store).heads = attached{heads, dirs}
	}
	head.ServeKeeper = serveSharedKeeper
}

// where names the store in a message.
func (s *Store) where() string {
	if s.heads != nil {
		return s.heads.String()
	}
	return s.dir
}

// checkHostOptions refuses what the kind of store cannot honour.
func (c call) checkHostOptions() error {
	switch {
	case c.Expire != 0 && c.heads == nil:
		return fmt.Errorf("%w: only an attempt on etcd can expire; in a local store, recovery proves that it is over", ErrInvalidInput)
	case c.Expire != 0 && (c.Expire < leastExpire || c.Expire > mostExpire):
		return fmt.Errorf("%w: an attempt's time to expire is %v, and must be from 3 seconds to 30 days", ErrInvalidInput, c.Expire)
	case c.heads == nil:
		return nil
	case c.Publish != "":
		return fmt.Errorf("%w on etcd: a host that recovers late could publish an attempt's output over that of a later one", errors.ErrUnsupported)
	case bootclock.System().Boot == "":
		return fmt.Errorf("%w on etcd: this system has no boot id, by which a host knows its own attempts", errors.ErrUnsupported)
	}
	return nil
}

// ranInThisBoot reports whether an attempt was started under the kernel that runs now.
func ranInThisBoot(setup *journal.Setup) bool {
	return setup.About != nil && setup.About.Boot != "" && setup.About.Boot == bootclock.System().Boot
}

// isAnotherHosts reports whether an attempt in the journal may be at work on another host, as
// in a home directory that both mount. Its fence and its marks then prove nothing here.
func (s *Store) isAnotherHosts(a journal.Attempt, setup *journal.Setup) bool {
	return s.heads != nil && !ranInThisBoot(setup) && !setup.Marks.EndedByReboot(a.Dir)
}

// setupOf returns nil unless this host has the very attempt that e is.
func (s *Store) setupOf(e head.Entry) (journal.Attempt, *journal.Setup) {
	run, err := s.run(e.RunID)
	if err != nil {
		return journal.Attempt{}, nil
	}
	if setup := setupIn(run, e); setup != nil {
		return run.Attempt(e.Epoch), setup
	}
	others, _ := s.siblings() // What is not found counts as another host's.
	for _, other := range others {
		if setup := setupIn(other.Run(run.ID), e); setup != nil {
			return other.Run(run.ID).Attempt(e.Epoch), setup
		}
	}
	return run.Attempt(e.Epoch), nil
}

func setupIn(run journal.Run, e head.Entry) *journal.Setup {
	records, _ := read(run.Attempt(e.Epoch))
	if setup := records.Setup(); setup != nil && setup.Fence.Nonce() == e.Nonce {
		return setup
	}
	return nil
}

// owns reports whether this host may give the verdict on e. To have its records is not
// enough: a cloned disk has those, and the machine id too.
func (s *Store) owns(e head.Entry) bool {
	a, setup := s.setupOf(e)
	if setup == nil || isCopy(a, setup) || s.isAnotherHosts(a, setup) {
		return false
	}
	return ranInThisBoot(setup) || e.Machine != "" && e.Machine == head.Machine()
}

// A succession is what recovery learned for the attempt that is to follow.
type succession struct {
	// head is settled, or missing.
	head head.Entry
	// taken is the highest epoch in the local journal. If the head never got that far, it is left out.
	taken int
}

// prepareEpoch returns the epoch that follows last.
func (j *job) prepareEpoch(run journal.Run, last Report) (int, error) {
	if j.heads == nil {
		return last.Epoch + 1, nil
	}
	j.follows = last.succession.head
	epoch := max(last.Epoch, last.succession.taken) + 1
	if epoch > 1 && last.succession.taken == 0 {
		return epoch, run.Create()
	}
	return epoch, nil
}

// takeHead makes the attempt its run's last. The fence is on record and held by now, so
// whatever becomes of the swap, this host can prove what became of the attempt.
func (c *controller) takeHead(ctx context.Context) error {
	if c.heads == nil {
		return nil
	}
	if err := c.bind(ctx, c.setup.About.StartedAt); err != nil {
		return err
	}
	next := head.Record{Epoch: c.attempt.Epoch, Nonce: c.setup.Fence.Nonce(), Machine: head.Machine(), About: *c.setup.About, Expire: c.Expire}
	if c.Expire > 0 {
		next.RenewedAt = time.Now().UTC()
	}
	now, _, err := c.heads.Swap(ctx, c.follows, next)
	switch {
	case err != nil:
		c.takeUnsure = true
		return err
	case now.Nonce != next.Nonce || !now.Open():
		return errOvertaken
	}
	c.ownHead = now
	return nil
}

// tellHosts sends the verdict on the controller's own attempt, and returns the one that stands.
// An error means that the other hosts do not go by r, so that it is no success.
func (c *controller) tellHosts(ctx context.Context, r Report) (Report, error) {
	if c.takeUnsure && r.Settled() {
		c.giveUpHead(ctx, r)
	}
	if !c.ownHead.Open() || !r.Settled() {
		return r, nil
	}
	final, err := c.sendVerdict(ctx, c.ownHead, verdictOf(r))
	if err == nil && final.Nonce != c.ownHead.Nonce {
		final, err = c.earlier(ctx, c.ownHead)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("%s is %s, but other hosts may not know that until this one recovers it: %w", r.name(), outcomeOf(r), err)
		return r.unsent(), err
	case final.Verdict.State != string(r.State) || final.Verdict.Proof != string(r.Proof):
		theirs := r.withVerdict(final.Verdict)
		return theirs, keeper.Failure(ErrLost, fmt.Sprintf("%s is %s here, but another host has recorded it as %s; check what it wrote", r.name(), outcomeOf(r), outcomeOf(theirs)))
	}
	return r, nil
}

// notShared is Run's error after tellHosts has failed. own is what else went wrong, if anything.
func (c *controller) notShared(r Report, status int, own, untold error) error {
	failure := &ExitError{Status: max(status, 1), Err: untold, signalled: c.signalled(r)}
	if own != nil {
		failure.Err = fmt.Errorf("%w; %w", own, untold)
	}
	if r.Settled() {
		failure.verdict = r.verdict()
	}
	return failure
}

func outcomeOf(r Report) string {
	switch {
	case r.Proof == ProofExpired:
		return string(ProofExpired)
	case r.State == StateFinished:
		return fmt.Sprintf("finished with %d", *r.ExitCode)
	}
	return string(r.State)
}

// giveUpHead is for a swap that got no answer. If this fails too, the next recovery here does it.
func (c *controller) giveUpHead(ctx context.Context, aborted Report) {
	ctx, cancel := context.WithTimeout(ctx, partingWait)
	defer cancel()
	now, err := c.heads.Void(ctx, c.run.ID, c.setup.Fence.Nonce())
	if err == nil && now.Nonce == c.setup.Fence.Nonce() {
		_, _ = c.sendVerdict(ctx, now, verdictOf(aborted))
	}
}

// sendVerdict gives e a verdict unless it has one, and returns the run's head, which may be a later attempt.
func (s *Store) sendVerdict(ctx context.Context, e head.Entry, verdict head.Verdict) (now head.Entry, err error) {
	verdict.At = time.Now().UTC()
	for now = e; err == nil && now.Open() && now.Nonce == e.Nonce; {
		settled := now.Record
		settled.Verdict = &verdict
		now, _, err = s.heads.Swap(ctx, now, settled)
	}
	return now, err
}

// earlier returns e as it was when a later attempt took its place.
func (s *Store) earlier(ctx context.Context, e head.Entry) (head.Entry, error) {
	entries, err := s.heads.List(ctx, e.RunID)
	if err != nil {
		return e, err
	}
	for _, found := range entries {
		if found.Nonce == e.Nonce && found.Verdict != nil {
			return found, nil
		}
	}
	return e, fmt.Errorf("%s no longer has it on record", s.where())
}
