package rules

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// This file is the model of who may hold what together. It calls none of the rules.

// drawMode gives a some mode, or none.
func drawMode(t *rapid.T, a *Claim, lock Key, kinds []string) {
	switch kind := rapid.SampledFrom(kinds).Draw(t, "mode"); kind {
	case "plain":
		return
	case "shared":
		a.Shared = true
	case "slots", "three slots":
		a.Keys, a.StorePathHash, a.Slots = []Key{lock}, 0, 3
		if kind == "slots" {
			a.Slots = rapid.IntRange(1, 4).Draw(t, "slots")
		}
	}
	a.Holder = rapid.SampledFrom([]string{"", "", "ann", "ann", "bob"}).Draw(t, "whose")
	a.Reentrant = a.Holder != "" && rapid.Bool().Draw(t, "reentrant")
	if rapid.IntRange(0, 4).Draw(t, "process") == 4 {
		a.Process = someProcess
	}
}

var someProcess = Process{PID: 7, Started: 8, Space: "here"}

// drawKinds chooses the modes of one trial, so that rare meetings happen in some.
func drawKinds(t *rapid.T) []string {
	return rapid.SampledFrom([][]string{
		{"plain"}, {"plain", "exclusive", "shared", "slots"}, {"exclusive", "shared", "shared"},
		{"slots", "three slots"}, {"three slots", "three slots", "three slots", "slots", "exclusive"},
	}).Draw(t, "kinds")
}

func reenter(a, b Claim) bool {
	return a.Holder != "" && a.Holder == b.Holder && (a.Reentrant || b.Reentrant)
}

func friends(a, b Claim) bool { return a.Shared && b.Shared || reenter(a, b) }

func rivals(a, b Claim) bool { return !friends(a, b) && a.Overlaps(b.Keys...) }

func strangers(a, b Claim) bool {
	return !friends(a, b) && a.StorePathHash != 0 && b.StorePathHash != 0 && a.StorePathHash != b.StorePathHash
}

// leasesThat returns the model's leases that pass a test.
func (m *trial) leasesThat(pass func(Grant) bool) []Grant {
	return slices.DeleteFunc(slices.Collect(maps.Values(m.leases)), func(g Grant) bool { return !pass(g) })
}

func (m *trial) liveRivals(a Claim) []Grant {
	return m.leasesThat(func(g Grant) bool { return m.now < g.Expires && rivals(a, g.Claim) })
}

// noRoom counts: an ask or a lease that is not for a slot allows no rival at all.
func (m *trial) noRoom(a Claim) bool {
	limit, slots := a.Slots, map[int]bool{}
	for _, g := range m.liveRivals(a) {
		limit, slots[g.Slot] = min(limit, g.Slots), true
	}
	return len(slots) > 0 && len(slots) >= limit
}

// slotFor returns the lowest slot that a reenters, or else the lowest that is free.
func (m *trial) slotFor(a Claim) int {
	var free []int
	for slot := range a.Slots {
		if slices.ContainsFunc(m.liveRivals(a), func(g Grant) bool { return g.Slot == slot }) {
			continue
		}
		if m.Live(func(g Grant) bool { return g.Slots > 0 && g.Slot == slot && reenter(a, g.Claim) }) {
			return slot
		}
		free = append(free, slot)
	}
	return free[0]
}

// behind reports whether a, unless it is exclusive, has to let one of earlier go first.
func (m *trial) behind(a Claim, earlier []Place) bool {
	return (a.Shared || a.Slots > 0) && slices.ContainsFunc(earlier, func(p Place) bool {
		waitsForOwn := m.noRoom(p.Claim) && slices.ContainsFunc(m.liveRivals(p.Claim), func(g Grant) bool { return reenter(a, g.Claim) })
		return rivals(a, p.Claim) && !waitsForOwn
	})
}

func (m *trial) expected(a Claim, id uint64) Outcome {
	if m.Live(func(g Grant) bool { return strangers(a, g.Claim) }) {
		return OtherStorePath
	}
	var earlier, next []Place
	reserved := func(a Claim) bool { return slices.ContainsFunc(next, func(p Place) bool { return rivals(a, p.Claim) }) }
	for _, p := range m.queue {
		if p.ID == id {
			break
		}
		if m.now >= p.Until {
			continue
		}
		if !m.noRoom(p.Claim) && !reserved(p.Claim) && !m.behind(p.Claim, earlier) {
			next = append(next, p)
		}
		earlier = append(earlier, p)
	}
	if m.noRoom(a) || m.behind(a, earlier) || !a.Shared && a.Slots == 0 && reserved(a) {
		return Held
	}
	return Accepted
}

