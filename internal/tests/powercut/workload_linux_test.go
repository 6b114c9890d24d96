package powercut

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// keep is the --keep of every run: so few that most starts remove an attempt.
const keep = 2

// A workload runs random commands, one at a time, and remembers what they have reported.
type workload struct {
	*machine
	random *rand.Rand
	took   map[string]time.Duration // by each kind of command, the last time
	met    map[string]int           // how many cuts came in or after each kind
	left   int                      // commands up to the cut; with 0, none is due
	names  int

	jobs                   []*job
	token                  int64 // the highest that was issued
	written                result
	openFence, closedFence string // identities
}

// A job is what has been reported of one run since it was last forgotten.
type job struct {
	id                    string
	epoch, lastSuccess    int // epoch is the highest that was seen in use
	verdicts              map[int]verdict
	keys                  []string // the once keys that have succeeded
	result                result
	replaced              string // what a revert brings back
	reverting, forgetting bool   // a cut has met one
}

type verdict struct {
	State    string
	ExitCode int
}

// An attempt is an element of what "attempt list --json" prints.
type attempt struct {
	verdict
	RunID, OnceKey string
	Epoch          int
	Fence          json.RawMessage
}

// A result is a path that is replaced whole. Each of its files has a name, padded to several blocks.
type result struct {
	files           []string
	reported, begun string // begun may have taken the place of reported
}

const padded = "%9000s"

func newWorkload(m *machine, random *rand.Rand, took map[string]time.Duration, met map[string]int) *workload {
	return &workload{machine: m, random: random, took: took, met: met, written: result{files: []string{"src/new/file"}}, jobs: []*job{
		{id: "plain", verdicts: map[int]verdict{}},
		{id: "file", verdicts: map[int]verdict{}, result: result{files: []string{"file"}}},
		{id: "tree", verdicts: map[int]verdict{}, result: result{files: []string{"tree/a", "tree/sub/b"}}},
		{id: "large", verdicts: map[int]verdict{}, result: result{files: []string{"large/a", "large/sub/b"}}},
	}}
}

func (w *workload) newName() string {
	w.names++
	return "n" + strconv.Itoa(w.names)
}

// do runs a command, which must exit with want unless the power goes first. It reports whether it did.
func (w *workload) do(kind string, want int, format string, args ...any) (lines []string, reported bool) {
	if w.shell == nil {
		return nil, false
	}
	var cutAfter time.Duration
	if w.left--; w.left == 0 { // About a third of the cuts come just after the report.
		cutAfter = 1 + time.Duration(1.5*w.random.Float64()*float64(w.took[kind]))
	}
	start := time.Now()
	lines, status := w.run(fmt.Sprintf(format, args...), cutAfter)
	switch {
	case cutAfter == 0:
		w.took[kind] = time.Since(start)
	case status == unreported:
		w.met["in "+kind]++
		return lines, false
	default:
		w.met["after "+kind]++
	}
	require.Equal(w.t, want, status, "the status of the last command")
	return lines, true
}

// work goes on until the machine stops, in or just after the given number of commands.
func (w *workload) work(commands int) {
	w.left = commands
	w.recover("")
	for w.shell != nil {
		switch j, n := w.jobs[w.random.IntN(len(w.jobs))], w.random.IntN(20); {
		case n < 1:
			w.forget(j)
		case n < 5 && j.replaced != "":
			w.revert(j)
		case n < 10:
			w.try(j, 0)
		case n < 12:
			w.try(j, 7)
		case n < 14:
			w.tryAndDie(j)
		case n < 16:
			w.fence()
		case n < 17:
			w.lock()
		default:
			w.write()
		}
	}
}

// finish shows that everything still works after a disk's last cut, and stops the machine.
func (w *workload) finish() {
	w.recover("")
	for _, j := range w.jobs {
		w.try(j, 0)
	}
	w.fence()
	w.write()
	w.check()
	w.run("true", testhelpers.Patience)
}

// command returns an "attempt run" whose job prints its epoch, and writes its once key to its result.
func (j *job) command(key string, status int) string {
	flags, script := "", "echo $FENCEPOST_EPOCH; "
	if len(j.result.files) > 0 {
		flags = "--publish " + j.id
	}
	if len(j.result.files) > 1 {
		script += "mkdir -p $FENCEPOST_OUTPUT/sub; "
	}
	if j.id == "large" { // So many files are synced with their volume.
		script += "for n in $(seq 500); do : >$FENCEPOST_OUTPUT/$n; done; "
	}
	for _, file := range j.result.files {
		script += "printf " + padded + " " + key + " >$FENCEPOST_OUTPUT" + strings.TrimPrefix(file, j.id) + "; "
	}
	return fmt.Sprintf("fencepost attempt run --run-id %s --keep %d --once-key %s %s -- sh -c '%sexit %d'", j.id, keep, key, flags, script, status)
}

