package attemptfence

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

func init() {
	runtime.LockOSThread()
	roles["traced"] = playOneCall
}

// playOneCall makes one call, under the limit that its third argument names.
func playOneCall(args []string) error {
	id, err := ParseIdentity([]byte(args[1]))
	if err == nil && len(args) > 2 {
		err = map[string]func() error{"no locks": failRecordLocks, "no space": limitFileSize}[args[2]]()
	}
	if err != nil {
		return err
	}
	return testhelpers.Traced(func() string {
		return map[string]func(Identity) string{"hold": tryHold, "fence": tryFence, "create": func(id Identity) string {
			_, err := Create(id.Path(), owner)
			return outcome("created", err)
		}}[args[0]](id)
	})
}

// failRecordLocks makes this thread's kernel answer ENOLCK to the kind of lock
// that SQLite is using.
func failRecordLocks() error {
	const (
		load, unless, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		callAt, commandAt    = 0, 24
	)
	command := uint32(unix.F_SETLK)
	if os.Getenv(ofdSwitch) == "1" {
		command = unix.F_OFD_SETLK
	}
	filter := []unix.SockFilter{
		{Code: load, K: callAt}, {Code: unless, K: unix.SYS_FCNTL, Jf: 3},
		{Code: load, K: commandAt}, {Code: unless, K: command, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOLCK)}, {Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

func limitFileSize() error {
	signal.Ignore(unix.SIGXFSZ)
	return unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1000, Max: 1000})
}

func TestLackOfLocksIsStorageNotContention(t *testing.T) {
	id := newFence(t)
	testhelpers.Start(t, "traced", "hold", jsonOf(id), "no locks").Expect("storage")
	testhelpers.Start(t, "traced", "fence", jsonOf(id), "no locks").Expect("storage")
	require.Equal(t, "holding", tryHold(id))
}

func TestLackOfSpaceIsStorageAndChangesNothing(t *testing.T) {
	id := newFence(t)
	testhelpers.Start(t, "traced", "create", jsonOf(id.at(id.Path()+"2")), "no space").Expect("storage")
	testhelpers.Start(t, "traced", "fence", jsonOf(id), "no space").Expect("storage")
	require.Equal(t, "holding", tryHold(id))
	require.Equal(t, "closed", tryFence(id))
	require.Equal(t, []string{"fence.sqlite"}, siblings(t, id.Path()))
}

func trace(t *testing.T, fault, call string, id Identity) (string, []testhelpers.Step) {
	t.Helper()
	return testhelpers.TraceSteps(t, fault, "traced", call, jsonOf(id))
}

func dirSync(id Identity) string { return "fsync <" + filepath.Dir(id.Path()) + ">" }

func TestProofIsSyncedBeforeItIsReported(t *testing.T) {
	id := newFence(t)
	said, steps := trace(t, "", "fence", id)
	require.Equal(t, "closed", said)
	testhelpers.RequireSteps(t, steps, "pwrite -journal>", "fsync -journal>", "pwrite -journal>", "fsync -journal>",
		"pwrite fence.sqlite>", "fsync fence.sqlite>", "unlink -journal", dirSync(id))

	// The first fencer might have died before its last sync.
	said, steps = trace(t, "", "fence", id)
	require.Equal(t, "already", said)
	testhelpers.RequireSteps(t, steps, "pread fence.sqlite>", dirSync(id))
}

func TestNewFenceIsSyncedBeforeItHasANameAndAfter(t *testing.T) {
	id := newFence(t).at(newPath(t))
	said, steps := trace(t, "", "create", id)
	require.Equal(t, "created", said)
	testhelpers.RequireSteps(t, steps, "fsync .tmp>", "link fence.sqlite", "unlink .tmp", dirSync(id))
}

var (
	changes = []string{"pwrite", "fsync", "unlink", "link", "fchmod", "ftruncate", "open O_CREAT"}
	// vital are the steps that nothing may succeed without.
	vital = slices.Concat(changes, []string{"pread fence.sqlite>", "fcntl l_len=511", "fcntl l_start=1073742336", "close .tmp>"})
)

// atEveryStep makes one call again and again, with a fault at each step in turn.
// A quick run fails every vital step, and a sample of the others. A kill matters
// only before a step that changes something.
func atEveryStep(t *testing.T, call string, prepare func(*testing.T) Identity, action string,
	check func(t *testing.T, id Identity, said string, done []testhelpers.Step),
) {
	_, steps := trace(t, "", call, prepare(t))
	for i, step := range steps {
		wanted := step.Matches(vital...) || i%testhelpers.Size(7, 1) == 0
		if action == "signal=KILL" {
			wanted = step.Matches(changes...)
		}
		if !wanted {
			continue
		}
		t.Run(fmt.Sprint(i, step.Call), func(t *testing.T) {
			id := prepare(t)
			said, done := trace(t, step.Inject(action), call, id)
			require.Greater(t, len(done), i)
			t.Log(done[i].Line)
			require.Regexp(t, `INJECTED|= \?$`, done[i].Line)
			check(t, id, said, done[:i+1])
		})
	}
}

