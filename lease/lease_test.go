package lease

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestALeaseRunsFromClaimToRelease(t *testing.T) {
	w := newWorld(t)
	s, rival := w.open(), w.open()
	l, err := s.TryAcquire(ctx, Request{Resources: []Resource{Lock(" DB "), Lock("db")}, TTL: ttl, Owner: "ann", Why: "migrate"})
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(ttl), l.ExpiresAt, time.Minute)
	require.NotEmpty(t, l.HolderID)
	require.Equal(t, Lease{
		Token: l.Token, Claims: []Claim{{KindLock, "db", "DB"}}, Owner: "ann", Why: "migrate", HolderID: l.HolderID,
		TTL: ttl, Remaining: ttl, ExpiresAt: l.ExpiresAt, Live: true,
	}, l)
	require.Less(t, l.Token, Token(1<<53))

	w.pass(time.Minute)
	require.EqualError(t, w.refusal(rival, request(Lock("Db"))), `lock "DB" is held by "ann" ("migrate") for another 59m0s`)
	w.refused(s, request(Lock("db")))
	require.NoError(t, rival.Check(ctx, l.Token, Lock("db")))
	require.NoError(t, rival.Release(ctx, l.Token))
	require.ErrorIs(t, s.Check(ctx, l.Token), ErrStale)
	require.ErrorIs(t, s.Release(ctx, l.Token), ErrStale)
	require.Equal(t, l.Token+1, w.claim(rival, request(Lock("db"))))
}

func TestAClaimIsAllOrNothing(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	b := w.claim(s, request(Lock("b")))
	held := w.refusal(s, request(Lock("a"), Lock("b"), w.file("c")))
	require.Len(t, held.Holders, 1)
	require.Equal(t, b, held.Holders[0].Token)
	w.claim(s, request(Lock("a"), w.file("c")))
}

func TestAnExpiredTokenIsStaleEvenIfNobodyTookOver(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(w.file("a")))
	w.pass(ttl - time.Second)
	require.NoError(t, s.Check(ctx, token))
	w.pass(time.Second)
	_, err := s.Renew(ctx, token, ttl)
	for _, err := range []error{err, s.Check(ctx, token), w.write(s, token, "a", "x"), s.Release(ctx, token), s.Break(ctx, token, "", "")} {
		require.ErrorIs(t, err, ErrStale)
		require.ErrorContains(t, err, "expired")
	}
	require.Empty(t, w.status().Leases)
}

func TestRenewalKeepsTheTokenAndCountsFromNow(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	for _, c := range []struct{ ask, want time.Duration }{{0, ttl}, {time.Minute, time.Minute}, {0, time.Minute}} {
		w.pass(30 * time.Second)
		l, err := s.Renew(ctx, token, c.ask)
		require.NoError(t, err)
		require.Equal(t, []int64{int64(token), int64(c.want), int64(c.want)}, []int64{int64(l.Token), int64(l.TTL), int64(l.Remaining)})
	}
	w.pass(time.Minute)
	w.claim(s, request(Lock("a")))
}

// late runs meanwhile between a Store's decision to append and the append itself.
func (w *world) late(meanwhile func()) *Store { return w.openStepped(onFirstAppend(meanwhile)) }

func onFirstAppend(hook func()) func(string, []byte) error {
	var once sync.Once
	return func(call string, _ []byte) error {
		if call == "append" {
			once.Do(hook)
		}
		return nil
	}
}

func TestAGrantThatExpiresOnItsWayIsAskedForAgain(t *testing.T) {
	w := newWorld(t)
	before := w.claim(w.open(), request(Lock("other")))
	l, err := w.late(func() { w.pass(ttl) }).TryAcquire(ctx, request(Lock("a")))
	require.NoError(t, err)
	require.Equal(t, before+2, l.Token)
	require.Equal(t, ttl, l.Remaining)
}

