package holders

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/process"
	"github.com/fencepost/fencepost/testhelpers"
)

func living(t *testing.T, r Register, conversation string) Entry {
	p, _ := process.Find(os.Getpid())
	e := r.Entry(Holder{Agent: "codex", Conversation: conversation, PID: p.PID, Started: p.Started, Space: p.Space})
	require.NoError(t, e.Join())
	return e
}

func TestAnyIDStaysInsideTheRegister(t *testing.T) {
	r := In(testhelpers.TempDir(t))
	e := living(t, r, "../../x\x00")
	require.Equal(t, filepath.Join(r.dir, holdersDir), filepath.Dir(e.dir))
	require.Equal(t, []Entry{e}, r.All())
}

func TestAHolderIncludesItsPartsAndNoLongerID(t *testing.T) {
	h := Holder{Agent: "codex", Conversation: "c", PID: 12}
	require.True(t, Includes(h.ID(), h.SubHolder("reviewer")))
	require.Equal(t, h.SubHolder("reviewer"), h.SubHolder(h.SubHolder("reviewer")))
	require.False(t, Includes(h.ID(), "codex:c@123"))
	require.False(t, Includes("", ""))
}

func TestPruneTakesDeadAndIdleHoldersAndOldChanges(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Wine cannot remove a directory with os.RemoveAll")
	r := In(testhelpers.TempDir(t))
	active, idle := living(t, r, "active"), living(t, r, "idle")
	reused := active.Holder
	reused.Started++
	require.NoError(t, r.Entry(reused).Join())
	require.NoError(t, active.Changed("new", "", false))
	require.NoError(t, active.Changed("old", "", false))
	long := time.Now().Add(-2 * maxAge)
	for _, path := range []string{filepath.Join(idle.dir, holderFile), idle.dir, filepath.Join(r.dir, changesDir, nameOf("old"))} {
		require.NoError(t, os.Chtimes(path, long, long))
	}
	r.Prune()
	require.Len(t, list(filepath.Join(r.dir, holdersDir), "", ""), 1)
	require.True(t, active.Touch())
	require.Len(t, list(filepath.Join(r.dir, changesDir), "", ""), 1)
}

func TestAHoldersMemoryIsBoundedWithinOneTurn(t *testing.T) {
	t.Parallel()
	e := living(t, In(testhelpers.TempDir(t)), "c")
	require.NoError(t, e.Remember("first", Seen{}))
	for i := range maxFiles + 50 {
		require.NoError(t, os.Link(e.file(seenPrefix, "first"), e.file(seenPrefix, fmt.Sprint("link", i))))
		if i%500 == 0 { // Windows allows a file 1,023 links.
			require.NoError(t, e.Remember("first", Seen{}))
		}
	}
	name := "n"
	for i := 0; !isTimeToTrim(name); i++ {
		name = fmt.Sprint(i)
	}
	require.NoError(t, e.Remember(name, Seen{}))
	require.Len(t, list(e.dir, seenPrefix, ""), maxFiles+1)
	for i := range 2 * maxOthers {
		require.NoError(t, e.Begin(fmt.Sprint(i), Call{Kind: Running}))
	}
	require.Len(t, list(filepath.Join(e.dir, callsDir), "", ""), maxOthers+1)
}

func TestTheFirstFormatStillReads(t *testing.T) {
	r := In("testdata/store-1")
	h := Holder{Agent: "codex", Conversation: "c1", PID: 4242, Started: 777, Space: "pid:[1]", Since: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), Inherited: "ci"}
	seen := Seen{Path: "/srv/app/a.txt", Digest: "d1", Version: "6@1", Missed: true, MissedBy: "gemini (pid 7)", Told: true, Edit: Edit{Edited: true}}
	e := r.Entry(h)
	registered, _ := e.Registered()
	require.Equal(t, h, registered)
	got, _ := e.Seen(seen.Path)
	require.Equal(t, seen, got)
	change, _ := r.LastChange(seen.Path)
	require.Equal(t, Change{By: h, At: h.Since, Version: "6@1"}, change)
	require.Equal(t, []string{"/srv/lib/.git/fencepost"}, e.Linked())
	require.True(t, e.HasSubagent("s1") && e.Is(Stopped) && e.Is(Calling))
	_, ran := LastRan("testdata/store-1", "codex")
	require.True(t, ran)
}
