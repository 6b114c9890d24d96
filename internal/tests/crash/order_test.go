//go:build linux && (amd64 || arm64)

package crash

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestEverythingIsDurableBeforeItIsReportedOrActedOn(t *testing.T) {
	testhelpers.Slow(t, "playing every scenario a second time")
	t.Parallel()
	var applied []rule
	for _, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			w, _ := sc.play(t)
			sc.finish(w, result{})
			for r := range w.applied {
				applied = append(applied, r)
			}
		})
	}
	assert.Subset(t, applied, allRules, "a rule was never put to the test")
}

// Steps that run side by side could keep to the rules by luck. Here each sync in turn is
// slow, so that whatever does not wait for it gets ahead.
func TestNoStepGetsAheadOfASlowSyncThatItNeeds(t *testing.T) {
	t.Parallel()
	for _, slow := range []string{"/" + runID, ".tmp", "/fence", "/" + runID + "/2", "/workspaces"} {
		t.Run(filepath.Base(slow), func(t *testing.T) {
			t.Parallel()
			w, delayed := newWorld(t), false
			w.must(w.job(tidy)...)
			w.delay = func(c call) time.Duration {
				if c.op != opSync || !strings.HasSuffix(c.path, slow) {
					return 0
				}
				delayed = true
				return 200 * time.Millisecond
			}
			w.must(w.job(tidy)...)
			assert.True(t, delayed)
		})
	}
}

func TestANewWorkspaceRootIsDurableBeforeTheCommandStarts(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(w.runArgs(tidy, "--workspace-root", filepath.Join(w.dir, "elsewhere", "root"))...)
	assert.True(t, w.applied[beforeCommand])
}

func TestTheStoresOwnWorkspaceRootIsDurableEvenIfItsMakerDied(t *testing.T) {
	t.Parallel()
	made := false
	named("first run").suffer(t, mishaps[0], opSync, func(s step) bool {
		made = made || s.is(opMkdir, "/workspaces")
		return made && s.op == opSync
	})
}

func TestGCSyncsThePurgeOfOneThatDied(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(w.runArgs(untidy)...)
	w.crash(opSync, "/workspaces", purgeArgs...)
	w.must(gcArgs...)
	assert.True(t, w.applied[purgeBeforeForget])
}

func TestGCSyncsAHeadThatItMakesItself(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(afterCrash(opSync, "/job", gcArgs)(w)...)
	assert.True(t, w.applied[headBeforeRemoval])
}

func named(name string) scenario {
	return scenarios[slices.IndexFunc(scenarios, func(sc scenario) bool { return sc.name == name })]
}