func TestARenewalThatArrivesLateDoesNotRevive(t *testing.T) {
	for name, meanwhile := range map[string]func(*world){
		"expired":    func(w *world) { w.pass(ttl) },
		"taken over": func(w *world) { w.pass(ttl); w.claim(w.open(), request(Lock("a"))) },
		"overtaken":  func(w *world) { w.pass(ttl); w.claim(w.open(), request(Lock("b"))) },
	} {
		w := newWorld(t)
		token := w.claim(w.open(), request(Lock("a")))
		_, err := w.late(func() { meanwhile(w) }).Renew(ctx, token, 0)
		require.ErrorIs(t, err, ErrStale, name)
	}
}

func TestOfTwoRacingReleasesOneIsStale(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	require.ErrorIs(t, w.late(func() { require.NoError(t, s.Release(ctx, token)) }).Release(ctx, token), ErrStale)
}

func TestABrokenHolderLearnsWhoAndWhy(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	require.NoError(t, w.open().Break(ctx, token, "bob", "stuck"))
	w.claim(s, Request{Resources: []Resource{Lock("a")}, TTL: ttl, Owner: "cy"})
	w.rotate(2)
	err := s.Check(ctx, token, Lock("a"))
	require.EqualError(t, err, fmt.Sprintf(`stale token %d: its lease was broken by "bob" ("stuck"); lock "a" is held by "cy" for another 1h0m0s`, token))
	require.NotErrorIs(t, err, ErrHeld)
}

func TestACurrentTokenCoversOnlyWhatItClaimed(t *testing.T) {
	w := newWorld(t)
	w.put("src/a.go", "")
	w.put("src2/a.go", "")
	s := w.open()
	token := w.claim(s, request(Lock("db"), Lock(w.path("src2")), w.file("src")))
	require.NoError(t, s.Check(ctx, token, Lock("DB"), w.file("src"), w.file("src/new/b.go")))
	require.NoError(t, s.Check(ctx, token, w.file("src/a.go")))
	for _, r := range []Resource{Lock("db2"), Lock(w.path("src")), w.file("src2"), w.file("src2/a.go"), w.file("."), File(w.path("src") + "/../src2")} {
		err := s.Check(ctx, token, r)
		require.ErrorIs(t, err, ErrNotCovered, r)
		require.NotErrorIs(t, err, ErrStale)
	}
	w.link(w.path("src2"), "src/out")
	require.ErrorIs(t, s.Check(ctx, token, w.file("src/out/a.go")), ErrNotCovered)
}

func TestReadingAndRefusalsWriteNothing(t *testing.T) {
	w := newWorld(t)
	s, err := Open(w.Dir)
	require.NoError(t, err)
	idle := func(s *Store) {
		_, err := s.Status(ctx)
		require.NoError(t, err)
		_, err = s.Renew(ctx, 17, 0)
		for _, err := range []error{err, s.Check(ctx, 17), s.Check(ctx, -1), s.Release(ctx, 0), s.Break(ctx, 17, "", ""), w.write(s, 17, "a/b", "x")} {
			require.ErrorIs(t, err, ErrStale)
		}
	}
	idle(s)
	require.NoError(t, s.Close())
	require.Empty(t, contents(t, w.tree))

	token := w.claim(w.open(), request(Lock("a")))
	before, s := contents(t, w.tree), w.open()
	idle(s)
	require.NoError(t, s.Check(ctx, token))
	w.refused(s, tied(Lock("a")))
	require.Equal(t, before, contents(t, w.tree))
}

