//go:build unix

package attemptfence

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) { testhelpers.Main(m, roles) }

var roles = map[string]testhelpers.Role{
	"actor": playActor,
	"idle":  func([]string) error { return nil },
	"wait":  func([]string) error { testhelpers.Say("ready"); testhelpers.Hear(); return nil },
	"lifecycle": func(args []string) error {
		id, err := Create(args[0], owner)
		if err != nil {
			return err
		}
		h, err := TryAcquire(id)
		if err != nil {
			return err
		}
		if err := h.Release(); err != nil {
			return err
		}
		_, err = TryFence(id)
		return err
	},
}

var owner = Owner{RunID: "build", Epoch: 7, Worker: "worker one"}

// outcome names a result. An error that matched two kinds would get both names.
func outcome(success string, err error) string {
	if err == nil {
		return success
	}
	var names []string
	for _, kind := range []struct {
		name string
		err  error
	}{{"refused", ErrFenced}, {"busy", ErrBusy}, {"held", ErrHeld}} {
		if errors.Is(err, kind.err) {
			names = append(names, kind.name)
		}
	}
	for _, code := range []Code{ErrInvalidInput, ErrExists, ErrInUse, ErrUnavailable, ErrStorage, ErrReleased} {
		if errors.Is(err, code) {
			names = append(names, string(code))
		}
	}
	if names == nil {
		return "unclassified: " + err.Error()
	}
	return strings.Join(names, "+")
}

func fenceOutcome(already bool, err error) string {
	if already {
		return outcome("already", err)
	}
	return outcome("closed", err)
}

func tryFence(id Identity) string { return fenceOutcome(TryFence(id)) }

// tryHold lets go of whatever it gets.
func tryHold(id Identity) string {
	h, err := TryAcquire(id)
	if err == nil {
		err = h.Release()
	}
	return outcome("holding", err)
}

// playActor obeys one command a line, and answers each with its outcome.
func playActor(args []string) error {
	id, err := ParseIdentity([]byte(args[0]))
	if err != nil {
		return err
	}
	var hold *Hold
	for {
		command, arg, _ := strings.Cut(testhelpers.Hear(), " ")
		answer := "ok"
		switch command {
		case "hold":
			hold, err = TryAcquire(id)
			answer = outcome("holding", err)
		case "acquire":
			hold, err = Acquire(context.Background(), id)
			answer = outcome("holding", err)
		case "release":
			answer = outcome("released", hold.Release())
		case "touch":
			answer = tryHold(id)
		case "try":
			answer = tryFence(id)
		case "fence":
			answer = fenceOutcome(Fence(context.Background(), id))
		case "create":
			id, err = Create(arg, owner)
			answer = outcome("created", err)
		case "spawn":
			// The child ends with the test, which has the other end of this stdin.
			argv := testhelpers.RoleArgs("wait")
			child := exec.Command(argv[0], argv[1:]...)
			child.Stdin = os.Stdin
			answer = outcome("ok", child.Start())
		case "use":
			id, err = ParseIdentity([]byte(arg))
			answer = outcome("ok", err)
		case "stray-close":
			_, err = os.ReadFile(id.Path())
			answer = outcome("ok", err)
		case "pause-at":
			at, _ := strconv.Atoi(arg)
			testHook = func(p point) {
				if p == point(at) {
					testHook = nil
					testhelpers.Say("paused")
					for testhelpers.Hear() == "stray-close" {
						_, err := os.ReadFile(id.Path())
						testhelpers.Say(outcome("ok", err))
					}
				}
			}
		case "ofd":
			answer = strconv.FormatBool(sqlite.OFDLockingEnabled())
		case "become":
			uid, _ := strconv.Atoi(arg)
			answer = outcome("ok", syscall.Setuid(uid))
		case "umask":
			mask, _ := strconv.ParseInt(arg, 8, 0)
			syscall.Umask(int(mask))
		case "ping":
		default:
			return fmt.Errorf("unknown command %q", command)
		}
		testhelpers.Say(answer)
	}
}

// An actor is another process that uses a fence.
type actor struct {
	*testhelpers.Child
	t testing.TB
}

// startActor runs the actor under the wrapper command, if there is one.
func startActor(t testing.TB, id Identity, wrapper ...string) actor {
	t.Helper()
	argv := append(wrapper, testhelpers.RoleArgs("actor", jsonOf(id))...)
	a := actor{testhelpers.StartCmd(t, exec.Command(argv[0], argv[1:]...)), t}
	a.must("ping", "ok")
	return a
}

func startHolder(t testing.TB, id Identity) actor {
	t.Helper()
	a := startActor(t, id)
	a.must("hold", "holding")
	return a
}

func (a actor) ask(command string) string {
	a.t.Helper()
	a.Send(command)
	return a.Line()
}

func (a actor) must(command, want string) {
	a.t.Helper()
	require.Equal(a.t, want, a.ask(command), "%s: %s", command, a.Stderr())
}

// pauseIn leaves the actor inside a command, at a point, until it is sent "go".
func (a actor) pauseIn(command string, at point) {
	a.t.Helper()
	a.must(fmt.Sprint("pause-at ", at), "ok")
	a.must(command, "paused")
}

func jsonOf(id Identity) string {
	data, _ := id.MarshalJSON()
	return string(data)
}

func newPath(t testing.TB) string { return filepath.Join(testhelpers.TempDir(t), "fence.sqlite") }

func newFence(t testing.TB) Identity {
	t.Helper()
	return createAt(t, newPath(t))
}

func createAt(t testing.TB, path string) Identity {
	t.Helper()
	id, err := Create(path, owner)
	require.NoError(t, err)
	return id
}

func mustHold(t testing.TB, id Identity) *Hold {
	t.Helper()
	h, err := TryAcquire(id)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Release()) })
	return h
}

// at runs f whenever this process reaches a point, until the test ends.
func at(t testing.TB, p point, f func()) {
	previous := testHook
	testHook = func(reached point) {
		if previous != nil {
			previous(reached)
		}
		if reached == p {
			f()
		}
	}
	t.Cleanup(func() { testHook = previous })
}

// runSQL changes a file as an outside writer would.
func runSQL(t testing.TB, path, sql string) {
	t.Helper()
	db, err := openDatabase(path)
	require.NoError(t, err)
	require.NoError(t, errors.Join(db.exec(sql), db.close()))
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// writeFile keeps the inode of a file that exists.
func writeFile(t testing.TB, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func rename(t testing.TB, from, to string) {
	t.Helper()
	require.NoError(t, os.Rename(from, to))
}

// siblings lists the directory that path is in.
func siblings(t testing.TB, path string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func needGuard(t testing.TB) {
	file, err := os.Create(filepath.Join(testhelpers.TempDir(t), "probe"))
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	if !hasGuard(int(file.Fd())) {
		testhelpers.Missing(t, "locks on open file descriptions")
	}
}

const otherUser = 54321