// grant adds a lease, and drops the expired ones that could not come back beside it.
func (m *trial) grant(a Claim, token Token) {
	if a.Slots > 0 {
		a.Slot = m.slotFor(a)
		a.Disputed = len(m.leasesThat(func(g Grant) bool { return m.mayRenew(g) && g.Slots > 0 && g.Slots != a.Slots })) > 0
	}
	maps.DeleteFunc(m.leases, func(_ Token, g Grant) bool {
		beside := a.Slots > 0 && g.Slots == a.Slots && g.Slot != a.Slot && !a.Disputed
		return m.now >= g.Expires && (strangers(a, g.Claim) || rivals(a, g.Claim) && !beside)
	})
	m.leases[token] = Grant{Claim: a, Token: token, Expires: m.now + a.TTL}
}

func (m *trial) mayRenew(g Grant) bool { return g.Tied || m.now < g.Expires }

// requireSafe states the promises, of every lease that is live or could be renewed.
func requireSafe(t require.TestingT, leases []*Grant) {
	for i, a := range leases {
		for _, b := range leases[:i] {
			require.False(t, strangers(a.Claim, b.Claim), "%+v and %+v may hold one file under two names", a, b)
			if rivals(a.Claim, b.Claim) {
				require.True(t, a.Slots > 0 && b.Slots > 0, "%+v and %+v hold one resource", a, b)
				require.NotEqual(t, a.Slot, b.Slot, "%+v and %+v have one slot", a, b)
			}
		}
		require.Less(t, a.Slot, max(a.Slots, 1))
	}
	requireWithinLimits(t, nil, slices.DeleteFunc(slices.Clone(leases), func(g *Grant) bool { return g.Slots == 0 }))
}

// requireWithinLimits tries each way of adding from rest to a crowd of mutual rivals.
func requireWithinLimits(t require.TestingT, crowd, rest []*Grant) {
	for _, g := range crowd {
		require.LessOrEqual(t, len(crowd), g.Slots, "the lock has more holders than %+v allows", g)
	}
	for i, g := range rest {
		if !slices.ContainsFunc(crowd, func(other *Grant) bool { return !rivals(g.Claim, other.Claim) }) {
			requireWithinLimits(t, append(slices.Clip(crowd), g), rest[i+1:])
		}
	}
}

// requireFenced states whose writes may stay in flight once a lease is confirmed.
func (m *trial) requireFenced(t *rapid.T, g *Grant) {
	for _, in := range m.state.Intents {
		writer, known := m.leases[in.Token]
		switch target := (Claim{Scope: Scope{Keys: []Key{in.Target}, StorePathHash: in.StorePathHash}}); {
		case known && m.now < writer.Expires && in.Target.Folded && rivals(g.Claim, target):
			// A target that ignores case can lie under two leases that do not, /a/b and /a/B. Either answer is safe.
		case known && m.now < writer.Expires:
			require.False(t, m.state.Fences(g, &in, m.now), "%+v calls off a write of the live %+v", g, writer)
		case rivals(g.Claim, target) || strangers(g.Claim, target):
			require.True(t, m.state.Fences(g, &in, m.now), "%+v lets the stale write %+v land", g, in)
		}
	}
}

func TestTheCommandOfAnEndedLeaseIsDisplacedUnlessThereIsRoomForIt(t *testing.T) {
	t.Parallel()
	on := func(m Mode) Scope { return Scope{Keys: someKeys[:1], Mode: m} }
	for _, c := range []struct {
		granted, ended Mode
		want           bool
	}{
		{Mode{}, Mode{Shared: true}, true},
		{Mode{Shared: true}, Mode{}, true},
		{Mode{Shared: true}, Mode{Shared: true}, false},
		{Mode{Holder: "ann"}, Mode{Holder: "ann"}, true},
		{Mode{Holder: "ann", Reentrant: true}, Mode{Holder: "ann"}, false},
		{Mode{Holder: "ann", Reentrant: true}, Mode{Holder: "bob", Reentrant: true}, true},
		{Mode{Slots: 2, Slot: 1}, Mode{}, true},
		{Mode{Slots: 2, Slot: 1}, Mode{Slots: 2, Slot: 1}, true},
		{Mode{Slots: 2, Slot: 1}, Mode{Slots: 2}, false},
		{Mode{Slots: 2}, Mode{Slots: 3, Slot: 2}, true},
		{Mode{Slots: 3, Slot: 1, Disputed: true}, Mode{Slots: 3, Slot: 2}, true},
	} {
		require.Equal(t, c.want, on(c.granted).Displaces(on(c.ended)), "%+v", c)
	}
}