func (w *workload) try(j *job, status int) {
	key := w.newName()
	if status == 0 {
		j.result.begun = key
	}
	lines, reported := w.do("attempt of "+j.id, status, "%s", j.command(key, status))
	if w.started(j, lines); reported {
		require.Len(w.t, lines, 1, "the job did not run")
		w.learn(attempt{verdict: verdict{"finished", status}, RunID: j.id, Epoch: j.epoch, OnceKey: key})
	}
}

// tryAndDie kills the wrapper, which may leave a step unsynced for the recovery to find.
func (w *workload) tryAndDie(j *job) {
	j.result.begun = w.newName()
	after := time.Millisecond.Seconds() + w.random.Float64()*w.took["attempt of "+j.id].Seconds()
	// cat waits for the keeper and the job, which go on.
	lines, _ := w.do("killed attempt", 0, "timeout --foreground -s KILL %f %s | cat", after, j.command(j.result.begun, 0))
	w.started(j, lines)
	w.recover(j.id)
}

func (w *workload) started(j *job, lines []string) {
	for _, line := range lines {
		epoch, _ := strconv.Atoi(line)
		require.Greater(w.t, epoch, j.epoch, "an epoch of %s is used again", j.id)
		j.epoch = epoch
	}
}

func (w *workload) recover(id string) {
	if lines, reported := w.do("recover", 0, "fencepost attempt recover --wait 1m --json %s", id); reported {
		for _, a := range decode[attempt](w, lines) {
			w.learn(a)
		}
	}
}

func decode[T any](w *workload, lines []string) (values []T) {
	require.NoError(w.t, json.Unmarshal([]byte(strings.Join(lines, "")), &values))
	return values
}

func (w *workload) job(id string) *job {
	return w.jobs[slices.IndexFunc(w.jobs, func(j *job) bool { return j.id == id })]
}

// learn takes note of an attempt's verdict, or compares it with the one that was reported before.
func (w *workload) learn(a attempt) {
	j := w.job(a.RunID)
	j.epoch = max(j.epoch, a.Epoch)
	if before, known := j.verdicts[a.Epoch]; known {
		require.Equal(w.t, before, a.verdict, "the verdict of %s/%d has changed", j.id, a.Epoch)
	} else if a.State != "open" {
		j.verdicts[a.Epoch] = a.verdict
		if a.verdict == (verdict{"finished", 0}) {
			j.lastSuccess, j.keys = a.Epoch, append(j.keys, a.OnceKey)
			if len(j.result.files) > 0 {
				j.replaced, j.result.reported = j.result.reported, a.OnceKey
			}
		}
	}
}

func (w *workload) revert(j *job) {
	j.result.begun, j.reverting = j.replaced, true
	if _, reported := w.do("revert", 0, "fencepost attempt revert %s", j.id); reported {
		j.reverted()
		w.learn(attempt{verdict: verdict{State: "aborted"}, RunID: j.id, Epoch: j.epoch + 1})
	}
}

func (j *job) reverted() {
	j.result.reported, j.replaced, j.result.begun, j.reverting = j.replaced, j.result.reported, "", false
}

func (w *workload) forget(j *job) {
	if j.epoch == 0 {
		return
	}
	if w.random.IntN(2) == 0 { // Runs are seldom forgotten, so that they grow old. Few cuts would meet it.
		w.left = 1
	}
	j.forgetting, j.replaced = true, "" // The replaced result goes first.
	if _, reported := w.do("forget", 0, "fencepost attempt forget --purge %s", j.id); reported {
		j.forgotten()
	}
}

func (j *job) forgotten() {
	*j = job{id: j.id, verdicts: map[int]verdict{}, result: result{files: j.result.files, reported: j.result.reported}}
}

// fence makes a bare fence, or closes the one that it made last time.
func (w *workload) fence() {
	if w.openFence == "" {
		if lines, reported := w.do("fence create", 0, "fencepost fence create %s.fence --run-id bare", w.newName()); reported {
			w.openFence = lines[0]
		}
	} else if _, reported := w.do("fence try", 0, "echo '%s' | fencepost fence try -", w.openFence); reported {
		w.openFence, w.closedFence = "", w.openFence
	}
}