func noFence(t *testing.T) Identity { return sampleIdentity(t).at(newPath(t)) }

func committedIn(steps []testhelpers.Step) bool {
	return slices.ContainsFunc(steps, func(s testhelpers.Step) bool { return s.Matches("unlink ) = 0") })
}

// requireHonest accepts a true answer only where the step that failed was not needed.
func requireHonest(t *testing.T, said, truth string, done []testhelpers.Step) {
	t.Helper()
	last := done[len(done)-1]
	// SQLite goes on when it cannot sync the new journal's directory, which comes before the commit.
	optional := said == "closed" && last.Call == "fsync" && !strings.Contains(last.Line, "fence.sqlite") && !committedIn(done)
	if said != truth || last.Matches(vital...) && !optional {
		require.Contains(t, []string{"storage", "unavailable"}, said)
	}
}

func TestIOErrorAtEveryStepIsNeverAnOutcome(t *testing.T) {
	testhelpers.Slow(t, "failing every step in turn")
	t.Parallel()
	t.Run("hold", func(t *testing.T) {
		atEveryStep(t, "hold", openFence, "error=EIO", func(t *testing.T, id Identity, said string, done []testhelpers.Step) {
			requireHonest(t, said, "holding", done)
			require.Equal(t, "closed", tryFence(id))
		})
	})
	t.Run("fence", func(t *testing.T) {
		atEveryStep(t, "fence", openFence, "error=EIO", func(t *testing.T, id Identity, said string, done []testhelpers.Step) {
			requireHonest(t, said, "closed", done)
			if said == "closed" {
				require.Equal(t, "refused", tryHold(id))
			}
			require.Contains(t, []string{"closed", "already"}, tryFence(id))
		})
	})
	t.Run("fence again", func(t *testing.T) {
		atEveryStep(t, "fence", closedFence, "error=EIO", func(t *testing.T, id Identity, said string, done []testhelpers.Step) {
			requireHonest(t, said, "already", done)
			require.Equal(t, "refused", tryHold(id))
		})
	})
	t.Run("fence while held", func(t *testing.T) {
		held := newFence(t)
		startHolder(t, held)
		atEveryStep(t, "fence", func(*testing.T) Identity { return held }, "error=EIO", func(t *testing.T, _ Identity, said string, done []testhelpers.Step) {
			requireHonest(t, said, "held", done)
		})
	})
	t.Run("create", func(t *testing.T) {
		atEveryStep(t, "create", noFence, "error=EIO", func(t *testing.T, id Identity, said string, done []testhelpers.Step) {
			requireHonest(t, said, "created", done)
			if _, err := os.Lstat(id.Path()); errors.Is(err, os.ErrNotExist) {
				require.Equal(t, "storage", said)
				require.Empty(t, siblings(t, id.Path()))
			}
		})
	})
}

func TestKillAtEveryStepOfTheCommitLeavesItUndoneOrDone(t *testing.T) {
	hot := 0
	atEveryStep(t, "fence", openFence, "signal=KILL", func(t *testing.T, id Identity, said string, done []testhelpers.Step) {
		require.Empty(t, said)
		if committedIn(done) {
			require.Equal(t, "refused", tryHold(id))
			require.Equal(t, "already", tryFence(id))
			return
		}
		if h, err := TryAcquire(id); err != nil {
			require.ErrorContains(t, err, "fencing again completes it")
			hot++
		} else {
			require.NoError(t, h.Release())
		}
		require.Equal(t, "closed", tryFence(id))
		require.Equal(t, []string{"fence.sqlite"}, siblings(t, id.Path()))
	})
	require.NotZero(t, hot, "no kill left a hot journal")
}

func TestKillAtEveryStepOfCreationPublishesAllOrNothing(t *testing.T) {
	atEveryStep(t, "create", noFence, "signal=KILL", func(t *testing.T, id Identity, said string, _ []testhelpers.Step) {
		require.Empty(t, said)
		if _, err := Create(id.Path(), owner); err != nil {
			require.ErrorIs(t, err, ErrExists)
			db, err := openDatabase(id.Path())
			require.NoError(t, err)
			require.NoError(t, errors.Join(db.audit(), db.close()))
		}
	})
}

func openFence(t *testing.T) Identity { return newFence(t) }

func closedFence(t *testing.T) Identity {
	id := newFence(t)
	require.Equal(t, "closed", tryFence(id))
	return id
}
