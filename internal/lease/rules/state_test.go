package rules

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/wire"
	"github.com/fencepost/fencepost/testhelpers"
)

const ttl = time.Hour

func fileKey(path string) Key {
	return Key{Kind: KindFile, Name: path, Label: path}
}

var someKeys = []Key{
	{Kind: KindLock, Name: "a", Label: "A"},
	{Kind: KindLock, Name: "/a", Label: "/a"},
	fileKey("/"), fileKey("/a"), fileKey("/a/b"), fileKey("/a/B"), fileKey("/ab"),
	{Kind: KindFile, Name: "/a/b/c", Label: "/a/B/C", Folded: true},
	{Kind: KindFile, Name: "/x", Label: "/x", Inode: Inode{Dev: 1, Ino: 2}},
	{Kind: KindFile, Name: "/y", Label: "/y", Inode: Inode{Dev: 1, Ino: 2}, Linked: true},
}

// A trial feeds records to a state, and to a model that keeps the same rules the slow way.
type trial struct {
	state   State
	tokens  leaselog.Counter
	now     time.Duration
	leases  map[Token]Grant
	queue   []Place
	intents int
	kinds   []string // of claim
}

func (m *trial) apply(t *rapid.T, o Op) Result {
	var w wire.Writer
	o.Encode(&w)
	v, err := m.state.Apply(w, m.now, &m.tokens)
	require.NoError(t, err)
	return v
}

func (m *trial) someToken(t *rapid.T) Token {
	return Token(m.tokens.Next - rapid.Int64Range(0, 5).Draw(t, "age"))
}

func (m *trial) Live(conflicts func(Grant) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.leases)), func(g Grant) bool { return m.now < g.Expires && conflicts(g) })
}

func (m *trial) claim(t *rapid.T) {
	a := Claim{
		Scope: Scope{Keys: rapid.SliceOfNDistinct(rapid.SampledFrom(someKeys), 1, 3, rapid.ID).Draw(t, "keys")},
		TTL:   time.Duration(rapid.IntRange(1, 20).Draw(t, "ttl")) * 100 * time.Millisecond,
		Tied:  rapid.Bool().Draw(t, "tied"), ClientID: rapid.Uint64Range(1, 3).Draw(t, "holder"),
	}
	if slices.ContainsFunc(a.Keys, func(key Key) bool { return key.Kind == KindFile }) {
		a.StorePathHash = rapid.SampledFrom([]uint64{1, 1, 1, 1, 1, 2}).Draw(t, "store path")
	}
	drawMode(t, &a, someKeys[0], m.kinds)
	id := rapid.Uint64Range(0, 4).Draw(t, "place")
	want, next := m.expected(a, id), Token(m.tokens.Next)
	v := m.apply(t, Op{Kind: OpClaim, ID: id, Claim: a})
	require.Equal(t, want, v.Outcome)
	switch i := slices.IndexFunc(m.queue, func(p Place) bool { return p.ID == id }); {
	case want == Accepted:
		require.Equal(t, next, v.Token)
		m.grant(a, v.Token)
		m.queue = slices.DeleteFunc(m.queue, func(p Place) bool { return p.ID == id })
	case want == Held && i >= 0:
		m.queue[i] = Place{a, id, m.now + PlaceLife}
	case want == Held && id != 0:
		m.queue = append(m.queue, Place{a, id, m.now + PlaceLife})
	}
}

func (m *trial) change(t *rapid.T) {
	token, kind := m.someToken(t), rapid.SampledFrom([]byte{OpRenew, OpRelease, OpBreak, OpEvict}).Draw(t, "kind")
	g, ok := m.leases[token]
	ok = ok && m.mayRenew(g) && (kind != OpEvict || m.now >= g.Expires)
	require.Equal(t, ok, m.apply(t, Op{Kind: kind, Token: token, Broken: Breakage{Token: token}}).Outcome == Accepted)
	if g.Expires = m.now + g.TTL; ok && kind == OpRenew {
		m.leases[token] = g
	} else if ok {
		delete(m.leases, token)
	}
}

func (m *trial) intend(t *rapid.T) {
	in := Intent{Token: m.someToken(t), Target: rapid.SampledFrom(someKeys[2:]).Draw(t, "target"), StorePathHash: 1, Temp: Temp{ID: uint64(m.intents)}}
	ok := m.Live(func(g Grant) bool {
		return g.Token == in.Token && !g.Shared && g.StorePathHash == 1 && slices.ContainsFunc(g.Keys, func(key Key) bool { return Covers(key, in.Target) })
	})
	require.Equal(t, ok, m.apply(t, Op{Kind: OpIntent, Intent: in}).Outcome == Accepted)
	if ok {
		m.intents++
	}
}

func (m *trial) agree(t *rapid.T) {
	requireSafe(t, slices.DeleteFunc(slices.Clone(m.state.Grants), func(g *Grant) bool { return !m.mayRenew(*g) }))
	for _, g := range OnlyLive(slices.Clone(m.state.Grants), m.now) {
		if g.Owner != "ballast" {
			require.Equal(t, m.leases[g.Token], *g)
			m.requireFenced(t, g)
		}
	}
	require.False(t, m.Live(func(g Grant) bool { return m.state.Find(g.Token) == nil }), "a live lease is lost")
	require.Len(t, m.state.Intents, m.intents, "only DONE drops an intent")
}