// TestKnownHardSteps keeps out of the sample's hands those cases of the matrix
// that some check or sync exists for.
func TestKnownHardSteps(t *testing.T) {
	testhelpers.Slow(t, "tracing dozens of runs")
	t.Parallel()
	for _, c := range []struct {
		promise, scenario, mishap string
		op                        op
		suffix                    string
		nth                       int
	}{
		{"a store that a dead process made is synced", "first run", "KILL", opSync, "/store", 1},
		{"a dead fencer's commit is synced", "fence try", "KILL", opSync, "", 2},
		{"a dead reconciler's abort is synced", "recover an unrecorded fence", "KILL", opSync, "/job/2", 1},
		{"a dead reconciler's proof is synced", "recover with no exit", "KILL", opSync, "/job/2", 1},
		{"a dead operator's decision is synced", "abandon a lost fence", "KILL", opSync, "/job/2", 1},
		{"a restored attempt is synced", "abandon a lost attempt", "KILL", opSync, "/job", 1},
		{"a half-abandoned attempt gets no proof", "abandon a lost attempt", "KILL", opLink, "/abandoned", 1},
		{"a damaged decision is replaced in one step", "abandon over a damaged decision", "KILL", opSync, "/.abandoned-*", 1},
		{"a dead gc's trash is synced", "gc of a generated id", "KILL", opSync, "/auto-*", 1},
		{"gc deletes no trash that it could not sync", "gc of a generated id", "EIO", opSync, "/auto-*", 1},
		{"gc never leaves a proof alone", "gc", "KILL", opUnlink, "/proof", 1},
		{"gc never leaves an identity alone", "gc", "KILL", opUnlink, "/identity", 1},
		{"gc reports what it cannot remove", "gc", "EIO", opUnlink, "/fence.sqlite", 1},
		{"a failed look at the head is no empty run", "later run", "EIO", opOpen, "/head", 1},
		{"a failed commit is no proof", "recover with no exit", "EIO", opUnlink, "-journal", 1},
		{"a failed disposal is no proof", "recover with no exit", "EIO", opRmdir, ".2.*", 1},
		{"a failed sync is no proof", "recover with no exit", "EIO", opSync, "/job/2", 1},
		{"no command starts without its identity", "first run", "ENOSPC", opLink, "/identity", 1},
		{"no command starts without its workspace record", "first run", "ENOSPC", opLink, "/workspace", 1},
		{"an exit that is not recorded is no success", "first run", "ENOSPC", opLink, "/exit", 1},
		{"the search for the latest epoch survives gc", "recover with no exit", "freeze", opStat, "/job/3", 1},
		{"a controller takes a freed epoch and runs nothing", "later run", "freeze", opMkdir, "/job/3", 1},
		{"a controller loses the race for its identity", "later run", "freeze", opLink, "/identity", 1},
		{"a controller is fenced before it holds", "first run", "freeze", opUnlink, "/.identity-*", 1},
		{"a controller's attempt is collected before it reports", "later run", "freeze", opSync, "/job/3", 4},
		{"a reconciler's attempt is collected before it fences", "recover with no exit", "freeze", opStat, "/fence.sqlite", 1},
		{"a reconciler's attempt is collected before its proof", "recover with no exit", "freeze", opCreate, "/.proof-*", 1},
		{"a gc is overtaken by another", "gc", "freeze", opRename, "/.gone-*", 1},
	} {
		t.Run(c.promise, func(t *testing.T) {
			t.Parallel()
			seen := 0
			m := mishaps[slices.IndexFunc(mishaps, func(m mishap) bool { return m.name == c.mishap })]
			named(c.scenario).suffer(t, m, c.op, func(s step) bool {
				if s.is(c.op, c.suffix) && (c.suffix != "" || s.path == "") {
					seen++
				}
				return seen == c.nth
			})
		})
	}
}

// TestTheTracerSeesEveryChangeThatStraceSees holds the matrix's list of steps against
// a witness that is told of no system call by name.
func TestTheTracerSeesEveryChangeThatStraceSees(t *testing.T) {
	testhelpers.Slow(t, "tracing every call twice")
	t.Parallel()
	strace := testhelpers.Need(t, "strace")
	harmless := regexp.MustCompile(`^(execve|open|.*stat|readlink|f?access|getdents|p?read|close|fcntl|flock|lseek|epoll_ctl|getcwd|dup|mmap|inotify)`)
	for _, name := range []string{"first run", "recover a hot journal", "abandon a lost attempt", "gc with purge"} {
		w := newWorld(t)
		_, steps := w.try(nil, named(name).prepare(w)...)
		changes := slices.DeleteFunc(steps, func(s step) bool { return !changesFile(scenario{}, s) })

		w = newWorld(t)
		log := filepath.Join(testhelpers.TempDir(t), "trace")
		args := slices.Concat([]string{"-ff", "-y", "-o", log, w.binary, "--store", w.store}, named(name).prepare(w))
		if out, err := exec.Command(strace, args...).CombinedOutput(); err != nil {
			require.Contains(t, string(out), "ptrace")
			testhelpers.Missing(t, "permission to trace a child")
		}
		var seen []string
		threads, _ := filepath.Glob(log + ".*")
		for _, thread := range threads {
			data, err := os.ReadFile(thread)
			require.NoError(t, err)
			for line := range strings.Lines(string(data)) {
				ours := strings.Contains(line, w.dir) && !strings.Contains(line, w.dir+"/ran") && !strings.Contains(line, "<pipe:")
				if ours && (!harmless.MatchString(line) || strings.Contains(line, "O_CREAT")) {
					seen = append(seen, line)
				}
			}
		}
		assert.Len(t, seen, len(changes), "%s: %v", name, changes)
	}
}
