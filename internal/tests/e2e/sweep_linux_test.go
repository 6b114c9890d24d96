package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/testhelpers"
)

// killRuns starts runs on locks of their own, kills each whole, and returns their tokens.
func (b *box) killRuns(count int, flags string) (tokens []string) {
	var workers []worker
	for i := range count {
		workers = append(workers, b.greet(b.start(fmt.Sprintf("run --lock dead%d %s --", i, flags), sh(announce+`read _`)...)))
	}
	for _, w := range workers {
		w.orphan(b.t)
		_ = syscall.Kill(w.pid, syscall.SIGKILL) // On etcd it dies with them.
		awaitEnd(b.t, w.pid)
		tokens = append(tokens, w.token)
	}
	return tokens
}

// runUntil runs on an unrelated lock until done says so.
func (b *box) runUntil(done func() bool) {
	for tries := 0; !done(); tries++ {
		require.Less(b.t, tries, 60)
		b.run("run --lock other -- true").ok()
	}
}

func (b *box) names(pattern string) (names []string) {
	paths, err := filepath.Glob(b.path(pattern))
	require.NoError(b.t, err)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

func TestRecordsOfKilledRunsGoByThemselvesUnlessTheTreeMayLive(t *testing.T) {
	testhelpers.Slow(t, "killing many runs")
	b := newBox(t)
	pid, alive := b.strandWorker()
	dead := b.killRuns(11, "--ttl 1m")
	b.write("store/trees/"+dead[0]+".servers", "a server is at work")
	b.run("run --lock other -- true").ok()
	require.GreaterOrEqual(t, len(b.names("store/trees/*")), 5, "one run removes only a few")

	b.runUntil(func() bool { return len(b.names("store/trees/*")) <= 3 && len(b.names("store/live/*")) == 0 })
	b.run("run --lock other -- true").ok()
	require.ElementsMatch(t, []string{alive, dead[0], dead[0] + ".servers"}, b.names("store/trees/*"))
	require.True(t, testhelpers.Alive(pid))
	b.run("run --lock dead1 -- true").exits(0, "half done")
	b.run("run --lock k -- true").exits(0)
	require.False(t, testhelpers.Alive(pid))
}

func TestARunThatCannotSeeATreeLeavesItsRecord(t *testing.T) {
	b := newBox(t)
	_, token := b.strandWorker()
	b.finish(b.elsewhere("run --lock other -- true")).exits(0)
	require.FileExists(t, b.path("store/trees/"+token))
}

func TestOnEtcdTheKeysOfKilledRunsGoByThemselvesButForTheNewest(t *testing.T) {
	testhelpers.Slow(t, "a wait for leases to run out")
	b, server := newEtcdBox(t)
	b = b.with("XDG_STATE_HOME=" + b.path("state"))
	pid, _ := b.strandWorker()
	b.killRuns(20, "--ttl 3s")
	keys := func(prefix string) int {
		return strings.Count(b.etcdctl(server, "get", "--keys-only", "--prefix", prefix), prefix)
	}
	require.Equal(t, 21, keys("/prod/:trees/"))
	time.Sleep(3 * time.Second) // their TTL

	b.runUntil(func() bool { return keys("/prod/:trees/") <= 17 })
	require.Equal(t, 17, keys("/prod/:trees/"))
	require.Zero(t, keys("/prod/:locks/dead3/"))
	records := 0
	require.NoError(t, filepath.WalkDir(b.path("state"), func(path string, _ os.DirEntry, err error) error {
		if filepath.Base(filepath.Dir(path)) == "trees" {
			records++
		}
		return err
	}))
	require.Equal(t, 17, records)
	b.run("run --lock dead4 --lock k --wait 1m -- true").exits(0, "half done")
	require.False(t, testhelpers.Alive(pid))
}

func TestARecordFromAnotherBootGoesOnlyIfThatWasThisMachines(t *testing.T) {
	b := newBox(t)
	b.run("run --lock other -- true").ok()
	ours, theirs := proctree.NewMarks(), proctree.NewMarks()
	ours.Boot, theirs.Boot, theirs.Machine = anotherBoot, anotherBoot, "another"
	if !ours.EndedByReboot(b.dir) {
		t.Skip("nothing proves a reboot here")
	}
	scope := rules.Scope{Keys: []rules.Key{{Kind: rules.KindLock, Name: "k", Label: "k"}}}
	require.NoError(t, trees.File{Store: b.path("store"), Token: 1}.Write(scope, ours))
	require.NoError(t, trees.File{Store: b.path("store"), Token: 2}.Write(scope, theirs))
	testhelpers.Until(t, "a sweep has had time for a record", func() bool {
		b.run("run --lock other -- true").ok()
		return len(b.names("store/trees/*")) < 2
	})
	for range 3 {
		b.run("run --lock other -- true").ok()
	}
	require.Equal(t, []string{"2"}, b.names("store/trees/*"))
}