func TestTheStateMachineKeepsTheRules(t *testing.T) {
	t.Parallel()
	testhelpers.Property(t, func(t *rapid.T) {
		m := &trial{tokens: leaselog.Counter{Next: 10, Ceiling: math.MaxInt64}, leases: map[Token]Grant{}, kinds: drawKinds(t)}
		if rapid.Bool().Draw(t, "indexed") {
			a := Claim{TTL: ttl, Owner: "ballast"}
			for i := range scanLimit + 1 {
				a.Keys = append(a.Keys, Key{Kind: KindLock, Name: fmt.Sprint(i), Label: fmt.Sprint(i)})
			}
			m.apply(t, Op{Kind: OpClaim, Claim: a})
			m.tokens.Next += 10
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.agree, "claim": m.claim, "claim again": m.claim, "change": m.change, "intend": m.intend,
			"wait": func(t *rapid.T) {
				m.now = min(m.now+time.Duration(rapid.IntRange(1, 10).Draw(t, "tenths"))*100*time.Millisecond, placeMemory)
			},
			"die": func(t *rapid.T) {
				holder := rapid.Uint64Range(1, 3).Draw(t, "holder")
				m.apply(t, Op{Kind: OpDied, ID: holder})
				maps.DeleteFunc(m.leases, func(_ Token, g Grant) bool { return g.Tied && g.ClientID == holder })
			},
			"a holder's process dies": func(t *rapid.T) {
				m.apply(t, Op{Kind: OpDied, ID: someProcess.ID()})
				maps.DeleteFunc(m.leases, func(_ Token, g Grant) bool { return g.Process == someProcess })
			},
			"rotate": func(t *rapid.T) {
				snapshot := m.state.Snapshot()
				require.NoError(t, m.state.Restore(snapshot, m.state.now))
				require.Equal(t, snapshot, m.state.Snapshot())
			},
		})
	})
}

func TestTheQueueIsBoundedAndForgetsTheDead(t *testing.T) {
	var s State
	tokens, a := leaselog.Counter{Ceiling: 1}, Claim{Scope: Scope{Keys: someKeys[:1]}, TTL: ttl}
	for id := range uint64(maxPlaces + 10) {
		s.claim(&a, id, &tokens)
	}
	require.Len(t, s.queue, maxPlaces)
	require.False(t, s.NeedsPlace(&a, 5000, s.now), "a waiter would append for ever")
	s.now = PlaceLife + placeMemory
	require.True(t, s.NeedsPlace(&a, 5000, s.now))
	s.claim(&a, 5000, &tokens)
	require.Len(t, s.queue, 1)
}

// FuzzRecords folds two arbitrary records into an arbitrary snapshot.
func FuzzRecords(f *testing.F) {
	var s State
	tokens := leaselog.Counter{Next: 1, Ceiling: 9}
	for i, o := range []Op{
		{Kind: OpClaim, Claim: Claim{Scope: Scope{Keys: someKeys[3:], StorePathHash: 1}, TTL: ttl, Owner: "o", Why: "w", Tied: true, ClientID: 1}},
		{Kind: OpClaim, ID: 7, Claim: Claim{Scope: Scope{Keys: someKeys, StorePathHash: 1}, TTL: ttl}},
		{Kind: OpClaim, Claim: Claim{Scope: Scope{Keys: someKeys[:1], Mode: Mode{Slots: 2, Holder: "h", Reentrant: true}}, TTL: ttl, Process: someProcess}},
		{Kind: OpClaim, ID: 8, Claim: Claim{Scope: Scope{Keys: someKeys[:2], Mode: Mode{Shared: true}}, TTL: ttl}},
		{Kind: OpEvict, Token: 2},
		{Kind: OpIntent, Intent: Intent{Token: 1, Target: someKeys[4], StorePathHash: 1}},
		{Kind: OpRenew, Token: 1}, {Kind: OpStay, ID: 7}, {Kind: OpDied, ID: 2}, {Kind: OpBreak, Broken: Breakage{1, "by", "why"}}, {Kind: OpDone},
	} {
		var w wire.Writer
		o.Encode(&w)
		f.Add(s.Snapshot(), []byte(w), []byte(fmt.Sprint("r", i)))
		_, err := s.Apply(w, 1, &tokens)
		require.NoError(f, err)
	}
	f.Fuzz(func(t *testing.T, snapshot string, first, second []byte) {
		var s State
		if s.Restore(snapshot, 1) != nil {
			return
		}
		tokens := leaselog.Counter{Next: 1 << 61, Ceiling: 1<<61 + 9}
		for _, record := range [][]byte{first, second} {
			_, _ = s.Apply(record, 2, &tokens)
		}
		snapshot = s.Snapshot()
		require.NoError(t, s.Restore(snapshot, s.now), "what a state writes, it can read")
		require.Equal(t, snapshot, s.Snapshot())
	})
}
