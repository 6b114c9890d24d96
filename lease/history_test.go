package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func ownedBy(owner string, req Request) Request {
	req.Owner = owner
	return req
}

func (w *world) history(filter HistoryFilter) []Event {
	w.t.Helper()
	events, err := w.open().History(ctx, filter)
	require.NoError(w.t, err)
	return events
}

func (w *world) story() string {
	w.t.Helper()
	var story []string
	for _, e := range w.history(HistoryFilter{}) {
		if e.Owner != "" {
			story = append(story, e.Owner+" "+string(e.Kind))
		}
	}
	return strings.Join(story, ", ")
}

// withAndWithoutRotations runs a test while the log has all of its events, and then
// with the log replaced at each call of pause.
func withAndWithoutRotations(t *testing.T, test func(t *testing.T, w *world, pause func())) {
	t.Parallel()
	t.Run("in the log", func(t *testing.T) { test(t, newWorld(t), func() {}) })
	t.Run("rotated", func(t *testing.T) {
		w := newWorld(t)
		test(t, w, func() { w.rotate(1) })
	})
}

func TestHistoryHasEachEventOnceAndInOrder(t *testing.T) {
	withAndWithoutRotations(t, func(t *testing.T, w *world, pause func()) {
		s := w.open()
		w.claim(s, Request{Resources: []Resource{Lock("brief")}, TTL: time.Second, Owner: "eve"})
		token := w.claim(s, ownedBy("ann", request(w.file("src"))))
		w.pass(2 * time.Second)
		require.NoError(t, w.write(s, token, "src/x", "new"))
		require.Equal(t, "eve granted, ann granted, eve expired, ann wrote", w.story())
		pause()
		require.NoError(t, s.Release(ctx, token))
		require.NoError(t, s.Break(ctx, w.claim(s, ownedBy("bob", request(Lock("brief")))), "dee", "stuck"))
		closing := w.open()
		w.claim(closing, ownedBy("cy", tied(Lock("a"))))
		require.NoError(t, closing.Close())
		c := w.start()
		c.send(command{Do: "acquire", Request: ownedBy("fay", tied(Lock("a")))})
		c.result()
		c.Kill()
		const want = "eve granted, ann granted, eve expired, ann wrote, ann released, bob granted, bob broken, cy granted, cy released, fay granted, fay died"
		require.Equal(t, want, w.story())
		w.claim(s, request(Lock("a")))
		pause()
		require.Equal(t, want, w.story())
	})
}

func TestAWriteThatDidNotLandIsNotInHistory(t *testing.T) {
	w := newWorld(t)
	token := w.claim(w.open(), ownedBy("ann", request(w.file("x"))))
	// The file appears between the write's intent and its last comparison.
	s := w.openStepped(func(call string, _ []byte) error {
		if call == "append" {
			w.put("x", "another's")
		}
		return nil
	})
	_, err := s.WriteWith(ctx, token, w.path("x"), strings.NewReader("new"), WriteOptions{IfSHA256: "none"})
	require.ErrorIs(t, err, ErrChanged)
	require.Equal(t, "ann granted", w.story())
}

func TestLeasesThatARestartEndedHaveDied(t *testing.T) {
	w := newWorld(t)
	w.Boot = "first"
	w.claim(w.open(), ownedBy("ann", request(Lock("a"))))
	w.Boot = "second"
	require.Equal(t, "ann granted, ann died", w.story())
	require.Equal(t, "ann died", w.previous(ownedBy("bob", request(Lock("a")))))
	require.Equal(t, "ann granted, ann died, bob granted, bob released", w.story())
}

// previous claims and releases, and says what the claim was told.
func (w *world) previous(req Request) string {
	w.t.Helper()
	s := w.open()
	l, err := s.TryAcquire(ctx, req)
	require.NoError(w.t, err)
	require.NoError(w.t, s.Release(ctx, l.Token))
	if l.Previous == nil {
		return ""
	}
	return l.Previous.Owner + " " + string(l.Previous.Kind)
}

