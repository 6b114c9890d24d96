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
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// A Kind says how a resource's target is read.
type Kind string

// The kinds of resource.
const (
	KindLock Kind = "lock"
	KindFile Kind = "file"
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

// The rest of this file converts to and from the service's types, which the API must not expose.

func (r Request) internal() service.Request {
	return service.Request{
		Resources: internalResources(r.Resources), TTL: r.TTL, Owner: r.Owner, Why: r.Why, Tied: r.Tied,
		Shared: r.Shared, Slots: r.Slots, Holder: r.Holder, Reentrant: r.Reentrant, HolderPID: r.HolderPID,
	}
}

func internalResources(resources []Resource) []service.Resource {
	return convert(resources, func(r Resource) service.Resource {
		return service.Resource{Kind: rules.Kind(r.Kind), Target: r.Target}
	})
}

func leaseOf(l service.Lease) Lease {
	return Lease{
		Token: Token(l.Token), Claims: claimsOf(l.Keys), Owner: l.Owner, Why: l.Why, HolderID: l.HolderID(),
		TTL: l.TTL, Remaining: max(l.Left, 0), ExpiresAt: l.ExpiresAt(), Tied: l.Tied, Live: l.Left > 0,
		Shared: l.Shared, Slots: l.Slots, Slot: l.Slot, Holder: l.Holder, Reentrant: l.Reentrant, HolderPID: l.Process.PID,
		Host: l.Host, Previous: previousOf(l),
	}
}

func previousOf(l service.Lease) *Event {
	if l.Previous == nil {
		return nil
	}
	return new(eventOf(*l.Previous))
}

func waiterOf(w rules.Claim) Waiter {
	return Waiter{Owner: w.Owner, Why: w.Why, Claims: claimsOf(w.Keys), Holder: w.Holder, Shared: w.Shared, Slots: w.Slots}
}

func claimsOf(keys []rules.Key) []Claim {
	return convert(keys, func(key rules.Key) Claim { return Claim{Kind(key.Kind), key.Name, key.Label} })
}

// convert returns nil for an empty list.
func convert[From, To any](list []From, each func(From) To) []To {
	converted := slices.Grow([]To(nil), len(list))
	for _, item := range list {
		converted = append(converted, each(item))
	}
	return converted
}
