//go:build linux && (amd64 || arm64)

package crash

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

const soakControllers, soakReconcilers = 8, 2

// soakStart begins each job. The jobs write to their run's log from two processes. The log's
// order is the witness: it owes nothing to the journal. One attempt in eight leaves a file behind.
const soakStart = `say() { echo "$FENCEPOST_EPOCH $*" >>"$0/$FENCEPOST_RUN_ID.log"; }
set -- /proc/$$/fd/*
say start $#
[ $((FENCEPOST_EPOCH % 8)) = 0 ] && : >"$FENCEPOST_WORKSPACE/file"
`

// soakJobs are the rest of each run's script. A job has done its work once it says "end".
var soakJobs = map[string]string{
	"plain": `(say child; sleep 0.01; say child) & wait; say end`,
	// The shell exits before its work has ended, and before a daemon that ends by itself.
	"leftovers": `(say child; sleep 0.01; say end) &
		setsid sh -c 'sleep 0.01; echo "$FENCEPOST_EPOCH daemon" >>"$0/$FENCEPOST_RUN_ID.log"' "$0" &`,
	"publishes": `(echo $FENCEPOST_EPOCH; say child; sleep 0.01; echo whole; say end) >"$FENCEPOST_OUTPUT" &`,
	"verified":  `echo $FENCEPOST_EPOCH >"$FENCEPOST_OUTPUT"; [ $((FENCEPOST_EPOCH % 4)) = 0 ] && exit; echo whole >>"$FENCEPOST_OUTPUT"; say end`,
	// Every other attempt takes all bytes, and every fourth all inodes too.
	"fills": `cd "$FENCEPOST_WORKSPACE"; exec 2>/dev/null
		[ $((FENCEPOST_EPOCH % 2)) = 0 ] && { cat /dev/zero >big; say filled; }
		[ $((FENCEPOST_EPOCH % 4)) = 0 ] && while true >$((i += 1)); do :; done
		say end`,
}

type soak struct {
	t                  *testing.T
	binary, dir, store string
	runs               []string // keys of soakJobs
	goal               int
	// If the store is in another mount namespace, enter runs a command there, and root leads there.
	enter []string
	root  string

	sync.Mutex
	tally     map[string]int
	taken     int
	moved     time.Time      // when taken last grew
	published map[string]int // the highest epoch that each run is known to have published
}

// TestSoak has controllers and reconcilers share a few runs, and kills and freezes
// them at random. The seed fixes what each of them does; the scheduler decides the rest.
func TestSoak(t *testing.T) {
	testhelpers.Slow(t, "the soak")
	testhelpers.Need(t, "sleep")
	testhelpers.Need(t, "setsid")
	goal := number(t, "FENCEPOST_SOAK_ATTEMPTS", testhelpers.Size(60, 1000))
	t.Run("with leftovers and publications", func(t *testing.T) {
		s := newSoak(t, goal, "plain", "leftovers", "publishes", "verified")
		s.play()
		assert.Positive(t, s.published["publishes"])
	})
	t.Run("on a volume that its job fills", func(t *testing.T) {
		s := newSoak(t, max(goal/10, 20), "fills")
		s.mountSmallVolume()
		s.play()
		assert.Positive(t, s.tally["volumes filled"])
	})
}

func newSoak(t *testing.T, goal int, runs ...string) *soak {
	dir := testhelpers.TempDir(t)
	return &soak{
		t: t, binary: testhelpers.Binary(t, "cmd/fencepost"), dir: dir, store: filepath.Join(dir, "store"),
		runs: runs, goal: goal, tally: map[string]int{}, published: map[string]int{}, moved: time.Now(),
	}
}

func (s *soak) mountSmallVolume() {
	require.NoError(s.t, os.Mkdir(s.store, 0o700))
	unshare, enter := []string{"--mount"}, []string{"--mount"}
	if os.Geteuid() != 0 {
		unshare, enter = append(unshare, "--map-root-user"), append(enter, "--user", "--preserve-credentials")
	}
	const script = `mount -t tmpfs -o size=2m,nr_inodes=200,mode=700 none "$0" && echo mounted && read _`
	holder := testhelpers.StartCmd(s.t, exec.Command(testhelpers.Need(s.t, "unshare"), append(unshare, "sh", "-c", script, s.store)...))
	if _, mounted := holder.Next(); !mounted {
		testhelpers.Missing(s.t, "a mount namespace: "+holder.Stderr())
	}
	s.enter = append([]string{testhelpers.Need(s.t, "nsenter"), "--target", strconv.Itoa(holder.Pid())}, enter...)
	s.root = procPath(holder.Pid(), "root")
}