func TestInputPastALimitIsRefusedAndCreatesNothing(t *testing.T) {
	w := newWorld(t)
	const maxText, minTTL, maxTTL = 1 << 10, 10 * time.Millisecond, 7 * 24 * time.Hour
	s, long, a := w.open(), strings.Repeat("x", maxText+1), []Resource{Lock("a")}
	for want, req := range map[string]Request{
		"no resource":          {TTL: ttl},
		"1001 resources":       request(make([]Resource, maxResources+1)...),
		"TTL is 0s":            {Resources: a},
		"TTL is -1h":           {Resources: a, TTL: -ttl},
		"TTL is 9.999999ms":    {Resources: a, TTL: minTTL - 1},
		"TTL is 168h0m0.00000": {Resources: a, TTL: maxTTL + 1},
		"owner has 1025":       {Resources: a, TTL: ttl, Owner: long},
		"reason has 1025":      {Resources: a, TTL: ttl, Why: long},
		"name has 1025":        request(Lock(long)),
		"name is empty":        request(Lock(" ")),
		"not UTF-8":            request(Lock("\xff")),
		"path is empty":        request(File("")),
		"NUL":                  request(File("a\x00b")),
		"claim its directory":  request(w.file("src/*.go")),
		`kind is "port"`:       request(Resource{"port", "80"}),
	} {
		for _, claim := range []func(context.Context, Request) (Lease, error){s.TryAcquire, s.Acquire} {
			_, err := claim(ctx, req)
			require.ErrorIs(t, err, ErrInvalidInput, want)
			require.ErrorContains(t, err, want)
		}
	}
	_, renewal := s.Renew(ctx, 1, time.Millisecond)
	_, opening := Open("")
	_, writing := s.Write(ctx, 1, "a", nil)
	for _, err := range []error{renewal, opening, writing, s.Break(ctx, 1, "", long), s.Check(ctx, 1, Lock("")), s.Do(ctx, request(a...), nil)} {
		require.ErrorIs(t, err, ErrInvalidInput)
	}
	require.Empty(t, contents(t, w.tree))

	w.claim(s, Request{Resources: []Resource{Lock(long[1:])}, TTL: maxTTL, Owner: long[1:], Why: long[1:]})
	w.claim(s, Request{Resources: a, TTL: minTTL})
}

func batch(n int) Request {
	req := request()
	for i := range maxResources {
		req.Resources = append(req.Resources, Lock(fmt.Sprint(n, "/", i)))
	}
	return req
}

func TestAFullStoreRefusesUntilALeaseEnds(t *testing.T) {
	w := newWorld(t)
	s, holder := w.open(), w.start()
	first := batch(0)
	first.Tied = true
	holder.claim(first)
	for n := 1; n < maxHeld/maxResources; n++ {
		w.claim(s, batch(n))
	}
	_, err := s.Acquire(ctx, request(Lock("one more")))
	require.ErrorContains(t, err, "more than 10000 resources")
	require.Contains(t, w.refusal(w.open(), batch(3)).Error(), `lock "3/2" and 997 more are held`)

	holder.Kill()
	testhelpers.Until(t, "the death shows", func() bool { return len(w.status().Leases) == 9 })
	w.claim(s, batch(10))
	w.pass(ttl)
	w.claim(s, batch(11))
	require.Len(t, w.rawLog().read().Grants, 1)
}

func TestMessagesCannotControlATerminal(t *testing.T) {
	w := newWorld(t)
	s, text := w.open(), "\x1b[2J\n\u202e\xff"
	w.claim(s, Request{Resources: []Resource{Lock("a\x1b[2Jb")}, TTL: ttl, Owner: text, Why: text})
	held := w.refusal(s, request(Lock("a\x1b[2Jb")))
	require.Equal(t, text, held.Holders[0].Why)
	require.Regexp(t, `^[ -~]+$`, held.Error())
}

func TestLeasesEndWithTheBoot(t *testing.T) {
	w := newWorld(t)
	w.Boot = "first"
	token := w.claim(w.open(), request(Lock("a")))
	w.Boot = "second"
	require.ErrorIs(t, w.open().Check(ctx, token), ErrStale)
	require.Empty(t, w.status().Leases)
	require.Greater(t, w.claim(w.open(), request(Lock("a"))), token)
}

func TestSettingTheDateMovesNoLease(t *testing.T) {
	w := newRealWorld(t)
	token := w.claim(w.open(), request(Lock("a")))
	// In the bubble the date starts decades back, and a sleep moves it at once.
	synctest.Test(t, func(t *testing.T) {
		for range 2 {
			s := newStore(w.Dir, w.config())
			require.NoError(t, s.Check(ctx, token))
			require.InDelta(t, ttl, w.refusal(s, request(Lock("a"))).Holders[0].Remaining, float64(testhelpers.Patience))
			w.rotate(2)
			require.Greater(t, w.claim(s, request(Lock(time.Now().String()))), token)
			require.NoError(t, s.Close())
			time.Sleep(100 * 365 * 24 * time.Hour)
		}
	})
}

