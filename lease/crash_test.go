package lease

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/testhelpers"
)

// A stopper gives a client a command and stops it before its nth step. It returns
// nil if there is no such step, and otherwise a function that resumes or kills it.
type stopper func(c client, cmd command, n int) (end func(kill bool))

func atLogCall(c client, cmd command, n int) func(bool) {
	cmd.StopAt = n
	if c.send(cmd); c.Line() != "stopped" {
		return nil
	}
	return func(kill bool) {
		if kill {
			c.Kill()
		} else {
			c.Send("")
		}
	}
}

// A fate is what happens while a victim is stopped.
type fate struct {
	name                    string
	kill, rotate, rivalEnds bool
	// teamwork gives the victim a holder and a guarded write, and the rival a holder.
	teamwork bool
}

var fates = []fate{
	{name: "freeze"},
	{name: "freeze across two rotations", rotate: true, rivalEnds: true},
	{name: "kill", kill: true},
	{name: "freeze a holder's guarded write", rivalEnds: true, teamwork: true},
	{name: "kill a holder's guarded write", kill: true, teamwork: true},
}

// atEveryStep stops a victim at each step of creating a store, claiming, writing
// and releasing. Its segments are so small that each record rotates the log.
func atEveryStep(t *testing.T, stop stopper) {
	for _, f := range fates {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			seen := map[string]int{}
			for n := 1; ; n += f.stride() {
				var ending string
				if !t.Run(fmt.Sprint(n), func(t *testing.T) { ending = f.atStep(t, stop, n) }) {
					return
				}
				if ending == "" {
					break
				}
				seen[ending]++
			}
			t.Log(seen)
			require.NotZero(t, seen["its write was in flight"])
			require.NotZero(t, seen["its write had landed"])
		})
	}
}

// stride is how far apart the steps are that are tried. The quick suite tries every one only for a
// plain freeze, after which the victim goes on and can do the most harm.
func (f fate) stride() int {
	if f.teamwork || f.kill || f.rotate {
		return testhelpers.Size(5, 1)
	}
	return 1
}

func (f fate) atStep(t *testing.T, stop stopper, n int) (ending string) {
	w := newWorld(t)
	w.SegmentSize = 1
	victim, req := w.start(), request(w.file("dir"))
	w.SegmentSize = 0
	cmd := command{Do: "claim, write, release", Request: tied(w.file("dir")), Path: w.path("dir/a"), Content: "victim"}
	if f.teamwork {
		cmd.Request, cmd.Guard, req = reentrant("ann", cmd.Request), "none", reentrant("bob", req)
	}
	end := stop(victim, cmd, n)
	if end == nil {
		return ""
	}
	ending = "it had not begun to write"
	if temps, _ := filepath.Glob(w.path("*.tmp")); len(temps) > 0 {
		ending = "its write was in flight"
	}
	if f.kill {
		end(true)
	}
	if !f.kill || runtime.GOOS == "windows" {
		w.pass(ttl) // otherwise the rival need not even wait
	}

	rival := w.open()
	granted, err := rival.TryAcquire(ctx, req)
	if err != nil && runtime.GOOS == "windows" && !f.kill {
		// There a writer holds its file open from before its last check, and so delays the grant.
		require.ErrorContains(t, err, "could still land")
		end(false)
		w.claim(rival, req)
		return ending
	}
	require.NoError(t, err)
	token := granted.Token
	if w.get("dir/a") != "" {
		require.Equal(t, "victim", w.get("dir/a"))
		ending = "its write had landed"
	}
	require.NoError(t, w.write(rival, token, "dir/a", "rival"))
	if f.rotate {
		w.rotate(2)
	}
	if f.rivalEnds {
		require.NoError(t, rival.Release(ctx, token))
	}

	want, highest := "rival", token
	if !f.kill {
		end(false)
		r := victim.parse(victim.Line())
		require.NotEqual(t, "error", r.Outcome, r.Message)
		require.NotEqual(t, token, r.Token)
		if r.Token > token {
			require.True(t, f.rivalEnds, "the victim was granted what the rival holds")
			highest = r.Token
			if f.teamwork {
				require.Equal(t, "changed", r.Outcome, r.Message)
				require.NoError(t, rival.Release(ctx, r.Token))
			} else {
				require.Equal(t, "ok", r.Outcome, r.Message)
				want = "victim"
			}
		}
		require.Len(t, w.files(), 2, "no temporary file is left")
	}
	require.Equal(t, want, w.get("dir/a"))
	if !f.rivalEnds {
		require.NoError(t, rival.Release(ctx, token), "the victim ended the rival's lease")
	}
	require.Greater(t, w.claim(w.open(), request(w.file("dir"))), highest)
	return ending
}

func TestAProcessStoppedAtAnyCallIntoTheLogHarmsNobody(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "linux" && !testhelpers.Full() {
		t.Skip("the test that stops at every system call includes these steps")
	}
	atEveryStep(t, atLogCall)
}

