package rules

import (
	"cmp"
	"slices"
	"time"
)

// scanLimit is the most resources for which a scan is cheaper than an index.
const scanLimit = 16

// A table holds grants and finds them by token or by resource.
type table struct {
	Grants     []*Grant       // by token
	held       int            // resources in all grants
	pathHashes map[uint64]int // how many file leases there are for each StorePathHash
	index      *index         // built on demand
}

func (t *table) position(token Token) (int, bool) {
	return slices.BinarySearchFunc(t.Grants, token, func(g *Grant, token Token) int { return cmp.Compare(g.Token, token) })
}

// Find returns the grant with that token, or nil.
func (t *table) Find(token Token) *Grant {
	if i, ok := t.position(token); ok {
		return t.Grants[i]
	}
	return nil
}

// add adds a grant, whose token must be the highest yet.
func (t *table) add(g *Grant) {
	t.Grants = append(t.Grants, g)
	t.held += len(g.Keys)
	if g.StorePathHash != 0 {
		if t.pathHashes == nil {
			t.pathHashes = map[uint64]int{}
		}
		t.pathHashes[g.StorePathHash]++
	}
	if t.index != nil {
		t.index.add(g)
	}
}

func (t *table) remove(g *Grant) {
	if i, ok := t.position(g.Token); ok {
		t.Grants = slices.Delete(t.Grants, i, i+1)
		t.forget(g)
	}
}

func (t *table) forget(g *Grant) {
	t.held -= len(g.Keys)
	if t.pathHashes[g.StorePathHash] > 1 {
		t.pathHashes[g.StorePathHash]--
	} else {
		delete(t.pathHashes, g.StorePathHash)
	}
	if t.index != nil {
		t.index.remove(g)
	}
}

// underOtherStorePaths returns the file leases of holders who see the store at another path than
// the claimant does, so that their file names cannot be compared. It leaves out those that c can
// share with.
func (t *table) underOtherStorePaths(c *Scope) []*Grant {
	if c.StorePathHash == 0 || len(t.pathHashes) == 0 || len(t.pathHashes) == 1 && t.pathHashes[c.StorePathHash] > 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.Grants), func(g *Grant) bool { return !g.hasOtherStorePath(c.StorePathHash) || c.tolerates(&g.Mode) })
}

// visit calls found, perhaps repeatedly, for each grant that overlaps keys, until it returns false.
func (t *table) visit(keys []Key, found func(*Grant) bool) {
	if t.index == nil && t.held <= scanLimit {
		for _, g := range t.Grants {
			if g.Overlaps(keys...) && !found(g) {
				return
			}
		}
		return
	}
	if t.index == nil {
		t.index = newIndex(t.held)
		for _, g := range t.Grants {
			t.index.add(g)
		}
	}
	for i := range keys {
		if !t.index.visit(&keys[i], found) {
			return
		}
	}
}

// Overlapping returns the grants that overlap keys, by token, expired ones included.
func (t *table) Overlapping(keys []Key) (grants []*Grant) {
	t.visit(keys, func(g *Grant) bool {
		grants = append(grants, g)
		return true
	})
	slices.SortFunc(grants, func(c, b *Grant) int { return cmp.Compare(c.Token, b.Token) })
	return slices.Compact(grants)
}

// blocked reports whether live leases leave no room for c.
func (t *table) blocked(c *Scope, now time.Duration) (blocked bool) {
	if c.Slots > 0 {
		_, free := t.freeSlot(c, now)
		return !free
	}
	t.visit(c.Keys, func(g *Grant) bool {
		blocked = g.Live(now) && !c.tolerates(&g.Mode)
		return !blocked
	})
	return blocked
}

// freeSlot returns the slot that c would get: one that its holder has already and may reenter, or
// else the lowest free one.
func (t *table) freeSlot(c *Scope, now time.Duration) (slot int, free bool) {
	limit, taken := c.Slots, map[int]bool{}
	var own []int
	t.visit(c.Keys, func(g *Grant) bool {
		switch {
		case !g.Live(now):
		case !c.tolerates(&g.Mode):
			// A lease that is not for a slot has Slots 0, and so leaves room for nobody.
			limit, taken[g.Slot] = min(limit, g.Slots), true
		case g.Slots > 0 && g.Slot < c.Slots:
			own = append(own, g.Slot)
		}
		return len(taken) < limit
	})
	if len(taken) >= limit {
		return 0, false
	}
	own = slices.DeleteFunc(own, func(slot int) bool { return taken[slot] })
	if len(own) > 0 {
		return slices.Min(own), true
	}
	for taken[slot] {
		slot++
	}
	return slot, true
}
