//go:build cluster && linux

package cluster

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// Both workers append to the file $1 every 20 ms, and start no process. The holder's ignores
// TERM, and goes on until the file "stop" appears. Nobody writes to the pipe "idle".
const (
	holderScript    = `trap '' TERM; exec 9<>"${1%/*}/idle"; until [ -e "${1%/*}/stop" ]; do echo old >>"$1"; read -t 0.02 -u 9; done; :`
	successorScript = `exec 9<>"${1%/*}/idle"; for i in {1..25}; do echo new >>"$1"; read -t 0.02 -u 9; done; :`
)

// A tool runs a command under a lock.
type tool string

const (
	fencepost tool = "fencepost run"
	etcdctl   tool = "etcdctl lock"
)

// A lane is one lock, which passes once from a holder to a successor.
type lane struct {
	tool              tool
	lock, file        string
	holder, successor *testhelpers.Child
	// struck says that the holder still had its lock when the fault began.
	struck bool
}

func (l *lane) writes() string {
	data, _ := os.ReadFile(l.file)
	return string(data)
}

// overlaps reports whether the holder wrote after its successor had.
func (l *lane) overlaps() bool { return strings.Contains(l.writes(), "new\nold\n") }

// A round takes many lanes, and the library's clients, through one fault at once.
type round struct {
	*network
	t           *testing.T
	fault       fault
	dir, prefix string
	lanes       []*lane
	clients     [2]*testhelpers.Child
	frozen      []int
}

func (r *round) run(l *lane, host node, script string) *testhelpers.Child {
	argv := []string{r.etcdctl, "--endpoints", r.endpoints(), "lock", "--ttl", fmt.Sprint(ttl.Seconds()), r.prefix + "/" + l.lock}
	if l.tool == fencepost {
		argv = []string{r.fencepost, "run", "--store", r.url(r.prefix), "--lock", l.lock, "--ttl", ttl.String(), "--wait", "5m"}
		if r.fault.isolate {
			argv = append(argv, "--isolate")
		}
	}
	return testhelpers.StartCmd(r.t, host.command(append(argv, "--", "bash", "-c", script, "bash", l.file)...))
}

// begin returns once every lock has a holder at work, and a successor in its queue.
func (r *round) begin(locks int) {
	require.NoError(r.t, syscall.Mkfifo(filepath.Join(r.dir, "idle"), 0o600))
	for i := range 2 * locks {
		l := &lane{tool: []tool{fencepost, etcdctl}[i%2], lock: "lock-" + strconv.Itoa(i)}
		l.file = filepath.Join(r.dir, l.lock)
		l.holder = r.run(l, r.hosts[0], holderScript)
		testhelpers.Until(r.t, "the holder writes", func() bool { return l.writes() != "" || l.holder.Exited() })
		l.successor = r.run(l, r.hosts[1], successorScript)
		r.lanes = append(r.lanes, l)
	}
	for _, l := range r.lanes {
		keys, queued := "/"+r.prefix+"/:locks/"+l.lock+"/waiting/", 1
		if l.tool == etcdctl { // Its holder is the first in its queue.
			keys, queued = r.prefix+"/"+l.lock+"/", 2
		}
		testhelpers.Until(r.t, "the successor waits", func() bool { return l.successor.Exited() || int(r.count(keys)) == queued })
	}
}

// successorsAreDone also starts again any that gave up: Fencepost does if it cannot reach
// the cluster for long, and etcdctl if its session ends.
func (r *round) successorsAreDone() bool {
	done := true
	for _, l := range r.lanes {
		if l.successor.Exited() && !strings.Contains(l.writes(), "new") {
			if l.tool == fencepost {
				require.NotZero(r.t, l.successor.Wait(), "it reports success, and has not run")
				r.t.Log(lastLine(l.successor.Stderr()))
			}
			l.successor = r.run(l, r.hosts[1], successorScript)
		}
		done = done && l.successor.Exited() && strings.Contains(l.writes(), "new")
	}
	return done
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

func (r *round) play(locks int) {
	stop := func() { require.NoError(r.t, os.WriteFile(filepath.Join(r.dir, "stop"), nil, 0o600)) }
	defer stop()
	r.begin(locks)
	r.startClients()
	for _, l := range r.lanes {
		l.struck = !l.holder.Exited() && !strings.Contains(l.writes(), "new")
	}
	r.fault.strike(r)
	if r.fault.fatal {
		await(r.t, "every successor has run", r.successorsAreDone)
	}
	signal(syscall.SIGCONT, r.frozen...)
	r.heal()
	healed := time.Now() // a member that comes back can do its harm only now
	await(r.t, "a TTL has passed", func() bool { return r.successorsAreDone() || time.Since(healed) > ttl })
	stop()
	await(r.t, "every successor has run", r.successorsAreDone)
	before := len(r.history())
	await(r.t, "the clients are at work again", func() bool { return len(r.history()) >= before+100 })
}

// A tally counts the hand-overs of one tool whose holders the fault struck.
type tally struct{ handOvers, overlaps, stopped int }

func (sum *tally) add(r *round, of tool) {
	for _, l := range r.lanes {
		if l.tool != of {
			continue
		}
		if of == fencepost && !r.fault.unsafe {
			assert.False(r.t, l.overlaps(), "%s: the holder wrote after its successor\nholder: %s", l.lock, l.holder.Stderr())
		}
		if !l.struck {
			r.t.Logf("not counted, since %s had ended before the fault: %s", of, lastLine(l.holder.Stderr()))
			continue
		}
		sum.handOvers++
		if l.overlaps() {
			sum.overlaps++
		}
		if of == fencepost && l.holder.Wait() != 0 {
			assert.Contains(r.t, []int{4, 128 + int(syscall.SIGKILL)}, l.holder.Wait(), l.holder.Stderr())
			sum.stopped++
		}
	}
}

// try returns a row of the table. An overloaded machine costs some holders their locks before
// the fault, so it makes up for those in further rounds.
func (f fault) try(t *testing.T, n *network, handOvers int) string {
	const mostRounds = 4
	var ours, theirs tally
	calls := 0
	for i := 1; i <= mostRounds && ours.handOvers < handOvers && !t.Failed(); i++ {
		t.Run(fmt.Sprint("round ", i), func(t *testing.T) {
			defer n.heal()
			r := &round{network: n, t: t, fault: f, dir: testhelpers.TempDir(t), prefix: rand.Text()}
			r.play(handOvers - ours.handOvers)
			ours.add(r, fencepost)
			theirs.add(r, etcdctl)
			calls += r.checkHistory()
		})
	}
	assert.Equal(t, handOvers, ours.handOvers)
	if f.fatal {
		assert.Equal(t, ours.handOvers, ours.stopped, "a holder that lost its lock reported success")
		assert.Positive(t, theirs.overlaps, "nothing stops etcdctl's command, so the test must see it write")
	}
	return fmt.Sprintf("| %s | %d of %d | %d | %d of %d | %d |\n", f.name, ours.overlaps, ours.handOvers, ours.stopped, theirs.overlaps, theirs.handOvers, calls)
}

func TestNoWriteOverlapsAndHistoriesAreLinearizable(t *testing.T) {
	eachVersion(t, func(t *testing.T, n *network) {
		table := "overlapping hand-overs:\n| Fault | fencepost run | Holders that it stopped | etcdctl lock | Library calls |\n"
		for _, f := range faults {
			if f.short || !testing.Short() {
				t.Run(f.name, func(t *testing.T) { table += f.try(t, n, size(3, 20)) })
			}
		}
		t.Log(table)
	})
}
