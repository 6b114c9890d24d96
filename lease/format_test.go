package lease

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// testdata/v1 holds every kind of record, and an INIT with every kind of entry.
// Stores like it are on users' disks, so it is never regenerated.
func TestAStoreOfFormatOneStillOpens(t *testing.T) {
	w := newWorld(t)
	w.Boot = "sample boot"
	for name, data := range contents(t, filepath.Join("testdata", "v1", "log")) {
		w.put(".fencepost/log/"+name, data)
	}
	status := w.status()
	require.Len(t, status.Leases, 2)
	first := status.Leases[0].Token
	for i := range status.Leases {
		status.Leases[i].ExpiresAt = time.Time{}
	}
	db, src := Claim{KindLock, "a", "A"}, Claim{KindFile, "/a/b/c", "/a/B/C"}
	require.Equal(t, Status{
		Leases: []Lease{
			{Token: first, Claims: []Claim{db}, Owner: "ann", Why: "line one\nline two", HolderID: "a1", TTL: time.Minute, Remaining: time.Minute, Live: true},
			{Token: first + 1, Claims: []Claim{src, {KindFile, "/y", "/y"}}, Owner: "bob", HolderID: "b2", TTL: ttl, Remaining: ttl, Tied: true, Live: true},
		},
		Waiters: []Waiter{{Owner: "cy", Why: "next", Claims: []Claim{db}}},
	}, status)

	s := w.open()
	require.ErrorContains(t, s.Check(ctx, first+2), `broken by "dee" ("before the rotation")`)
	require.ErrorContains(t, s.Check(ctx, first+5), `broken by "dee" ("after it")`)
	state := w.rawLog().read()
	linked := rules.Key{Kind: rules.KindFile, Name: "/y", Label: "/y", Inode: rules.Inode{Dev: 1, Ino: 2}, Linked: true}
	require.Equal(t, linked, state.Find(rules.Token(first + 1)).Keys[1])
	require.Equal(t, []rules.Intent{{
		Token:  rules.Token(first + 1),
		Target: rules.Key{Kind: rules.KindFile, Name: "/a/b/c", Label: "/a/B/C", Folded: true},
		Temp:   rules.Temp{Dir: "/a/B", DirIno: 8, ID: 9}, Store: "/store", StorePathHash: 5,
	}}, state.Intents)
	require.GreaterOrEqual(t, w.claim(s, request(Lock("new"))), first+6)
}

// testdata/v1-extended holds shared claims, slots and holders, both in an INIT and
// in records. It is never regenerated either.
func TestAStoreWithReadersSlotsAndHoldersStillOpens(t *testing.T) {
	w := newWorld(t)
	w.Boot = "sample boot"
	w.pass(time.Second)
	for name, data := range contents(t, filepath.Join("testdata", "v1-extended", "log")) {
		w.put(".fencepost/log/"+name, data)
	}
	state := w.rawLog().read()
	var modes []rules.Mode
	for _, g := range state.Grants {
		modes = append(modes, g.Mode)
	}
	require.Equal(t, []rules.Mode{
		{Shared: true, Holder: "ann"}, {Slots: 3}, {Slots: 2, Slot: 1, Disputed: true, Holder: "bob", Reentrant: true}, {Shared: true},
	}, modes)
	require.Equal(t, rules.Process{PID: 4321, Started: 99, Space: "elsewhere"}, state.Grants[2].Process)
	require.Equal(t, []Waiter{{Claims: []Claim{{KindLock, "gpu", "gpu"}}, Holder: "cy", Slots: 3}}, w.status().Waiters)
	require.GreaterOrEqual(t, w.claim(w.open(), shared(request(Lock("docs")))), Token(state.Grants[0].Token+5))
}