func TestAClaimIsToldOfAPredecessorThatDidNotFinish(t *testing.T) {
	withAndWithoutRotations(t, func(t *testing.T, w *world, pause func()) {
		s := w.open()
		w.claim(s, ownedBy("ann", request(Lock("expired"))))
		require.NoError(t, s.Break(ctx, w.claim(s, ownedBy("bob", request(Lock("broken")))), "dee", "stuck"))
		require.NoError(t, s.Release(ctx, w.claim(s, request(Lock("released")))))
		w.claim(s, ownedBy("cy", tied(Lock("frozen"))))
		c := w.start()
		c.send(command{Do: "acquire", Request: ownedBy("fay", tied(Lock("died")))})
		c.result()
		c.Kill()
		w.pass(ttl)
		for lock, want := range map[string]string{"expired": "ann expired", "broken": "bob broken", "frozen": "cy expired", "died": "fay died", "released": "", "new": ""} {
			pause()
			require.Equal(t, want, w.previous(request(Lock(lock))), lock)
			pause()
			require.Empty(t, w.previous(request(Lock(lock))), lock)
		}
	})
}

func TestEachPartOfAnUnfinishedDirectoryIsReportedUntilAWriterHasHadIt(t *testing.T) {
	withAndWithoutRotations(t, func(t *testing.T, w *world, pause func()) {
		w.claim(w.open(), ownedBy("ann", request(w.file("src"))))
		w.pass(ttl)
		for _, step := range []struct {
			path   string
			shared bool
			want   string
		}{
			{"src/a", true, "ann expired"}, {"src/a", false, "ann expired"}, {"src/a", false, ""},
			{"src/b", false, "ann expired"}, {"src", false, "ann expired"}, {"src/c", false, ""},
		} {
			pause()
			require.Equal(t, step.want, w.previous(Request{Resources: []Resource{w.file(step.path)}, TTL: ttl, Shared: step.shared}), step)
		}
	})
}

func TestAHolderThatReentersIsToldOnce(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	w.claim(s, request(Lock("a")))
	w.pass(ttl)
	for _, told := range []bool{true, false} {
		l, err := s.TryAcquire(ctx, Request{Resources: []Resource{Lock("a")}, TTL: ttl, Holder: "h", Reentrant: true})
		require.NoError(t, err)
		require.Equal(t, told, l.Previous != nil)
	}
}

func TestASegmentThatIsSavedTwiceShowsOnce(t *testing.T) {
	w := newWorld(t)
	w.claim(w.open(), ownedBy("ann", request(Lock("a"))))
	// The INIT is the second append of a rotation, and comes after the events are saved.
	config, appends := w.config(), 0
	config.SegmentSize, config.Dir = 1, stepDir{config.Dir, func(call string, _ []byte) error {
		if call == "append" {
			appends++
		}
		return map[bool]error{true: syscall.EIO}[appends == 2]
	}}
	_, err := w.openWith(config).TryAcquire(ctx, request(Lock("b")))
	require.ErrorIs(t, err, syscall.EIO)
	w.rotate(1)
	require.Equal(t, 2, strings.Count(w.get(".fencepost/history/1"), "\x03ann"))
	require.Equal(t, "ann granted", w.story())
}

