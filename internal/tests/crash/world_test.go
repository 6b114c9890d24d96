//go:build linux && (amd64 || arm64)

package crash

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

// A world is a directory in which every command runs under the tracer.
type world struct {
	t                  *testing.T
	binary, dir, store string
	journal            journal.Journal
	survivor           *testhelpers.Child       // a process that truly keeps an attempt held
	delay              func(call) time.Duration // see trace

	disk                 disk
	applied              map[rule]bool
	lastingHead          map[string]int
	rewritten, committed map[string]bool // fences
	// phantoms are attempts under a name that gc had freed. created are those in which
	// the running command has made a fence, and exits those whose keeper recorded one.
	phantoms, created, exits map[string]bool

	// These are set where attempts publish: the path, a job that publishes to it, and the
	// name from which each epoch's output took its place.
	result      string
	publisher   []string
	renamedFrom map[int]string
}

func newWorld(t *testing.T) *world {
	dir := testhelpers.TempDir(t)
	store := filepath.Join(dir, "new", "store")
	return &world{
		t: t, binary: testhelpers.Binary(t, "cmd/fencepost"), dir: dir, store: store, journal: journal.In(store),
		disk: newDisk(), applied: map[rule]bool{}, lastingHead: map[string]int{}, rewritten: map[string]bool{},
		committed: map[string]bool{}, phantoms: map[string]bool{}, exits: map[string]bool{},
	}
}

// A step is a call, named so that it is the same in every world.
type step struct {
	by   string
	op   op
	path string
	nth  int // of the calls that agree in all else
}

func (s step) String() string { return fmt.Sprintf("%s %s %s #%d", s.by, s.op, s.path, s.nth) }

// is reports whether the step is of a kind, on a path that ends so.
func (s step) is(o op, suffix string) bool { return s.op == o && strings.HasSuffix(s.path, suffix) }

// procDir is the one path outside a world that makes a step. A scan lists it as often as it must.
const procDir = "/proc"

var randomPart = regexp.MustCompile(`[0-9a-f]{20,32}|[A-Z2-7]{26}|1_\d{13}\w+|(pid-)\d+`)

// A fault decides what becomes of each step of a command.
type fault func(step) verdict

func killAt(o op, suffix string) fault {
	return func(s step) verdict { return verdict{kill: s.is(o, suffix), killFirst: s.is(o, suffix)} }
}

func failing(matches func(step) bool) fault {
	return func(s step) verdict {
		if matches(s) {
			return verdict{errno: unix.EIO}
		}
		return verdict{}
	}
}

// try runs fencepost with a fault, which may be nil.
func (w *world) try(f fault, args ...string) (result, []step) {
	w.t.Helper()
	return w.run(f != nil, f, args)
}

// run is try, and its steps include all that only look if looks is set.
func (w *world) run(looks bool, f fault, args []string) (result, []step) {
	w.t.Helper()
	var steps []step
	var atPrint disk
	counts, created, parts := map[step]int{}, map[string]bool{}, callers{}
	r := trace(w.t, looks, append([]string{w.binary, "--store", w.store}, args...), w.delay, func(c call) verdict {
		if c.op.onFile() && c.path != w.dir && c.path != procDir && !under(w.dir, c.path) {
			return verdict{skip: c.op == opSync}
		}
		s := step{by: parts.of(c, w.binary), op: c.op, path: randomPart.ReplaceAllString(strings.TrimPrefix(c.path, w.dir), "${1}*")}
		if s.by == byOther {
			w.observeCommand(c)
			return verdict{}
		}
		counts[s]++
		s.nth = counts[s]
		steps = append(steps, s)
		if f != nil {
			if v := f(s); v != (verdict{}) {
				return v
			}
		}
		if c.op == opPrint && atPrint.names == nil {
			atPrint = w.disk.clone()
		}
		w.created = created
		w.checkPublishing(c)
		w.observe(s, c)
		// The disk's model is what counts, so a real sync would only cost time.
		return verdict{skip: c.op == opSync}
	})
	if atPrint.names != nil {
		w.checkOutput(atPrint, args, r)
	}
	return r, steps
}

