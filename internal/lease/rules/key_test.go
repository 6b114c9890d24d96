package rules

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestSpellingsOfALockNameAreOneLock(t *testing.T) {
	for _, name := range []string{"café", " CAFÉ\t", "cafe\u0301", "CAFE\u0301"} {
		key, err := LockKey(name)
		require.NoError(t, err)
		require.Equal(t, Key{Kind: KindLock, Name: "café", Label: strings.TrimSpace(name)}, key)
	}
	upper, _ := LockKey("ΟΔΟΣ")
	lower, _ := LockKey("οδος")
	require.True(t, Overlaps(upper, lower), "a final sigma is a sigma")
}

func TestFoldJoinsWhatAVolumeMayTakeForOneName(t *testing.T) {
	for a, b := range map[string]string{"README": "readme", "Straße": "STRASSE", "É": "e\u0301", "ΟΔΟΣ": "οδος", "ﬁle": "FILE", ".g\u200cit": ".git", "\u212a": "k"} {
		require.Equal(t, FoldCase(a), FoldCase(b))
	}
	require.NotEqual(t, FoldCase("e"), FoldCase("é"))
}

func TestAReusedInodeNumberIsNoConflict(t *testing.T) {
	a, b := Key{Kind: KindFile, Name: "/a", Inode: Inode{1, 2}}, Key{Kind: KindFile, Name: "/b", Inode: Inode{1, 2}}
	require.False(t, Overlaps(a, b))
	b.Linked = true
	require.True(t, Overlaps(a, b))
	require.False(t, Covers(a, b))
}

func TestTheIndexFindsExactlyWhatOverlaps(t *testing.T) {
	keys := rapid.Custom(func(t *rapid.T) Key {
		label := "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "A", "ab", "É"}), 0, 3).Draw(t, "names"), "/")
		key := Key{Kind: rapid.SampledFrom([]Kind{KindFile, KindFile, KindLock}).Draw(t, "kind"), Name: label, Label: label,
			Folded: rapid.Bool().Draw(t, "folded"), Inode: Inode{Ino: rapid.Uint64Range(0, 3).Draw(t, "inode")}, Linked: rapid.Bool().Draw(t, "linked")}
		if key.Folded {
			key.Name = FoldCase(label)
		}
		return key
	})
	testhelpers.Property(t, func(t *rapid.T) {
		index, owned := newIndex(0), rapid.SliceOf(rapid.SliceOfN(keys, 1, 3)).Draw(t, "owned")
		grants := make([]Grant, len(owned))
		for owner := range owned {
			grants[owner].Token, grants[owner].Keys = Token(owner), owned[owner]
			index.add(&grants[owner])
		}
		for owner := range owned {
			probe := keys.Draw(t, "probe")
			want, got := map[int]bool{}, map[int]bool{}
			for other := owner; other < len(owned); other++ {
				if slices.ContainsFunc(owned[other], func(key Key) bool { return Overlaps(probe, key) }) {
					want[other] = true
				}
			}
			index.visit(&probe, func(g *Grant) bool { got[int(g.Token)] = true; return true })
			require.Equal(t, want, got)
			index.remove(&grants[owner])
		}
		require.Zero(t, len(index.locks)+len(index.inodes)+len(index.root.children), "nothing is left behind")
	})
}
