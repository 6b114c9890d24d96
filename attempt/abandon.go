package attempt

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/redact"
)

const maxWhy = 1 << 10

// Abandon records the decision that a run may go on past its unresolved last attempt,
// without proof. Make sure yourself that nothing of that attempt runs. why is kept in the
// record, and may have up to 1 KiB.
//
// An attempt that can be proven is settled instead, and keeps its own state. One that is
// seen to be alive is refused with [ErrHeld]. The workspace of an abandoned attempt is
// never deleted. On etcd, another host's attempt can be abandoned while it is held, unless
// it is being renewed.
func (s *Store) Abandon(ctx context.Context, runID, why string) (Report, error) {
	c, err := s.newCall(ctx, Options{Strict: true})
	if err != nil {
		return Report{}, err
	}
	if strings.TrimSpace(why) == "" || len(why) > maxWhy || !utf8.ValidString(why) {
		return Report{}, fmt.Errorf("%w: give a reason, in at most %d bytes of UTF-8", ErrInvalidInput, maxWhy)
	}
	why = redact.Text(why)
	run, err := s.run(runID)
	if err != nil {
		return Report{}, err
	}
	// The decision must go on record even if something has changed the store's modes.
	pin.MakePrivate(run.Dir())
	if latest, err := run.Latest(); err == nil {
		pin.MakePrivate(run.Attempt(latest).Dir)
	}
	r, err := c.recoverLast(ctx, run)
	switch {
	case r.State == "" && err != nil:
		return r, err
	case r.State == "":
		return r, fmt.Errorf("%w: run %s has no attempt in %s", ErrInvalidInput, runID, s.where())
	case s.heads != nil:
		return c.abandonHead(ctx, run, r, err, why)
	case r.State != StateUnresolved:
		return r, err
	case r.Epoch == 0:
		return r, r.cause
	}
	return c.abandonLast(run, r, why)
}

// abandonLast records the decision in the journal, for an attempt that is unresolved.
func (c call) abandonLast(run journal.Run, r Report, why string) (_ Report, err error) {
	attempt := run.Attempt(r.Epoch)
	records, now := read(attempt)
	if now.Settled() { // only its sync failed, or a rival was quicker
		return withErr(durable(attempt, now))
	}
	if now.State == StateOpen && records.Identity == nil {
		// The abort failed, so a live controller could still start the command.
		return withErr(r)
	}
	if held, ok := signOfLife(attempt, r, records); ok {
		return withErr(held)
	}
	if foreign := run.CheckOwner(); foreign != nil {
		return r, fmt.Errorf("abandon %s: %w", r.name(), foreign)
	}
	decision := journal.Abandoned{Why: why, At: time.Now().UTC()}
	if decision.Workspace, err = leaveAlone(records, "the attempt was abandoned"); err == nil {
		err = attempt.Abandon(decision)
	}
	if err != nil {
		return r, fmt.Errorf("abandon %s: %w", r.name(), err)
	}
	attempt.GiveRoomBack()
	_, now = read(attempt)
	return withErr(now)
}

func withErr(r Report) (Report, error) { return r, r.Err() }

// signOfLife looks at an unresolved attempt through the records that are still
// sound. It closes the fence if it can.
func signOfLife(a journal.Attempt, r Report, records journal.Records) (held Report, ok bool) {
	setup := records.Setup()
	if setup == nil || isCopy(a, setup) {
		return r, false
	}
	_, err := attemptfence.TryFence(setup.Fence)
	alive, _ := setup.Marks.Survivors()
	r.Processes = nil
	held = heldReport(r, *setup)
	// Only a closed fence keeps a live controller from starting the command, unless it has
	// run it already. A program that uses this package may live on long after that.
	mayYetStart := err != nil && len(held.Processes) > 0 && !records.TreeDrained()
	return held, isHeld(err) || len(alive) > 0 || mayYetStart
}