// observe sees a call that is let through.
func (w *world) observe(s step, c call) {
	switch dir := filepath.Dir(c.path); {
	case s.by == byKeeper && c.op == opExec && exists(w.store):
		w.checkStart()
	case s.is(opOpen, "/fence/fence.sqlite"):
		identity, _ := os.ReadFile(filepath.Join(filepath.Dir(dir), "identity"))
		if strings.Contains(string(identity), `"setup":null`) || len(identity) == 0 && exists(c.path) {
			w.t.Errorf("%s opens a fence that is not on record", s)
		}
	case takesEffect(c):
		w.checkOrder(c)
		if w.disk.apply(c); c.op == opSync {
			w.noteHeads()
		} else if c.op == opCreate && filepath.Base(dir) == "fence" {
			w.created[filepath.Dir(dir)] = true
		} else if s.by == byKeeper && s.is(opLink, "/exit") {
			w.exits[dir] = true
		}
	}
}

// checkOutput requires that what a command printed was durable by then.
func (w *world) checkOutput(then disk, args []string, r result) {
	defer func(now disk) { w.disk = now }(w.disk)
	w.disk = then
	switch args[1] {
	case "create":
		if strings.Contains(r.stdout, "nonce") {
			w.needThere(fenceBeforeSaid, w.bareFence())
		}
	case "try":
		if strings.Contains(r.stdout, `"fenced"`) {
			w.needClosed(fenceBeforeSaid, w.bareFence())
		}
	case "recover", "abandon":
		for _, report := range reportsIn(r.stdout) {
			if a := w.journal.Run(report.RunID).Attempt(report.Epoch); report.Settled() && exists(a.Dir) {
				w.needVerdict(verdictBeforeSaid, a)
			}
		}
	}
}

func reportsIn(stdout string) (reports []attempt.Report) {
	if !strings.HasPrefix(stdout, "[") {
		stdout = "[" + stdout + "]"
	}
	_ = json.Unmarshal([]byte(stdout), &reports)
	return reports
}

// must runs fencepost with no fault, and requires success.
func (w *world) must(args ...string) string {
	w.t.Helper()
	r, _ := w.try(nil, args...)
	require.Zero(w.t, r.status, "%v: %s", args, r)
	return r.stdout
}

// crash runs fencepost, and kills it and its keeper at a step.
func (w *world) crash(o op, suffix string, args ...string) {
	w.t.Helper()
	// A controller syncs its run's directory while another thread makes the fence. That
	// one waits for the kill, so that every world is left in the same state.
	defer func(before func(call) time.Duration) { w.delay = before }(w.delay)
	if o == opSync && suffix == "/"+runID {
		w.delay = func(c call) time.Duration {
			if c.op == opCreate && strings.Contains(c.path, "/.fence-") {
				return testhelpers.Patience
			}
			return 0
		}
	}
	r, _ := w.run(false, killAt(o, suffix), args)
	require.Equal(w.t, 137, r.status, "%v: %s", args, r)
}

const runID = "job"

// The commands of an attempt. Each logs its epoch, with shell built-ins alone.
const (
	tidy   = `echo "$FENCEPOST_RUN_ID $FENCEPOST_EPOCH" >>"$0"`
	untidy = tidy + `; echo data >"$FENCEPOST_WORKSPACE/file"`
)

func (w *world) runArgs(script string, flags ...string) []string {
	return slices.Concat([]string{"attempt", "run"}, flags, []string{"--", "/bin/sh", "-c", script, filepath.Join(w.dir, "ran")})
}

func (w *world) job(script string) []string { return w.runArgs(script, "--run-id", runID) }

var (
	recoverArgs = []string{"attempt", "recover", runID, "--json"}
	killArgs    = []string{"attempt", "recover", runID, "--kill", "--json"}
	abandonArgs = []string{"attempt", "abandon", runID, "--why", "a test", "--json"}
	gcArgs      = []string{"attempt", "gc", "--older-than", "0s", "--json"}
	purgeArgs   = []string{"attempt", "gc", "--older-than", "0s", "--purge", "--json"}
)

// ran returns the epochs in which a run's command started, in the order of starting.
func (w *world) ran(id string) (epochs []int) {
	log, _ := os.ReadFile(filepath.Join(w.dir, "ran"))
	for line := range strings.Lines(string(log)) {
		if number, ok := strings.CutPrefix(strings.TrimSpace(line), id+" "); ok {
			epoch, err := strconv.Atoi(number)
			require.NoError(w.t, err)
			epochs = append(epochs, epoch)
		}
	}
	return epochs
}

func (w *world) attempt(epoch int) journal.Attempt { return w.journal.Run(runID).Attempt(epoch) }
func (w *world) bareFence() string                 { return filepath.Join(w.dir, "fence") }
func (w *world) bareIdentity() string              { return filepath.Join(w.dir, "identity.json") }