func TestHistoryThatIsLostOrDamagedHarmsNoLease(t *testing.T) {
	t.Parallel()
	eachFile := func(harm func(path string) error) func(string) error {
		return func(dir string) error {
			return errors.Join(harm(filepath.Join(dir, "1")), harm(filepath.Join(dir, "unfinished")))
		}
	}
	for name, harm := range map[string]func(dir string) error{
		"deleted":     eachFile(os.Remove),
		"cut":         eachFile(func(path string) error { return os.Truncate(path, 20) }),
		"garbled":     eachFile(func(path string) error { return os.WriteFile(path, []byte("\x1e\x01H\xff\n\x1e\x1b"), 0o600) }),
		"directories": eachFile(func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) }),
		"a file":      func(dir string) error { return errors.Join(os.Rename(dir, dir+"-old"), os.WriteFile(dir, nil, 0o600)) },
	} {
		w := newWorld(t)
		s := w.open()
		token := w.claim(s, request(Lock("kept")))
		require.NoError(t, s.Break(ctx, w.claim(s, request(Lock("a"))), "", ""))
		w.rotate(1)
		require.NoError(t, harm(filepath.Join(w.Dir, "history")), name)
		require.Greater(t, w.claim(w.open(), ownedBy("ann", request(Lock("a")))), token, name)
		require.Equal(t, "ann granted", w.story(), name)
		w.rotate(1)
		require.NoError(t, s.Check(ctx, token), name)
		w.refused(w.open(), request(Lock("kept")))
		if name != "a file" {
			require.Equal(t, "ann granted", w.story(), name)
		}
	}
}

func TestHistoryKeepsTheNewestEventsWithinItsSize(t *testing.T) {
	testhelpers.Slow(t, "filling the history")
	t.Parallel()
	w := newRealWorld(t)
	s := w.open()
	cycles, padding := testhelpers.Size(1500, 1_000_000), strings.Repeat("x", testhelpers.Size(1000, 0))
	for i := range cycles {
		if err := cycle(s, Request{Resources: []Resource{Lock("a" + padding)}, TTL: ttl, Owner: fmt.Sprint(i), Why: padding}); err != nil {
			t.Fatal(err)
		}
	}
	size := 0
	for _, data := range contents(t, filepath.Join(w.Dir, "history")) {
		size += len(data)
	}
	events := w.history(HistoryFilter{})
	t.Logf("after %d claims: %d bytes, %d events", cycles, size, len(events))
	require.LessOrEqual(t, size, 4<<20)
	require.Greater(t, size, 2<<20)
	require.Less(t, len(events), 2*cycles)
	for i, e := range events {
		require.Equal(t, fmt.Sprint(cycles-1-(len(events)-1-i)/2), e.Owner)
	}
}

func TestFollowingEndsWithItsContextOrItsFunction(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	w.claim(s, request(Lock("a")))
	stop := errors.New("stop")
	require.ErrorIs(t, s.FollowHistory(ctx, HistoryFilter{}, func(Event) error { return stop }), stop)
	following, cancel := context.WithCancel(ctx)
	require.ErrorIs(t, s.FollowHistory(following, HistoryFilter{}, func(Event) error { cancel(); return nil }), context.Canceled)
	require.ErrorIs(t, s.FollowHistory(ctx, HistoryFilter{}, nil), ErrInvalidInput)
	_, err := s.History(ctx, HistoryFilter{Resources: []Resource{Lock(" ")}})
	require.ErrorIs(t, err, ErrInvalidInput)
}

// Files like those in testdata/v1-history are on users' disks, so they are never regenerated.
func TestHistoryOfFormatOneStillReads(t *testing.T) {
	w := newWorld(t)
	for name, data := range contents(t, filepath.Join("testdata", "v1-history", "history")) {
		w.put(".fencepost/history/"+name, data)
	}
	require.Equal(t, "ann granted, ann wrote, ann released, bob granted, bob broken, cy granted, cy expired, dee granted, dee died", w.story())
	broken := w.history(HistoryFilter{Holder: "b2"})[1]
	require.Equal(t, Event{
		At: time.Unix(1_800_000_004, 0), Kind: EventBroken, Token: 8, Owner: "bob", Holder: "b2", Why: "line one\nline two", Shared: true,
		Claims: []Claim{{KindLock, "db", "DB"}}, BrokenBy: "eve", BrokenWhy: "stuck",
	}, broken)
	require.Equal(t, "bob broken", w.previous(request(Lock("db"))))
}
