package service

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// Package lease exports these, and says what they mean.
var (
	ErrHeld         = errors.New("held")
	ErrStale        = errors.New("stale token")
	ErrNotCovered   = errors.New("not covered")
	ErrChanged      = errors.New("changed")
	ErrInvalidInput = rules.ErrInvalid
)

// A HeldError says who stands in a claim's way.
type HeldError struct {
	// Unstopped, unless it is empty, says why an earlier holder's command may still be running.
	Unstopped string
	Holders   []Lease
	Waiters   []rules.Claim
	// Behind counts the waiters that were behind the caller when it gave up waiting.
	Behind int
	// QueueFull says that more may be waiting than the queue has places for.
	QueueFull bool
	// Holder is the refused claim's.
	Holder string
	// WaitingForCaller are the claims, by those in the way, that are waiting for one of Holder's
	// leases. If the caller waits too, the two are deadlocked.
	WaitingForCaller []rules.Claim
	// Ended is the error of the context that ended a wait, or nil.
	Ended error

	// servers says that a holder's command is gone, and what its lease is still held for.
	servers string
}

// Error quotes what other users wrote, so it is safe to show on a terminal.
func (e *HeldError) Error() string {
	if e.Unstopped != "" {
		return e.Unstopped
	}
	const most = 3
	var parts []string
	for _, l := range e.Holders[:min(most, len(e.Holders))] {
		parts = append(parts, fmt.Sprintf("%s held%s by %s%s for another %v", subject(l.Keys), manner(l.Mode), Who(l.Owner, l.Why), onHost(l.Host), Brief(l.Left)))
	}
	if more := len(e.Holders) - most; more > 0 {
		parts = append(parts, fmt.Sprintf("%d more in the way", more))
	}
	switch waiting := len(e.Waiters) + e.Behind; {
	case waiting > 0 && len(parts) > 0 && e.QueueFull:
		parts = append(parts, fmt.Sprintf("at least %d waiting", waiting))
	case waiting > 0 && len(parts) > 0:
		parts = append(parts, fmt.Sprintf("%d waiting", waiting))
	case len(e.Waiters) > 0:
		w := e.Waiters[0]
		parts = append(parts, fmt.Sprintf("%s held for %s, who is next in the queue", subject(w.Keys), Who(w.Owner, w.Why)))
	case len(parts) == 0:
		return ErrHeld.Error()
	}
	if e.servers != "" {
		parts = append(parts, e.servers)
	}
	if i := slices.IndexFunc(e.Holders, func(l Lease) bool { return e.Holder != "" && l.Holder == e.Holder }); i >= 0 {
		parts = append(parts, fmt.Sprintf("lease %d is your own, as holder %s: release it, or make the claim reentrant", e.Holders[i].Token, Quote(e.Holder)))
	} else if len(e.Holders) == 0 && e.Holder != "" && e.Waiters[0].Holder == e.Holder {
		parts = append(parts, "that wait is your own, as holder "+Quote(e.Holder))
	}
	if len(e.WaitingForCaller) > 0 {
		w := e.WaitingForCaller[0]
		parts = append(parts, fmt.Sprintf("%s is waiting for %s, which you hold, so waiting could deadlock: release yours first", Who(cmp.Or(w.Owner, w.Holder), ""), List(w.Keys)))
	}
	return strings.Join(parts, "; ")
}

func onHost(host string) string {
	if host == "" {
		return ""
	}
	return " on the host " + Quote(host)
}

func manner(m rules.Mode) string {
	switch {
	case m.Shared:
		return " shared"
	case m.Slots > 0:
		return fmt.Sprintf(" in slot %d of %d", m.Slot, m.Slots)
	}
	return ""
}

// Is reports whether target is ErrHeld.
func (e *HeldError) Is(target error) bool { return target == ErrHeld }

// Quote is %q that leaves the backslashes of a Windows path single.
func Quote(text string) string { return strings.ReplaceAll(fmt.Sprintf("%q", text), `\\`, `\`) }

// List names the first few of keys.
func List(keys []rules.Key) string {
	const most = 3
	var names []string
	for _, c := range keys[:min(most, len(keys))] {
		names = append(names, string(c.Kind)+" "+Quote(c.Label))
	}
	if more := len(keys) - most; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}

func subject(keys []rules.Key) string {
	if len(keys) == 1 {
		return List(keys) + " is"
	}
	return List(keys) + " are"
}

// Who names a holder and its reason.
func Who(owner, why string) string {
	name := "an unnamed owner"
	if owner != "" {
		name = Quote(owner)
	}
	if why != "" {
		name += " (" + Quote(why) + ")"
	}
	return name
}

// Brief rounds a time for display.
func Brief(d time.Duration) time.Duration {
	if d >= 10*time.Second {
		return d.Round(time.Second)
	}
	return max(d.Round(time.Millisecond), time.Millisecond)
}

// Invalid returns an error that matches [ErrInvalidInput] and cause.
func Invalid(cause error) error { return fmt.Errorf("%w: %w", ErrInvalidInput, cause) }

// ErrClosed is a back end's answer to any call after Close.
var ErrClosed = fmt.Errorf("the lease store is closed: %w", fs.ErrClosed)

// NoSuchLease is the cause of a stale token of which the store knows nothing.
const NoSuchLease = "its lease has ended, or was never granted by this store"

// Stale returns the error for a token that is no longer current. It matches [ErrStale].
func Stale(token Token, cause string) error { return fmt.Errorf("%w %d: %s", ErrStale, token, cause) }