func (w *workload) issued(lines []string) {
	for _, line := range lines {
		token, _ := strconv.ParseInt(line, 10, 64)
		require.Greater(w.t, token, w.token, "a token is issued again")
		w.token = token
	}
}

// lock takes so many long names that the lease log soon needs a new segment.
func (w *workload) lock() {
	lines, _ := w.do("run", 0, `fencepost run $(printf -- '--lock %%01000d ' $(seq 20)) -- sh -c 'echo $FENCEPOST_TOKEN'`)
	w.issued(lines)
}

func (w *workload) write() {
	lines, _ := w.do("claim", 0, "fencepost claim --file src --ttl 1h")
	if w.issued(lines); w.shell == nil {
		return
	}
	w.written.begun = w.newName()
	if _, reported := w.do("write", 0, "printf %s %s | fencepost write --file %s %d", padded, w.written.begun, w.written.files[0], w.token); reported {
		w.written.reported = w.written.begun
	}
	w.do("release", 0, "fencepost release %d", w.token)
}

// read returns the name that a result has now, which must be whole, and one of the two that it may have.
func (w *workload) read(r result) string {
	var names []string
	for _, file := range r.files {
		data, err := w.disk.ReadFile(file)
		name := strings.TrimSpace(string(data))
		require.True(w.t, err != nil || name != "" && string(data) == fmt.Sprintf(padded, name), "%s is damaged: %d bytes", file, len(data))
		require.True(w.t, name == r.reported || name != "" && name == r.begun, "%s has %q, and %q was reported", file, name, r.reported)
		names = append(names, name)
	}
	names = slices.Compact(names)
	require.LessOrEqual(w.t, len(names), 1, "%v are of different results", r.files)
	return strings.Join(names, "")
}

// check compares what a boot finds with what was reported. What it finds has outlasted a cut, and
// so counts as reported from now on. It settles no attempt, so that the next cut can meet that.
func (w *workload) check() {
	lines, _ := w.do("check", 0, "fencepost attempt list --json")
	listed := map[string][]attempt{}
	for _, a := range decode[attempt](w, lines) {
		listed[a.RunID] = append(listed[a.RunID], a)
	}
	for _, j := range w.jobs {
		w.checkJob(j, listed[j.id])
	}
	lines, _ = w.do("check", 0, "fencepost jobs --json")
	type health struct {
		RunID       string
		LastSuccess attempt
	}
	for _, h := range decode[health](w, lines) {
		require.Equal(w.t, w.job(h.RunID).lastSuccess, h.LastSuccess.Epoch, "the last success of %s", h.RunID)
	}
	w.written.reported, w.written.begun = w.read(w.written), ""
	w.checkClosed(w.closedFence)
	if w.token > 0 {
		w.do("check", 3, "fencepost check %d", w.token)
	}
}

func (w *workload) checkJob(j *job, listed []attempt) {
	if j.forgetting && len(listed) == 0 {
		j.forgotten()
	}
	if j.reverting && w.read(j.result) == j.replaced {
		j.reverted()
	}
	if j.forgetting { // With --purge, it may have removed the older attempts first.
		maps.DeleteFunc(j.verdicts, func(epoch int, _ verdict) bool {
			return epoch < j.epoch && !slices.ContainsFunc(listed, func(a attempt) bool { return a.Epoch == epoch })
		})
	}
	j.forgetting, j.reverting = false, false
	missing, next, last := maps.Clone(j.verdicts), j.epoch+1, attempt{}
	for _, last = range listed { // The cut may have met the next epoch, but no later one.
		require.LessOrEqual(w.t, last.Epoch, next, "%s is back after it was forgotten", j.id)
		w.learn(last)
		delete(missing, last.Epoch)
	}
	require.Equal(w.t, j.epoch, last.Epoch, "the last epoch of %s", j.id)
	for epoch := range missing {
		require.LessOrEqual(w.t, epoch, j.epoch-keep, "a verdict of %s is gone", j.id)
	}
	if last.State == "open" {
		w.read(j.result)
		return
	}
	j.result.begun = ""
	w.read(j.result)
	w.checkClosed(string(last.Fence))
	if len(j.keys) > 0 { // One of the newest, whose attempts have just been removed or soon will be.
		key := j.keys[max(0, len(j.keys)-1-w.random.IntN(2*keep))]
		lines, _ := w.do("check", 0, "%s", j.command(key, 0))
		require.Empty(w.t, lines, "the once key %s has run again", key)
	}
}

func (w *workload) checkClosed(fence string) {
	if fence != "" {
		w.do("check", 3, "echo '%s' | fencepost fence hold - -- true", fence)
	}
}
