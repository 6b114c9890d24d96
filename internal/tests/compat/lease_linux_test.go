package compat

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

type claim struct {
	Kind, Key, Owner, Why, Holder string
	Token, TTLMs                  int64
	Live                          bool
}

func (v version) claims() []claim { return query[[]claim](v, 0, "status") }

func (v version) write(status int, token, name, content string) {
	v.t.Helper()
	c := v.start("write --file", name, token)
	c.Send(content)
	v.finish(status, c)
}

func (v version) read(name string) string {
	v.t.Helper()
	data, err := os.ReadFile(v.path(name))
	require.NoError(v.t, err)
	return strings.TrimSpace(string(data))
}

func requireRising(t *testing.T, older, newer string) {
	t.Helper()
	a, errA := strconv.ParseInt(older, 10, 64)
	b, errB := strconv.ParseInt(newer, 10, 64)
	require.NoError(t, errA)
	require.NoError(t, errB)
	require.Less(t, a, b)
}

func TestLeasesStandAfterAnUpgrade(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		token := old.run(0, "claim --lock DB --file src --ttl 1h --owner ada --why index")
		broken := old.run(0, "claim --file notes --ttl 1h")
		old.run(0, "break --why stuck", broken)
		before := old.claims()
		require.Len(t, before, 2)

		// The first claim rewrites the log, so look on both sides of it.
		require.Equal(t, before, current.claims())
		next := current.run(0, "claim --file notes --ttl 1h")
		requireRising(t, broken, next)
		require.Equal(t, before, current.claims()[:2])
		current.run(3, "claim --file src/a.go")
		current.write(3, broken, "notes", "stale")
		current.write(0, token, "src/a.go", "package a")
		require.Equal(t, "package a", current.read("src/a.go"))
		current.run(0, "renew --ttl 2h", token)
		current.run(0, "release", token)
		current.run(0, "claim --lock db")
	})
}

func TestReadersSlotsHoldersAndHistoryOutlastAnUpgrade(t *testing.T) {
	eachRelease(t, withJobs, func(t *testing.T, old, current version) {
		writer := old.run(0, "claim --file notes --ttl 1h --holder ada")
		old.write(0, writer, "notes", "half")
		old.run(0, "break --why stuck", writer)
		old.run(0, "claim --lock docs --shared --ttl 1h --holder bob")
		old.run(0, "claim --lock gpu --slots 2 --ttl 1h")
		history := old.run(0, "history --json")
		require.Contains(t, history, `"wrote"`)

		require.Equal(t, old.claims(), current.claims())
		require.Equal(t, history, current.run(0, "history --json"))
		require.Contains(t, current.run(0, "claim --file notes --json"), "stuck")
		require.Equal(t, "1", current.run(0, "run --lock gpu --slots 2 -- printenv FENCEPOST_SLOT"))
		current.run(3, "claim --lock docs")
		require.Contains(t, current.run(0, "release --holder bob"), "docs")
		require.Contains(t, current.run(0, "history --json"), `"wrote"`)
	})
}

func TestARunThatWasLeftRunningKeepsItsLease(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		running := old.startJob("run --lock x --file out --ttl 1h")
		current.run(3, "run --file out -- true")
		current.run(0, "run --lock y --file other -- true")
		old.finish(0, running.Child)
		current.run(0, "claim --lock x")
	})
}

func TestAFrozenRunIsTakenOver(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		frozen := old.startJob("run --file src --ttl 1s")
		testhelpers.FreezePid(t, frozen.keeper)
		testhelpers.FreezePid(t, frozen.pid)
		current.run(0, "claim --file src/a.go --wait 1m")
		require.False(t, testhelpers.Alive(frozen.pid))
		require.Equal(t, 4, frozen.Wait())
	})
}

func TestAnOrphanedRunIsStoppedOnlyByAClaimThatConflicts(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		orphan := old.startJob("run --lock x --file src --ttl 1h")
		orphan.orphan(t)
		current.run(0, "claim --lock y --file other")
		require.True(t, testhelpers.Alive(orphan.pid))
		current.run(0, "claim --lock x")
		require.False(t, testhelpers.Alive(orphan.pid))
		require.NoFileExists(t, old.path(".fencepost/trees/"+orphan.token))
	})
}

func TestAnOrphanedRunIsTakenOverAfterItsProjectHasMoved(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		old.dir, current.dir = old.path("before"), old.path("after")
		require.NoError(t, os.Mkdir(old.dir, 0o700))
		orphan := old.startJob("run --file out --ttl 1h")
		orphan.orphan(t)
		require.NoError(t, os.Rename(old.dir, current.dir))
		current.run(0, "run --file out -- true")
		require.False(t, testhelpers.Alive(orphan.pid))
	})
}

// An old binary may fail on what this version has stored, but must grant nothing beside it.
func TestAnOldBinaryMisreadsNoLease(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		orphan := current.startJob("run --lock x --ttl 1h")
		old.run(3, "claim --lock x")
		orphan.orphan(t)
		old.run(0, "claim --lock x")
		require.False(t, testhelpers.Alive(orphan.pid))

		current.run(0, "claim --lock docs --shared --holder ada --ttl 1h")
		require.NotZero(t, old.start("claim --lock docs").Wait())
	})
}