func TestNoStaleWriteLandsInRacedTakeovers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.SegmentSize = 8 << 10
	writer, rival, req := w.start(), w.open(), request(w.file("a"))
	random := rand.New(rand.NewPCG(testhelpers.Seed(t), 2))
	var last Token
	log, inFlight := w.rawLog(), 0
	for round := range testhelpers.Size(40, 10_000) {
		old := writer.claim(req)
		require.Greater(t, old, last)
		writer.send(command{Do: "write until refused", Token: old, Path: w.path("a")})
		// Every other round aims at the moment between the intent and the rename.
		pause := time.Duration(random.IntN(2000)) * time.Microsecond
		if round%2 == 0 {
			pause = 20 * time.Millisecond
		}
		for start := time.Now(); time.Since(start) < pause; {
			if round%2 == 0 && len(log.read().Intents) > 0 {
				inFlight++
				break
			}
		}
		if round%4 == 0 {
			require.NoError(t, rival.Break(ctx, old, "", ""))
		} else {
			w.pass(ttl)
		}
		last = w.claim(rival, req)
		require.Greater(t, last, old)
		atGrant := w.get("a")
		writer.expect("stale")
		require.Equal(t, atGrant, w.get("a"), "round %d", round)
		require.NoError(t, rival.Release(ctx, last))
	}
	t.Logf("at least %d takeovers began with a write in flight", inFlight)
}

func TestSixteenProcessesCreateOneStore(t *testing.T) {
	t.Parallel()
	for range testhelpers.Size(2, 100) {
		w := newRealWorld(t)
		var clients []client
		for range 16 {
			clients = append(clients, w.start())
		}
		for _, c := range clients {
			c.do(command{Do: "nothing"}, "ok")
		}
		for i, c := range clients {
			c.send(command{Do: "try", Request: tied(Lock(fmt.Sprint(i % 2)))})
		}
		var tokens []Token
		for _, c := range clients {
			if r := c.parse(c.Line()); r.Outcome == "ok" {
				tokens = append(tokens, r.Token)
			} else {
				require.Equal(t, "held", r.Outcome, r.Message)
			}
		}
		slices.Sort(tokens)
		require.Equal(t, []Token{tokens[0], tokens[0] + 1}, tokens)
		for _, c := range clients {
			c.Kill()
		}
	}
}

func TestAnErrorAtAnyCallIsReportedAndPasses(t *testing.T) {
	testhelpers.Slow(t, "failing every call in turn")
	t.Parallel()
	for n, failed := 1, true; failed; n++ {
		w := newWorld(t)
		w.SegmentSize, failed = 1, false
		calls, req := 0, request(w.file("a"))
		s := w.openStepped(func(string, []byte) error {
			if calls++; calls != n {
				return nil
			}
			failed = true
			return syscall.ENOSPC
		})
		r, err := obey(s, w.setup, command{Do: "claim, write, release", Request: req, Path: w.path("a"), Content: "x"})
		if err != nil {
			require.ErrorIs(t, err, syscall.ENOSPC, "call %d", n)
			require.Equal(t, "error", outcomeOf(err))
		}
		require.Equal(t, strings.Repeat("x", r.Count), w.get("a"), "a write is reported as it happened")
		w.pass(ttl)
		calls = n
		require.Greater(t, w.claim(s, req), r.Token)
		require.Len(t, w.files(), r.Count)
		require.NoError(t, s.Close())
	}
}

func (w *world) editSegment(edit func([]byte) []byte) {
	path := w.segment()
	data, err := os.ReadFile(path)
	require.NoError(w.t, err)
	require.NoError(w.t, os.WriteFile(path, edit(data), 0o600))
}

func TestAClaimCutAtAnyByteCostsNoLease(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.open()
	kept := w.claim(s, request(Lock("kept")))
	var frame []byte
	_, err := w.openStepped(func(call string, f []byte) error {
		if call != "append" {
			return nil
		}
		frame = slices.Clone(f)
		return syscall.ENOSPC
	}).TryAcquire(ctx, request(Lock("cut")))
	require.ErrorIs(t, err, syscall.ENOSPC)

	last := kept
	for n := 1; n < len(frame); n++ {
		w.editSegment(func(data []byte) []byte { return append(data, frame[:n]...) })
		require.NoError(t, s.Check(ctx, kept), "cut at %d", n)
		token := w.claim(w.open(), request(Lock("cut")))
		require.Greater(t, token, last)
		require.NoError(t, s.Release(ctx, token))
		require.NoError(t, w.open().Check(ctx, kept))
		last = token
	}
}

func TestADamagedReleaseDoesNotReviveItsToken(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	released := w.claim(s, request(Lock("a")))
	require.NoError(t, s.Release(ctx, released))
	w.editSegment(func(data []byte) []byte { data[len(data)-8] ^= 0x80; return data })
	s = w.open()
	require.ErrorIs(t, s.Check(ctx, released), ErrStale)
	require.Greater(t, w.claim(s, request(Lock("a"))), released)
}

func TestARecordOfAnUnknownKindFailsClosed(t *testing.T) {
	w := newWorld(t)
	token := w.claim(w.open(), request(Lock("a")))
	_, _ = w.rawLog().append(rules.Op{Kind: '?'})
	require.ErrorIs(t, w.open().Check(ctx, token), leaselog.ErrFormat)
}

func TestAnUnreadableStoreIsAnErrorThatSaysWhatToDo(t *testing.T) {
	w := newWorld(t)
	token := w.claim(w.open(), request(Lock("a")))
	w.editSegment(func([]byte) []byte { return []byte("not a segment\n") })
	s := w.open()
	_, claim := s.TryAcquire(ctx, request(Lock("a")))
	_, status := s.Status(ctx)
	for _, err := range []error{claim, status, s.Check(ctx, token)} {
		require.Equal(t, "error", outcomeOf(err))
		require.ErrorContains(t, err, "delete "+filepath.Join(w.Dir, "log"))
	}

	w.put("a file", "")
	w.Dir = w.path("a file")
	_, err := w.open().TryAcquire(ctx, request(Lock("a")))
	require.ErrorContains(t, err, w.Dir)
}
