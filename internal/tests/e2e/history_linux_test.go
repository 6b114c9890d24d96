package e2e

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

type leaseEvent struct {
	At                        time.Time
	Event, Owner, Holder, Why string
}

func (r result) story() (story []string) {
	r.t.Helper()
	for _, e := range decode[[]leaseEvent](r.exits(0)) {
		require.WithinDuration(r.t, time.Now(), e.At, 10*time.Minute)
		story = append(story, e.Owner+" "+e.Event)
	}
	return story
}

func TestHistoryTellsWhoHeldWhatAndHowItEnded(t *testing.T) {
	b := newBox(t)
	require.Equal(t, "[]", b.run("history --json").exits(0).stdout)
	b.requireEmpty()

	token := b.run("claim --file src --owner ann --holder a1").ok()
	b.run("write --file src/x", token).exits(0)
	b.run("release", token).exits(0)
	b.run("break --why stuck", b.run("claim --lock db --owner bob").ok()).exits(0)
	b.run("run --lock job --owner cy -- true").ok()

	anns := []string{"ann granted", "ann wrote", "ann released"}
	require.Equal(t, append(anns, "bob granted", "bob broken", "cy granted", "cy released"), b.run("history --json --since 1h").story())
	require.Equal(t, anns, b.run("history --json --holder a1").story())
	require.Equal(t, anns, b.run("history --json --file src/x").story())
	require.Equal(t, []string{"ann granted", "ann released"}, b.run("history --json --file src/y").story())
	require.Empty(t, b.run("history --json --since 0s --lock db").story())
	require.Contains(t, b.run("history --lock db").ok(), `("stuck")`)
	first := decode[[]map[string]json.RawMessage](b.run("history --json"))[0]
	require.Equal(t, []string{"at", "event", "holder", "owner", "resources", "token", "why"}, slices.Sorted(maps.Keys(first)))
	b.run("history --since 5").refused(1, "--since")
}

func TestHistoryShowsADeathThatNobodyRecorded(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --owner cy --")
	job.Freeze()
	kill(t, job.keeper)
	testhelpers.Until(t, "the death shows", func() bool { return slices.Contains(b.run("history --json").story(), "cy died") })
}

func TestHistoryFollowsEventsAsTheyHappen(t *testing.T) {
	b := newBox(t)
	follower := b.start("history --follow --json")
	// A holder makes the log rotate before the claim, and again once it is over.
	b.run("claim --lock a --ttl 1s --holder h").exits(0)
	next := func() string { return decode[leaseEvent](result{t: t, stdout: follower.Line()}).Event }
	require.Equal(t, "granted", next())
	require.Equal(t, "expired", next())
	b.run("release", b.run("claim --lock a").exits(0).stdout).exits(0)
	require.Equal(t, "granted", next())
	require.Equal(t, "released", next())
}

// spendSegment cuts a record short, so that the next claim rotates the log and saves its history.
func (b *box) spendSegment() { b.script(`printf '\036\001' >>"$(echo store/log/[1-9]*)"`).ok() }

func TestHistoryShowsNoPasswordAndNoControlCharacter(t *testing.T) {
	b := newBox(t)
	const hostile = "\x1b]0;title\a\u009b2J\nforged"
	token := b.run("claim --holder h --lock", hostile, "--owner", hostile, "--why", "psql postgres://me:hunter2@db/x "+hostile).ok()
	check := func() {
		for _, line := range []string{"history", "history --json"} {
			out := b.run(line).ok()
			require.Contains(t, out, "postgres://me:***@db/x")
			require.NotRegexp(t, "hunter2|\x1b|\a|\u009b|\nforged", out)
		}
	}
	check()
	b.run("release", token).exits(0)
	b.spendSegment()
	b.run("claim --lock next").ok()
	check()
	require.Contains(t, b.read("store/history/1"), "postgres")
	require.NotContains(t, b.read("store/history/1"), "hunter2")
}

func TestUsersOfAGroupsStoreShareItsHistory(t *testing.T) {
	b, ann, bob := newBoxOfMembers(t)
	bob.owns("store", 0o770|fs.ModeSetgid)
	b.run("break --why stuck", b.run("claim --lock a --owner root --holder r").ok()).exits(0)
	b.spendSegment()
	ann.run("release", ann.run("claim --lock a --owner ann --holder a").exits(0, "stuck").stdout).exits(0)
	b.spendSegment()
	bob.run("release", bob.run("claim --lock a --owner bob --holder b").ok()).exits(0)
	require.Equal(t, []string{"root granted", "root broken", "ann granted", "ann released", "bob granted", "bob released"}, ann.run("history --json").story())
	files, err := os.ReadDir(filepath.Join(b.path("store"), "history"))
	require.NoError(t, err)
	require.Len(t, files, 1)
}
