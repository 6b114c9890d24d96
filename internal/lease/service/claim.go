package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/sys/process"
)

// HolderVariable is the environment variable that names the holder of a claim which gives none.
const HolderVariable = "FENCEPOST_HOLDER"

const (
	minTTL   = 10 * time.Millisecond
	maxTTL   = 7 * 24 * time.Hour
	maxText  = 1 << 10
	maxSlots = 1000
)

// A Request asks for a lease. lease.Request says what its fields mean.
type Request struct {
	Resources               []Resource
	TTL                     time.Duration
	Owner, Why, Holder      string
	Tied, Shared, Reentrant bool
	Slots, HolderPID        int
}

// TryAcquire claims the resources, or returns a [*HeldError] at once.
func (s *Store) TryAcquire(ctx context.Context, req Request, how Takeover) (Lease, error) {
	if err := ctx.Err(); err != nil {
		return Lease{}, err
	}
	holder, err := req.Process()
	if err != nil {
		return Lease{}, err
	}
	resolved, err := req.Resolve(holder)
	if err != nil {
		return Lease{}, err
	}
	return s.grant(ctx, how, func() (Lease, error) { return s.backend.TryAcquire(ctx, resolved) })
}

// Acquire claims the resources, and waits its turn if need be. If ctx ends the wait, the error
// is a [*HeldError] whose Ended is set.
func (s *Store) Acquire(ctx context.Context, req Request, how Takeover) (Lease, error) {
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return Lease{}, err
	}
	holder, err := req.Process()
	if err != nil {
		return Lease{}, err
	}
	how.wait = ctx
	return s.grant(ctx, how, func() (Lease, error) {
		return s.backend.Acquire(ctx, func() (rules.Claim, error) { return req.Resolve(holder) })
	})
}

// Claim is Acquire for a command or a hook. It waits for no longer than wait. It tells
// how.Listener, which must be set, what it is waiting for and whether an earlier holder's work may
// be half done. Every refusal matches [ErrHeld].
func (s *Store) Claim(ctx context.Context, req Request, wait time.Duration, how Takeover) (Lease, error) {
	how.abort = ctx.Done()
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	how.wait = waiting
	granted, err := s.TryAcquire(ctx, req, how)
	if held, ok := errors.AsType[*HeldError](err); ok && held.Unstopped == "" && wait > 0 {
		s.nameServers(ctx, held)
		how.Listener.Waiting(err.Error())
		granted, err = s.Acquire(waiting, req, how)
	}
	if held, ok := errors.AsType[*HeldError](err); ok {
		s.nameServers(ctx, held)
	}
	if granted.Previous != nil {
		how.Listener.Warn(granted.Previous.Warning())
	}
	if errors.Is(err, ErrStale) && !errors.Is(err, ErrHung) {
		err = Refusal(fmt.Sprintf("the lease ended while an earlier holder's command was being stopped: %v; try again", err))
	}
	return granted, err
}

// A Refusal is an error that matches [ErrHeld], for a claim that was refused though no holder is in
// its way.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Is reports whether target is ErrHeld.
func (Refusal) Is(target error) bool { return target == ErrHeld }

// Advise returns the message of a refused claim for the command line. It suggests --wait where
// waiting can help.
func Advise(refusal error) string {
	held, ok := errors.AsType[*HeldError](refusal)
	if !ok || len(held.WaitingForCaller) > 0 || held.Unstopped != "" {
		return refusal.Error()
	}
	return held.Error() + "; use --wait to wait for it"
}

// Resolve validates a request, and gives its resources their canonical names. holder is the
// process that HolderPID names.
func (r Request) Resolve(holder rules.Process) (rules.Claim, error) {
	if len(r.Resources) == 0 {
		return rules.Claim{}, fmt.Errorf("%w: there is no resource to claim", ErrInvalidInput)
	}
	if err := cmp.Or(checkTTL(r.TTL), checkText("owner", r.Owner), checkText("reason", r.Why), r.checkMode()); err != nil {
		return rules.Claim{}, err
	}
	keys, err := resolve.Keys(r.Resources, true)
	if err == nil && r.Slots > 0 && (len(keys) > 1 || keys[0].Kind != rules.KindLock) {
		err = fmt.Errorf("%w: slots are for one lock and nothing else, but the claim is for %s", ErrInvalidInput, List(keys))
	}
	mode := rules.Mode{Shared: r.Shared, Slots: r.Slots, Holder: r.Holder, Reentrant: r.Reentrant}
	return rules.Claim{Scope: rules.Scope{Keys: keys, Mode: mode}, TTL: r.TTL, Owner: r.Owner, Why: redact.Text(r.Why), Tied: r.Tied, Process: holder}, err
}

func (r Request) checkMode() error {
	switch {
	case r.Slots < 0 || r.Slots > maxSlots:
		return fmt.Errorf("%w: the number of slots is %d; it must be from 1 to %d", ErrInvalidInput, r.Slots, maxSlots)
	case r.Shared && r.Slots > 0:
		return fmt.Errorf("%w: a claim cannot both be shared and have slots", ErrInvalidInput)
	case r.Reentrant && r.Holder == "":
		return fmt.Errorf("%w: a reentrant claim needs a holder", ErrInvalidInput)
	}
	return checkHolder(r.Holder)
}

func checkHolder(holder string) error {
	if err := checkText("holder", holder); err != nil || utf8.ValidString(holder) {
		return err
	}
	return fmt.Errorf("%w: the holder %q is not UTF-8", ErrInvalidInput, holder)
}

// Process looks up HolderPID. That is done once for a claim, since a pid can be reused while it waits.
func (r Request) Process() (rules.Process, error) {
	if r.HolderPID == 0 {
		return rules.Process{}, nil
	}
	p, ok := process.Find(r.HolderPID)
	if !ok {
		return rules.Process{}, fmt.Errorf("%w: the holder's pid is %d, and there is no such process", ErrInvalidInput, r.HolderPID)
	}
	return rules.Process(p), nil
}

func checkTTL(ttl time.Duration) error {
	if ttl < minTTL || ttl > maxTTL {
		return fmt.Errorf("%w: the TTL is %v; it must be from 10ms to 7 days", ErrInvalidInput, ttl)
	}
	return nil
}

func checkText(field, text string) error {
	if len(text) > maxText {
		return fmt.Errorf("%w: the %s has %d bytes; the limit is %d", ErrInvalidInput, field, len(text), maxText)
	}
	return nil
}
