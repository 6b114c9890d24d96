package lease

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/testhelpers"
)

// A writeRace is two writes to a file that holds "old". The first is stopped part of the way.
type writeRace struct {
	name                    string
	firstGuard, secondGuard string
	oneToken, kill          bool
}

var writeRaces = []writeRace{
	{name: "one token", firstGuard: sum("old"), secondGuard: sum("old"), oneToken: true},
	{name: "reentrant tokens", firstGuard: sum("old"), secondGuard: sum("old")},
	{name: "only the first is guarded", firstGuard: sum("old")},
	{name: "only the second is guarded", secondGuard: sum("old")},
	{name: "the first is killed", firstGuard: sum("old"), secondGuard: sum("old"), kill: true},
}

// play requires that the two results, and the file, are those of some order of the
// writes. It reports whether the first write had such a step.
func (r writeRace) play(t *testing.T, stop func(client, command) (end func(kill bool))) bool {
	w := newWorld(t)
	w.put("dir/a", "old")
	s, c, req := w.open(), w.start(), reentrant("ann", request(w.file("dir")))
	first := w.claim(s, req)
	second := first
	if !r.oneToken {
		second = w.claim(s, req)
	}
	end := stop(c, command{Do: "write", Token: first, Path: w.path("dir/a"), Content: "first", Guard: r.firstGuard})
	if end == nil {
		return false
	}
	if r.kill {
		end(true)
	}
	before := w.get("dir/a")
	_, err := w.writeIf(s, second, r.secondGuard, strings.NewReader("second"))
	want := "second"
	if before == "first" && r.secondGuard != "" {
		require.ErrorIs(t, err, ErrChanged)
		want = "first"
	} else {
		require.NoError(t, err)
	}
	if !r.kill {
		end(false)
		switch result := c.parse(c.Line()); {
		case before == "first":
			require.Equal(t, "ok", result.Outcome, result.Message)
		case r.firstGuard != "":
			require.Equal(t, "changed", result.Outcome, result.Message)
		case result.Outcome == "ok":
			want = "first"
		default:
			require.Contains(t, result.Message, staged.ErrRevoked.Error())
		}
	}
	require.Equal(t, want, w.get("dir/a"))
	return true
}

func beforeRename(c client, cmd command) func(bool) {
	return trace(c, cmd, func(number, _ uint64) bool { return number != unix.SYS_RENAMEAT && number != unix.SYS_RENAMEAT2 })
}

func TestNoUpdateIsLostToAWriteThatStoppedJustBeforeItsRename(t *testing.T) {
	t.Parallel()
	// Each spends a second idle, so they do not take turns as parallel tests would.
	var all sync.WaitGroup
	for _, r := range writeRaces {
		all.Go(func() { t.Run(r.name, func(t *testing.T) { require.True(t, r.play(t, beforeRename)) }) })
	}
	all.Wait()
}

func TestNoUpdateIsLostToAWriteThatStoppedAtAnySystemCall(t *testing.T) {
	t.Parallel()
	if !testhelpers.Full() {
		t.Skip("this takes a second for each step of a write in flight; set FENCEPOST_TEST_FULL=1")
	}
	var all sync.WaitGroup
	for _, r := range writeRaces {
		all.Go(func() {
			for n, reached := 1, true; reached; n++ {
				reached = false
				t.Run(fmt.Sprint(r.name, " ", n), func(t *testing.T) {
					reached = r.play(t, func(c client, cmd command) func(bool) { return atSystemCall(c, cmd, n) })
				})
			}
		})
	}
	all.Wait()
}

func TestAnEarlierPlainWriteCannotLandBetweenAComparisonAndItsRename(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.put("a", "old")
	token, plain, guarded := w.claim(w.open(), request(w.file("a"))), w.start(), w.start()
	endPlain := beforeRename(plain, command{Do: "write", Token: token, Path: w.path("a"), Content: "plain"})
	endGuarded := beforeRename(guarded, command{Do: "write", Token: token, Path: w.path("a"), Content: "guarded", Guard: sum("old")})
	endPlain(false)
	require.Contains(t, plain.expect("error").Message, staged.ErrRevoked.Error())
	endGuarded(false)
	guarded.result()
	require.Equal(t, "guarded", w.get("a"))
}

func TestNoUpdateIsLostBetweenAHostAndItsHoldersContainer(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.put("dir/a", "old")
	inside := *w
	inside.tree = testhelpers.TempDir(t)
	inside.Dir = inside.path(".fencepost")
	s, c := w.open(), w.contained(inside.setup, w.tree, inside.tree)
	token := w.claim(s, reentrant("ann", request(w.file("dir/a"))))
	theirs := c.claim(reentrant("ann", request(inside.file("dir/a"))))

	host := w.start()
	end := beforeRename(host, command{Do: "write", Token: token, Path: w.path("dir/a"), Content: "host", Guard: sum("old")})
	c.do(command{Do: "write", Token: theirs, Path: inside.path("dir/a"), Content: "container", Guard: sum("old")}, "ok")
	end(false)
	host.expect("changed")
	require.Equal(t, "container", w.get("dir/a"))
}
