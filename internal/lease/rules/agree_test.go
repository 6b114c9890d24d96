package rules

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/wire"
	"github.com/fencepost/fencepost/testhelpers"
)

// oddNames fold to nothing, to one another, or to something longer, or are not text at all.
var oddNames = []string{
	"a", "A", "ab", "a b", " ", ".a", "...", "\u200d", "\u200c\u200d", "\ufeff", "\u202e", "\u206a", "a\u200d", "\u200da", "\u200b", "\u00ad",
	"é", "É", "e\u0301", "\u0301", "\u0338", "ß", "ẞ", "ss", "ﬁ", "fi", "ﬅ", "İ", "ı", "i", "Σ", "ς", "\u212a", "k", "\u0345", "한", "\u1112\u1161\u11ab",
	"／", "\u2215", `\`, "\n", "\r", "\x1e", "\x1b", "\xff", "\xfe", "\xe2\x80", "\ufffd", "😀", "a" + strings.Repeat("\u0301", 40),
}

// drawKeys draws keys that are made of the same few names, so that they often meet.
// They are too few for a State to build its index unasked.
func drawKeys(t *rapid.T) []Key {
	anyName := rapid.StringN(1, 3, -1).Filter(func(name string) bool { return !strings.ContainsAny(name, "/\x00") })
	odd := rapid.SampledFrom(oddNames)
	names := rapid.SliceOfN(rapid.OneOf(odd, odd, odd, anyName), 2, 5).Draw(t, "names")
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Key {
		path := "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(names), 1, 4).Draw(t, "path"), "/")
		if lock, err := LockKey(path); err == nil && rapid.IntRange(0, 5).Draw(t, "kind") == 5 {
			return lock
		}
		key := FileKey(path, rapid.Bool().Draw(t, "folded"))
		if rapid.Bool().Draw(t, "exists") {
			key.Inode, key.Linked = Inode{Dev: 1, Ino: rapid.Uint64Range(1, 3).Draw(t, "inode")}, rapid.Bool().Draw(t, "linked")
		}
		return key
	}), 3, 10).Draw(t, "keys")
}

func drawOp(t *rapid.T, keys []Key, kinds []string, next int64) Op {
	token := Token(next - rapid.Int64Range(1, 4).Draw(t, "age"))
	pathHash := rapid.SampledFrom([]uint64{1, 1, 1, 1, 1, 1, 1, 3}).Draw(t, "store path")
	ask := Claim{
		Scope: Scope{Keys: rapid.SliceOfNDistinct(rapid.SampledFrom(keys), 1, 2, rapid.ID).Draw(t, "wanted")},
		TTL:   time.Duration(rapid.IntRange(1, 30).Draw(t, "ttl")) * 100 * time.Millisecond,
		Tied:  rapid.Bool().Draw(t, "tied"), ClientID: rapid.Uint64Range(1, 3).Draw(t, "holder"),
	}
	if slices.ContainsFunc(ask.Keys, func(key Key) bool { return key.Kind == KindFile }) {
		ask.StorePathHash = pathHash
	}
	target := ask.Keys[0]
	drawMode(t, &ask, someKeys[0], kinds)
	return Op{
		Kind: rapid.SampledFrom([]byte{OpClaim, OpClaim, OpClaim, OpClaim, OpRelease, OpRelease, OpRenew, OpEvict, OpBreak, OpDied, OpStay, OpLeave, OpIntent, OpDone}).Draw(t, "kind"),
		ID:   rapid.SampledFrom([]uint64{0, 1, 2, 3, someProcess.ID()}).Draw(t, "id"), Token: token, Claim: ask, Broken: Breakage{Token: token},
		Intent: Intent{Token: token, Target: target, StorePathHash: pathHash, Temp: Temp{ID: ask.ClientID}},
	}
}

// Each process has a State of its own, which may or may not have built its index or
// started from a snapshot. If two of them disagree about a record, both grant one token.
func TestIndexedUnindexedAndRestoredStatesAgree(t *testing.T) {
	t.Parallel()
	testhelpers.Property(t, func(t *rapid.T) {
		var unindexed, indexed, restored State
		indexed.index = newIndex(0)
		states := []*State{&unindexed, &indexed, &restored}
		counters := slices.Repeat([]leaselog.Counter{{Next: 10, Ceiling: math.MaxInt64}}, len(states))
		keys, kinds := append(drawKeys(t), someKeys[0]), drawKinds(t)
		var now time.Duration
		for range 60 {
			// No place grows old enough for a snapshot to forget it.
			now += time.Duration(rapid.IntRange(0, 1).Draw(t, "pause")) * 150 * time.Millisecond
			var record wire.Writer
			o := drawOp(t, keys, kinds, counters[0].Next)
			if unindexed.held+len(o.Claim.Keys) > scanLimit {
				o = Op{Kind: OpRelease, Token: unindexed.Grants[0].Token} // shared leases pile up
				if !unindexed.CanRenew(o.Token) {
					return
				}
			}
			o.Encode(&record)
			verdicts := make([]Result, len(states))
			for i, s := range states {
				var err error
				verdicts[i], err = s.Apply(record, now, &counters[i])
				require.NoError(t, err)
				require.Equal(t, verdicts[0], verdicts[i], "state %d", i)
				require.Equal(t, unindexed.Snapshot(), s.Snapshot(), "state %d", i)
			}
			for _, key := range keys {
				want := slices.DeleteFunc(slices.Clone(unindexed.Grants), func(g *Grant) bool { return !g.Overlaps(key) })
				require.Equal(t, tokensOf(want), tokensOf(indexed.Overlapping([]Key{key})))
			}
			require.Nil(t, unindexed.index)
			require.NoError(t, restored.Restore(restored.Snapshot(), now))
		}
	})
}

func tokensOf(grants []*Grant) (tokens []Token) {
	for _, g := range grants {
		tokens = append(tokens, g.Token)
	}
	return tokens
}