func (s *soak) play() {
	t := s.t
	seed, began := uint64(number(t, "FENCEPOST_SOAK_SEED", 1)), time.Now()
	t.Logf("seed %d, %d attempts", seed, s.goal)
	// This one shows which descriptors a command has when nothing goes wrong.
	s.finish("attempt", "run", "--run-id", "calm", "--", "/bin/sh", "-c", soakStart+soakJobs["plain"], s.dir)

	var wg sync.WaitGroup
	for i := range soakControllers + soakReconcilers {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			for s.goesOn() {
				if i < soakControllers {
					s.control(random)
				} else {
					s.reconcile(random)
				}
			}
		})
	}
	wg.Wait()

	s.finish("attempt", "recover", "--wait", "50s")
	testhelpers.Until(t, "every process of the soak has ended", func() bool { return len(s.processes()) == 0 })
	s.finish("attempt", "gc", "--older-than", "0s", "--purge")
	descriptors := strings.Fields(s.log("calm")[0])[2]
	for _, id := range s.runs {
		s.checkLog(id, descriptors)
		s.checkPublished(id, 0)
		latest, err := s.run(id).Latest()
		require.NoError(t, err)
		epochs, err := s.run(id).Epochs()
		require.NoError(t, err)
		assert.Equal(t, []int{latest}, epochs)
		trash, err := filepath.Glob(filepath.Join(s.run(id).Dir(), ".gone*"))
		require.NoError(t, err)
		assert.Empty(t, trash)
	}
	workspaces, err := os.ReadDir(filepath.Join(s.root, s.store, "workspaces"))
	require.NoError(t, err)
	assert.Empty(t, workspaces)
	t.Logf("%d attempts in %v: %v", s.taken, time.Since(began).Round(time.Second), s.tally)
	assert.Greater(t, s.tally["commands started"], s.goal/4, "too few commands ran to show anything")
}

func (s *soak) run(id string) journal.Run { return journal.In(filepath.Join(s.root, s.store)).Run(id) }

func (s *soak) anyRun(random *rand.Rand) string { return s.runs[random.IntN(len(s.runs))] }

// checkPublished looks at a run's result, if it has one. That must be whole, and no older than
// one that was seen before, or than the epoch that is known to have published.
func (s *soak) checkPublished(id string, known int) {
	s.Lock()
	defer s.Unlock()
	data, err := os.ReadFile(filepath.Join(s.dir, id+".out"))
	epoch := 0
	if err == nil {
		_, err = fmt.Sscanf(string(data), "%d\nwhole\n", &epoch)
		assert.NoError(s.t, err, "half a result is published: %q", data)
	}
	assert.GreaterOrEqual(s.t, epoch, max(known, s.published[id]), "the result of %s is an old one", id)
	s.published[id] = epoch
}

func (s *soak) count(what string) {
	s.Lock()
	defer s.Unlock()
	s.tally[what]++
}

func (s *soak) goesOn() bool {
	s.Lock()
	defer s.Unlock()
	taken := 0
	for _, id := range s.runs {
		latest, err := s.run(id).Latest()
		assert.NoError(s.t, err)
		taken += latest
	}
	assert.GreaterOrEqual(s.t, taken, s.taken, "a run's latest epoch went down")
	if taken > s.taken {
		s.taken, s.moved = taken, time.Now()
	}
	assert.Less(s.t, time.Since(s.moved), testhelpers.Patience, "no run goes on")
	// In a short soak, every attempt that was to publish may have been killed by chance.
	lacksPublication := slices.Contains(s.runs, "publishes") && s.published["publishes"] == 0
	return (taken < s.goal || lacksPublication && taken < 5*s.goal) && !s.t.Failed()
}

