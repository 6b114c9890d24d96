// Package lease lets processes on one machine claim locks, files and directories,
// with no daemon.
//
// Every grant carries a [Token] greater than all before it. A lease ends when it
// is released, broken or out of time, and its token is then refused. Only a tied
// lease that ran out of time can come back, and only until someone takes one of its
// resources. A holder that froze and woke up therefore cannot harm its successor,
// and one that stays frozen blocks nobody past its TTL.
//
// A lease stops only the work that asks. [Store.Check] tells the truth about the
// moment of the call, and the holder can freeze right after it. [Store.Write]
// has no such gap. For any other effect, hand the token to the system that
// receives it, and have that system refuse a token lower than one it has seen.
//
// A store must be on a local disk, and its users must trust one another. Leases
// end when the machine restarts. Package etcdstore has a Store for several hosts.
package lease

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/redact"
)

const (
	minTTL   = 10 * time.Millisecond
	maxTTL   = 7 * 24 * time.Hour
	maxText  = 1 << 10
	maxSlots = 1000
)

// A Kind says how a resource's target is read.
type Kind string

// The kinds of resource.
const (
	KindLock Kind = resource.KindLock
	KindFile Kind = resource.KindFile
)

// A Resource is something to claim.
type Resource struct {
	Kind   Kind
	Target string
}

// Lock returns the lock with a name of up to 1 KiB. Case, Unicode form and
// surrounding space make no difference.
func Lock(name string) Resource { return Resource{KindLock, name} }

// File returns the file or directory at path, with everything beneath it. The
// path need not exist, and is never a pattern. Paths that lead to one file, by
// symbolic or hard links, conflict. To claim a symbolic link is to claim both the
// link and what it leads to. A leading "~/" is the home directory.
//
// A path that does not exist is refused with [ErrInvalidInput] if it looks like a
// slip for another: a URL, say, or a name with white space or a line ending around it.
func File(path string) Resource { return Resource{KindFile, path} }

// A Token names one lease. A store's tokens only go up, and stay below 2^53.
type Token int64

// A Request asks for a lease.
type Request struct {
	// Resources are granted together or not at all. There may be up to 1,000.
	Resources []Resource
	// TTL is how long the lease lasts unless it is renewed: 10 ms to 7 days.
	TTL time.Duration
	// Owner and Why are shown to whoever is refused. Each may have up to 1 KiB. Passwords
	// and the like in Why are masked before it is stored.
	Owner, Why string
	// Tied makes the lease also end, at once, when this process dies or closes the Store.
	Tied bool

	// Shared lets other shared leases have the resources too. Its token cannot write.
	// It waits behind an earlier waiter that is not shared, so readers starve no writer.
	Shared bool
	// Slots, from 1 to 1,000, lets that many hold a lock at once, served in order. The
	// lock must be the only resource. Where holders disagree, the smallest number
	// applies. A slot conflicts with an exclusive or shared lease on its lock.
	Slots int
	// Holder says whose the lease is, across processes, in up to 1 KiB of UTF-8. By
	// itself it changes no conflict.
	Holder string
	// Reentrant makes the lease neither block nor be blocked by others of its Holder.
	// Each has its own token, and they do not fence one another's writes.
	Reentrant bool
	// HolderPID makes the lease also end with that process. Whoever cannot see the
	// process, as from another PID namespace, goes by the TTL alone.
	HolderPID int
}

// A Claim is a resource as the store knows it.
type Claim struct {
	Kind Kind
	// Key is the canonical name.
	Key string
	// Label is the name to display.
	Label string
}

