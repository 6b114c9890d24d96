package rules

import (
	"hash/fnv"
	"slices"
)

// A Scope is what a lease holds or a claim wants. It survives a round trip through JSON.
type Scope struct {
	Keys []Key `json:"keys"`
	// StorePathHash is a hash of the path at which the claimant sees the store. Two processes that
	// see the store at different paths, as from inside and outside a container, may have different
	// names for any file, so their paths cannot be compared. It is 0 if there is no file among
	// Keys.
	StorePathHash uint64 `json:"view,string"`
	Mode
}

// A Mode says who else may hold a lease's resources. The zero Mode is exclusive.
type Mode struct {
	Shared bool `json:"shared,omitempty"`
	// Slots is the most holders that a lock may have, or 0. The lock is then the only key.
	Slots     int    `json:"slots,omitempty"`
	Holder    string `json:"holder,omitempty"`
	Reentrant bool   `json:"reentrant,omitempty"`

	// These two are set when a slot is granted. Disputed says that another holder of the lock had
	// given a different number of slots.
	Slot     int  `json:"slot,omitempty"`
	Disputed bool `json:"disputed,omitempty"`
}

func (m *Mode) exclusive() bool { return !m.Shared && m.Slots == 0 }

// SameHolder reports whether both name a holder, and the same one.
func (m *Mode) SameHolder(other *Mode) bool { return m.Holder != "" && m.Holder == other.Holder }

func (m *Mode) reenters(other *Mode) bool {
	return (m.Reentrant || other.Reentrant) && m.SameHolder(other)
}

// tolerates reports whether two leases may have the same resources at once, because both are shared
// or one reenters the other.
func (m *Mode) tolerates(other *Mode) bool { return m.Shared && other.Shared || m.reenters(other) }

// HashStorePath returns the StorePathHash of a process that finds the store at this key. It is
// never 0.
func HashStorePath(store Key) uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(FoldCase(store.Name)))
	return sum.Sum64() | 1
}

// Only returns the scope narrowed to one of its keys.
func (a Scope) Only(key Key) Scope {
	if key.Kind != KindFile {
		a.StorePathHash = 0
	}
	a.Keys = []Key{key}
	return a
}

// Conflicts reports whether two scopes compete for something. File scopes always do if they see the
// store at different paths, since any file in one may then be any file in the other. Claims for the
// slots of one lock compete too, though several of them can be granted.
func (a Scope) Conflicts(b Scope) bool {
	return a.contends(&b) || a.hasOtherStorePath(b.StorePathHash) && !a.tolerates(&b.Mode)
}

// contends is like Conflicts, but goes by the files' names even if the store paths differ. The
// queue uses this, since it only decides an order.
func (a *Scope) contends(b *Scope) bool { return !a.tolerates(&b.Mode) && a.Overlaps(b.Keys...) }

// Displaces reports whether a new grant with this scope takes the place of old, a lease that has
// expired or ended. If so, old must never be renewed, and its command must be stopped.
//
// Two holders with different slot numbers can stay side by side, provided that all holders gave the
// same number of slots. If they did not, the grant was admitted by counting the live holders, and
// old was not counted.
func (a Scope) Displaces(old Scope) bool {
	inAnotherSlot := a.Slots > 0 && a.Slots == old.Slots && !a.Disputed && a.Slot != old.Slot
	return !inAnotherSlot && a.Conflicts(old)
}

func (a Scope) hasOtherStorePath(pathHash uint64) bool {
	return a.StorePathHash != 0 && pathHash != 0 && a.StorePathHash != pathHash
}

// Overlaps reports whether the scope has a resource in common with keys, whatever its mode.
func (a Scope) Overlaps(keys ...Key) bool {
	for i := range a.Keys {
		for j := range keys {
			if Overlaps(a.Keys[i], keys[j]) {
				return true
			}
		}
	}
	return false
}

// Covers reports whether a lease on this scope gives authority over key. pathHash is the
// StorePathHash of the process that resolved key.
func (a Scope) Covers(key Key, pathHash uint64) bool {
	if key.Kind == KindFile && pathHash != a.StorePathHash {
		return false
	}
	return slices.ContainsFunc(a.Keys, func(held Key) bool { return Covers(held, key) })
}