func (s *soak) command(args ...string) *exec.Cmd {
	words := slices.Concat(s.enter, []string{s.binary, "--store", s.store}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = append(os.Environ(), s.tag())
	// The kernel hangs up on an orphaned group with a frozen member. That must not be ours.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (s *soak) finish(args ...string) {
	out, err := s.command(args...).CombinedOutput()
	require.NoError(s.t, err, "%v: %s", args, out)
}

// soakFailures are the reasons for which a controller may exit with 1.
var soakFailures = regexp.MustCompile(`the keeper was killed|before its command started|another process stopped this attempt|` +
	`its check failed|was interrupted|not known to be published|is full|a signal ended what|left running failed with status 137`)

func (s *soak) control(random *rand.Rand) {
	id := s.anyRun(random)
	args := []string{"attempt", "run", "--run-id", id, "--wait", "300ms", "--grace", "20ms"}
	if random.IntN(20) == 0 {
		args = append(args, "--kill")
	}
	if strings.Contains(soakJobs[id], "FENCEPOST_OUTPUT") {
		args = append(args, "--publish", filepath.Join(s.dir, id+".out"))
	}
	if id == "verified" {
		args = append(args, "--verify", `grep -q whole "$FENCEPOST_OUTPUT"`)
	}
	r := s.harass(random, "controller", append(args, "--", "/bin/sh", "-c", soakStart+soakJobs[id], s.dir))
	s.count("controller exit " + strconv.Itoa(r.status))
	s.checkPublished(id, 0)
	if r.status != 1 || !soakFailures.MatchString(r.stderr) {
		assert.Contains(s.t, []int{0, 3, 128 + int(syscall.SIGHUP), 128 + int(syscall.SIGKILL), 128 + int(syscall.SIGTERM)}, r.status, "%s", r)
	}
}

func (s *soak) reconcile(random *rand.Rand) {
	args := [][]string{
		{"attempt", "recover", "--json"},
		{"attempt", "recover", s.anyRun(random), "--wait", "100ms", "--json"},
		purgeArgs,
	}[random.IntN(3)]
	r := s.harass(random, "reconciler", args)
	assert.Contains(s.t, []int{0, 3, 128 + int(syscall.SIGKILL)}, r.status, "%v: %s", args, r)
	if s.count(args[1]); args[1] != "recover" {
		return
	}
	for _, report := range reportsIn(r.stdout) {
		if !report.Settled() {
			continue
		}
		s.count("reported " + string(report.State) + " by " + string(report.Proof))
		verdict := report.State
		if verdict == attempt.StateFinished && *report.ExitCode == 0 {
			verdict = "succeeded"
		}
		if verdict == "succeeded" && report.Publication != nil {
			s.checkPublished(report.RunID, report.Epoch)
		}
		log, err := os.OpenFile(filepath.Join(s.dir, report.RunID+".log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if assert.NoError(s.t, err) {
			_, err = fmt.Fprintln(log, report.Epoch, "proof", verdict)
			assert.NoError(s.t, err)
			assert.NoError(s.t, log.Close())
		}
	}
}

// harass runs fencepost, and half the time strikes it or what it started.
func (s *soak) harass(random *rand.Rand, role string, args []string) (r result) {
	// Files, unlike pipes, do not make Wait wait for orphans.
	var streams [2]*os.File
	for i := range streams {
		f, err := os.CreateTemp(s.dir, "stream")
		if !assert.NoError(s.t, err) {
			return r
		}
		defer func() { _, _ = f.Close(), os.Remove(f.Name()) }()
		streams[i] = f
	}
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = streams[0], streams[1]
	if !assert.NoError(s.t, cmd.Start()) {
		return r
	}
	exited := make(chan struct{})
	var strikes sync.WaitGroup
	for range max(0, random.IntN(4)-1) {
		b := newBlow(random, role)
		// The victim may be the job's background work, whose death counts only in a publication.
		if b.victim == "command" && b.freeze == 0 && slices.Contains(args, "leftovers") {
			b.victim, b.depth = "keeper", 1
		}
		strikes.Go(func() { s.strike(b, cmd.Process, exited) })
	}
	hung := time.AfterFunc(testhelpers.Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait()
	assert.True(s.t, hung.Stop(), "%v hangs", args)
	close(exited)
	strikes.Wait()

	stdout, _ := os.ReadFile(streams[0].Name())
	stderr, _ := os.ReadFile(streams[1].Name())
	r = result{shellStatus(cmd.ProcessState), string(stdout), string(stderr)}
	assert.NotContains(s.t, r.stderr, "unresolved", "%v", args)
	return r
}

// A blow is one kill or freeze.
type blow struct {
	victim string
	depth  int // of the victim below the process that the test started
	delay  time.Duration
	freeze time.Duration // 0 for a kill
}

func newBlow(random *rand.Rand, role string) blow {
	b := blow{victim: role, delay: time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(8)))}
	if role == "controller" {
		b.depth = random.IntN(3)
		b.victim = []string{role, "keeper", "command"}[b.depth]
	}
	// The longest outlast a reconciler's patience with a controller that prepares.
	b.freeze = []time.Duration{0, 0, 20 * time.Millisecond, 150 * time.Millisecond}[random.IntN(4)]
	if b.freeze > 0 && random.IntN(40) == 0 {
		b.freeze = 1500 * time.Millisecond
	}
	return b
}

func (s *soak) strike(b blow, root *os.Process, exited <-chan struct{}) {
	victim := root
	for pause := time.Duration(0); victim == nil || b.depth > 0 && victim == root; pause = 2 * time.Millisecond {
		select {
		case <-exited:
			return
		case <-time.After(pause):
			victim = s.descendant(root.Pid, b.depth)
		}
	}
	if victim != root {
		defer func() { _ = victim.Release() }()
	}
	time.Sleep(b.delay)
	if b.freeze == 0 && victim.Kill() == nil {
		s.count("killed a " + b.victim)
	} else if b.freeze > 0 && victim.Signal(syscall.SIGSTOP) == nil {
		s.count("froze a " + b.victim)
		time.Sleep(b.freeze)
		_ = victim.Signal(syscall.SIGCONT)
	}
}

// descendant returns a handle that cannot reach any process but one of the soak's.
func (s *soak) descendant(pid, depth int) *os.Process {
	for range depth {
		var children []string
		lists, _ := filepath.Glob(procPath(pid, "task/*/children"))
		for _, list := range lists {
			data, _ := os.ReadFile(list)
			children = append(children, strings.Fields(string(data))...)
		}
		if len(children) == 0 {
			return nil
		}
		pid, _ = strconv.Atoi(children[0])
	}
	p, _ := os.FindProcess(pid) // It cannot fail, and holds a pidfd.
	if !s.owns(pid) {
		_ = p.Release()
		return nil
	}
	return p
}

func (s *soak) tag() string { return "FENCEPOST_SOAK_DIR=" + s.dir }

func (s *soak) owns(pid int) bool {
	environ, _ := os.ReadFile(procPath(pid, "environ"))
	return bytes.Contains(environ, []byte(s.tag()+"\x00"))
}

func (s *soak) processes() (pids []int) {
	entries, err := os.ReadDir("/proc")
	require.NoError(s.t, err)
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && s.owns(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *soak) log(id string) []string {
	data, err := os.ReadFile(filepath.Join(s.dir, id+".log"))
	require.NoError(s.t, err)
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

func (s *soak) checkLog(id, descriptors string) {
	running, proven := 0, 0
	said := map[string]bool{}
	for i, line := range s.log(id) {
		fields := strings.Fields(line)
		epoch, err := strconv.Atoi(fields[0])
		require.NoError(s.t, err)
		where := fmt.Sprintf("%s, line %d: %s", id, i+1, line)
		switch said[fields[0]+fields[1]] = true; fields[1] {
		case "proof":
			proven = max(proven, epoch)
			require.False(s.t, fields[2] == "succeeded" && !said[fields[0]+"end"], "success is inferred: %s", where)
			require.False(s.t, fields[2] == string(attempt.StateAborted) && said[fields[0]+"start"], "an aborted attempt ran: %s", where)
			continue
		case "start":
			require.Greater(s.t, epoch, running, "an epoch runs twice, or late: %s", where)
			require.Equal(s.t, descriptors, fields[2], "a descriptor leaks into the command: %s", where)
			running = epoch
			s.count("commands started")
		case "filled":
			s.count("volumes filled")
		}
		require.Equal(s.t, running, epoch, "two attempts overlap: %s", where)
		require.Greater(s.t, epoch, proven, "a write lands after the proof: %s", where)
	}
}
