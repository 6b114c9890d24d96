//go:build linux && (amd64 || arm64)

package crash

import (
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// A mishap is something that can happen to a command at one step.
type mishap struct {
	name    string
	fits    func(scenario, step) bool
	verdict verdict
	lasting bool // it also hits every later step that it fits
}

func changesFile(_ scenario, s step) bool { return s.op.onFile() && !s.op.looks() }

var mishaps = []mishap{
	{name: "KILL", verdict: verdict{kill: true}, fits: func(_ scenario, s step) bool { return !s.op.looks() && s.op != opExec }},
	{name: "KILL of both", verdict: verdict{kill: true, killFirst: true}, fits: func(_ scenario, s step) bool { return s.by == byKeeper && !s.op.looks() }},
	{name: "ENOSPC", verdict: verdict{errno: unix.ENOSPC}, fits: changesFile},
	{name: "EIO", verdict: verdict{errno: unix.EIO}, fits: func(_ scenario, s step) bool { return s.op.onFile() || s.op == opPrint }},
	{name: "lasting EIO", verdict: verdict{errno: unix.EIO}, fits: changesFile, lasting: true},
	// Rivals run later attempts and gc while the command waits at the step.
	{name: "freeze", fits: func(sc scenario, s step) bool {
		return !sc.exclusive && s.op.onFile() && s.op != opRead && s.op != opChmod
	}},
}

// alikeSpare matches the spare files between the first and the last, which add no case.
var alikeSpare = regexp.MustCompile(`/\.spare-[1-4]$`)

func number(t testing.TB, variable string, otherwise int) int {
	text := os.Getenv(variable)
	if text == "" {
		return otherwise
	}
	n, err := strconv.Atoi(text)
	require.NoError(t, err, variable)
	return n
}

// play runs a scenario with no fault.
func (sc scenario) play(t *testing.T) (*world, []step) {
	w := newWorld(t)
	r, steps := w.run(true, nil, sc.prepare(w))
	require.Zero(t, r.status, "%s", r)
	return w, steps
}

func (sc scenario) finish(w *world, r result) {
	if sc.converge == nil {
		sc.converge = convergeAttempts
	}
	sc.converge(w, r)
}

// TestRecoveryConvergesAfterAFaultAtAnyStep lists the steps of each scenario, and
// plays it again for every mishap at every one. A case fails if its step is not hit.
func TestRecoveryConvergesAfterAFaultAtAnyStep(t *testing.T) {
	t.Parallel()
	seed := number(t, "FENCEPOST_CRASH_SEED", 1)
	// Steps that only look are many, and most are alike.
	perMille := map[bool]int{false: testhelpers.Size(12, 1000), true: testhelpers.Size(1, 1000)}
	for i, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			_, steps := sc.play(t)
			for _, o := range strings.Fields(sc.changes) {
				require.True(t, slices.ContainsFunc(steps, func(s step) bool { return s.op == op(o) }), "no %s among %v", o, steps)
			}
			random := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
			for _, m := range mishaps {
				for _, s := range steps {
					if m.fits(sc, s) && s.path != procDir && !alikeSpare.MatchString(s.path) && inSample(random, perMille[s.op.looks()]) {
						t.Run(strings.ReplaceAll(m.name+" at "+s.String(), "/", "|"), func(t *testing.T) {
							t.Parallel()
							sc.suffer(t, m, s.op, func(at step) bool { return at == s })
						})
					}
				}
			}
		})
	}
}

// inSample picks so many cases of a thousand, and in the quick suite a quarter of that.
func inSample(random *rand.Rand, perMille int) bool {
	return random.IntN(1000) < perMille && (!testhelpers.Quick() || random.IntN(4) == 0)
}

// suffer plays a scenario with a mishap at the first step that matches, which is an o.
func (sc scenario) suffer(t *testing.T, m mishap, o op, matches func(step) bool) {
	var hit *step
	w := newWorld(t)
	r, _ := w.run(o.looks(), func(s step) verdict {
		switch {
		case hit == nil && matches(s):
			if hit = &s; m.verdict == (verdict{}) {
				w.overtake()
			}
		case hit == nil || !m.lasting || !m.fits(sc, s):
			return verdict{}
		}
		return m.verdict
	}, sc.prepare(w))
	require.NotNil(t, hit, "the step was never reached: %s", r)
	switch {
	case m.verdict.errno != 0:
		if w.survivor == nil || !testhelpers.Alive(w.survivor.Pid()) {
			assert.NotEqual(t, 3, r.status, "an error is reported as held: %s", r)
			assert.NotContains(t, r.stdout+r.stderr, "held", "an error is reported as held")
		}
		assert.NotContains(t, r.stderr, "panic")
		// With --kill, a reconciler tries a second time.
		// A record that does not fit is written again, once room has been made for it.
		// So are the notes of gc, which it syncs with the run's directory.
		isRecord := strings.Contains(hit.path, "/store/attempts/job/") || (sc.name == "gc" || sc.name == "a start that removes old attempts") && hit.is(opSync, "/store/attempts/job")
		madeRoom := m.verdict.errno == unix.ENOSPC && isRecord
		if !m.lasting && !mayBeIgnored(*hit) && !madeRoom && w.survivor == nil {
			assert.True(t, r.status != 0 || r.stderr != "", "the error is swallowed: %s", r)
		}
	case m.verdict == verdict{}:
		// Once gc has removed its attempt, a controller cannot learn whether that was published.
		assert.True(t, r.status == 0 || !exists(w.attempt(1).Dir) && strings.Contains(r.stderr, "not known to be published"), "%s", r)
		assert.NotContains(t, r.stdout+r.stderr, "unresolved")
		assert.NotContains(t, r.stdout, `"reason":"journal`)
	}
	sc.finish(w, r)
}

// mayBeIgnored is true of the steps that a command can do without.
func mayBeIgnored(s step) bool {
	return s.op.looks() || s.op == opChmod ||
		s.is(opUnlink, "-*") || s.is(opRmdir, "/.abandoned-*") || s.is(opRmdir, "/.proof-*") || // a draft, once it has its name
		s.op == opUnlink && strings.Contains(s.path, "/.spare-") || // gc deletes it later
		(s.op == opUnlink || s.op == opRmdir) && strings.Contains(s.path, "/.open") || // and so it does these
		strings.Contains(s.path, "starts") || // only jobs reads it
		strings.HasSuffix(s.path, "/pid-*") || // only Job.Signal reads it, and says if it is missing
		s.is(opUnlink, "/fence") || s.is(opUnlink, "/forgotten/*") || s.is(opUnlink, ".*/own") || s.is(opUnlink, "/publish.*") || // tried on a directory, before rmdir
		s.op == opUnlink && strings.Contains(s.path, "/head/") || // a head that is outdated
		s.is(opSync, "/fence") || s.is(opSync, "") && s.path == "" // SQLite's own; ours follows it
}

// overtake does what rivals can while a command is frozen: later attempts, and gc.
func (w *world) overtake() {
	job := w.job(tidy)
	if w.publisher != nil {
		job = w.publisher
	}
	for range 3 {
		r, _ := w.try(nil, job...)
		require.Contains(w.t, []int{0, 3}, r.status, "%s", r)
		if r.status != 0 {
			break
		}
	}
	w.must(purgeArgs...)
}