// A Lease describes a grant at the moment it was looked at.
type Lease struct {
	Token      Token
	Claims     []Claim
	Owner, Why string
	// HolderID is opaque. It tells apart holders that give the same Owner.
	HolderID  string
	TTL       time.Duration
	Remaining time.Duration
	// ExpiresAt is for display. Setting the date does not move a lease's end.
	ExpiresAt time.Time
	Tied      bool
	// Live is false for a tied lease that has run out of time while its process
	// lives. Anyone may take its resources, and until then it can be renewed.
	Live bool

	// These are as in the [Request].
	Shared    bool
	Slots     int
	Holder    string
	Reentrant bool
	HolderPID int
	// Slot counts from 0, and is less than Slots. No other holder of the lock has it.
	Slot int

	// Host names the holder's machine, in a store that several hosts share.
	Host string

	// Previous is how an earlier lease on one of the resources ended, if it died, expired
	// or was broken, and no later one has been released: its work may be half done. Only
	// the call that grants a lease sets it. It comes from history, so nil proves nothing.
	Previous *Event
}

// A Waiter is a request in the queue.
type Waiter struct {
	Owner, Why string
	Claims     []Claim
	Holder     string
	Shared     bool
	Slots      int
}

// Status lists a store's leases, oldest first, and its queue, first in line first.
type Status struct {
	Leases  []Lease
	Waiters []Waiter
}

// resolve validates a Request and names its resources.
func (r Request) resolve(process rules.Process) (rules.Ask, error) {
	if len(r.Resources) == 0 {
		return rules.Ask{}, fmt.Errorf("%w: there is no resource to claim", ErrInvalidInput)
	}
	for _, err := range [...]error{checkTTL(r.TTL), checkText("owner", r.Owner), checkText("reason", r.Why), r.checkMode()} {
		if err != nil {
			return rules.Ask{}, err
		}
	}
	keys, err := resolve.Keys(r.Resources, true)
	if err == nil && r.Slots > 0 && (len(keys) > 1 || keys[0].Kind != resource.KindLock) {
		err = fmt.Errorf("%w: slots are for one lock and nothing else, but the claim is for %s", ErrInvalidInput, backend.List(keys))
	}
	mode := rules.Mode{Shared: r.Shared, Slots: r.Slots, Holder: r.Holder, Reentrant: r.Reentrant}
	return rules.Ask{Scope: rules.Scope{Keys: keys, Mode: mode}, TTL: r.TTL, Owner: r.Owner, Why: redact.Text(r.Why), Tied: r.Tied, Process: process}, err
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

// process looks up HolderPID. That is done once for a claim, since a pid can be reused while it waits.
func (r Request) process() (rules.Process, error) {
	if r.HolderPID == 0 {
		return rules.Process{}, nil
	}
	p, ok := presence.FindProcess(r.HolderPID)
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

func leaseOf(l backend.Lease) Lease {
	return Lease{
		Token: Token(l.Token), Claims: claimsOf(l.Keys), Owner: l.Owner, Why: l.Why, HolderID: strconv.FormatUint(l.Beacon, 16),
		TTL: l.TTL, Remaining: max(l.Left, 0), ExpiresAt: time.Now().Round(0).Add(l.Left), Tied: l.Tied, Live: l.Left > 0,
		Shared: l.Shared, Slots: l.Slots, Slot: l.Slot, Holder: l.Holder, Reentrant: l.Reentrant, HolderPID: l.Process.PID,
		Host: l.Host, Previous: eventOf(l.Previous),
	}
}

func statusOf(leases []backend.Lease, waiters []rules.Ask) (status Status) {
	for _, l := range leases {
		status.Leases = append(status.Leases, leaseOf(l))
	}
	for _, w := range waiters {
		status.Waiters = append(status.Waiters, Waiter{Owner: w.Owner, Why: w.Why, Claims: claimsOf(w.Keys), Holder: w.Holder, Shared: w.Shared, Slots: w.Slots})
	}
	return status
}

func claimsOf(keys []resource.Key) []Claim {
	claims := make([]Claim, len(keys))
	for i, key := range keys {
		claims[i] = Claim{Kind(key.Kind), key.Name, key.Label}
	}
	return claims
}