func TestATokenOfADeletedStoreIsNeverCurrentAgain(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	old := w.claim(s, tied(Lock("a")))
	w.deleteStore()
	require.ErrorIs(t, s.Check(ctx, old), ErrStale)
	require.NoDirExists(t, w.Dir)
	fresh := w.claim(w.open(), request(Lock("a")))
	require.Greater(t, fresh, old)
	require.ErrorIs(t, s.Release(ctx, old), ErrStale)
	w.refused(s, request(Lock("a")))

	w.claim(s, tied(Lock("b")))
	require.Equal(t, 1, len(contents(t, w.Dir+"/live")), "a tied lease in the new store has a lock file")
}

func TestAClaimIntoAStoreDeletedMeanwhileIsMadeAgain(t *testing.T) {
	w := newWorld(t)
	w.claim(w.open(), request(Lock("other")))
	w.refused(w.late(func() {
		w.deleteStore()
		w.claim(w.open(), request(Lock("a")))
	}), request(Lock("a")))
}

func TestAClosedStoreRefusesCallsAndKeepsUntiedLeases(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	waited := make(chan error)
	go func() { _, err := s.Acquire(ctx, request(Lock("a"))); waited <- err }()
	w.untilWaiting(1)
	require.NoError(t, errors.Join(s.Close(), s.Close()))
	require.ErrorIs(t, <-waited, fs.ErrClosed)
	require.ErrorIs(t, s.Check(ctx, token), fs.ErrClosed)
	require.NoError(t, w.open().Check(ctx, token))
}

func TestACancelledContextClaimsNothingButCanRelease(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, try := s.TryAcquire(cancelled, request(Lock("b")))
	_, wait := s.Acquire(cancelled, request(Lock("b")))
	require.ErrorIs(t, try, context.Canceled)
	require.ErrorIs(t, wait, context.Canceled)
	require.NoError(t, s.Release(cancelled, token))
	require.Empty(t, w.status().Leases)
}

func TestGoroutinesOfOneStoreExcludeEachOther(t *testing.T) {
	w := newRealWorld(t)
	w.SegmentSize = 4 << 10
	s := w.open()
	w.put("count", "")
	var group sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		group.Go(func() {
			for n := 0; n < 25 && errs[i] == nil; n++ {
				errs[i] = s.Do(ctx, tied(Lock("a")), func(context.Context, Lease) error {
					data, err := os.ReadFile(w.path("count"))
					return errors.Join(err, os.WriteFile(w.path("count"), append(data, 'x'), 0o644))
				})
			}
		})
	}
	group.Wait()
	require.NoError(t, errors.Join(errs...))
	require.Len(t, w.get("count"), 8*25)
}

func TestTheStoreStaysSmall(t *testing.T) {
	testhelpers.Slow(t, "filling many segments")
	t.Parallel()
	w := newRealWorld(t)
	s := w.open()
	cycles, name := testhelpers.Size(15_000, 1_000_000), "job "
	if runtime.GOOS == "windows" {
		// Calls are slow under Wine, so fewer and larger records make up the bytes.
		cycles, name = cycles/15, strings.Repeat(name, 250)
	}
	for i := range cycles {
		if err := cycle(s, request(Lock(fmt.Sprint(name, i)))); err != nil {
			t.Fatal(err)
		}
	}
	sizes := map[bool]int{}
	for name, data := range contents(t, w.Dir) {
		sizes[strings.HasPrefix(name, "history/")] += len(data)
	}
	t.Logf("after %d claims: %d bytes of history, and %d others", cycles, sizes[true], sizes[false])
	require.Less(t, sizes[false], 1<<20)
	require.LessOrEqual(t, sizes[true], 4<<20)
}

func TestFindNamesTheStoreAndCreatesNothing(t *testing.T) {
	t.Setenv("FENCEPOST_STORE", "")
	w := newWorld(t)
	dir, err := Find(w.tree)
	require.NoError(t, err)
	require.Equal(t, w.Dir, dir)
	require.NoDirExists(t, dir)
}
