package lease

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// eachLoad runs a benchmark on a lock and on a file, beside that many other leases.
func eachLoad(b *testing.B, bench func(b *testing.B, w *world, s *Store, req Request)) {
	for _, kind := range []Kind{KindLock, KindFile} {
		for _, held := range []int{0, 1000, maxHeld - 1} {
			b.Run(fmt.Sprintf("%s/held=%d", kind, held), func(b *testing.B) {
				w := newRealWorld(b)
				name := Lock
				if kind == KindFile {
					name = w.file
					w.put("src/main.go", "")
				}
				s := w.open()
				for i := range held {
					w.claim(s, request(name(fmt.Sprintf("src/other%d", i))))
				}
				req := request(name("src/main.go"))
				req.Owner = "bench"
				require.NoError(b, s.Release(ctx, w.claim(s, req)))
				b.ReportAllocs()
				bench(b, w, s, req)
			})
		}
	}
}

func cycle(s *Store, req Request) error {
	l, err := s.Acquire(ctx, req)
	if err != nil {
		return err
	}
	return s.Release(ctx, l.Token)
}

func BenchmarkClaimAndRelease(b *testing.B) {
	eachLoad(b, func(b *testing.B, _ *world, s *Store, req Request) {
		for b.Loop() {
			if err := cycle(s, req); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkTiedClaimAndRelease(b *testing.B) {
	s, req := newRealWorld(b).open(), tied(Lock("a"))
	for b.Loop() {
		if err := cycle(s, req); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	eachLoad(b, func(b *testing.B, w *world, s *Store, req Request) {
		token := w.claim(s, req)
		for b.Loop() {
			if err := s.Check(ctx, token, req.Resources...); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// BenchmarkColdClaim is what one command does. The next command's release is not timed.
func BenchmarkColdClaim(b *testing.B) {
	eachLoad(b, func(b *testing.B, w *world, _ *Store, req Request) {
		for b.Loop() {
			s, err := Open(w.Dir)
			require.NoError(b, err)
			token := w.claim(s, req)
			require.NoError(b, s.Close())
			b.StopTimer()
			s, err = Open(w.Dir)
			require.NoError(b, err)
			require.NoError(b, errors.Join(s.Release(ctx, token), s.Close()))
			b.StartTimer()
		}
	})
}

func BenchmarkWrite(b *testing.B) {
	w := newRealWorld(b)
	s, content := w.open(), strings.Repeat("x", 4<<10)
	token := w.claim(s, request(w.file("a")))
	for b.Loop() {
		if err := w.write(s, token, "a", content); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkContention times one turn at a lock that several processes want. Its
// least-share is 1 if the least lucky of them got an equal share.
func BenchmarkContention(b *testing.B) {
	for _, c := range []struct {
		processes int
		work      time.Duration
	}{{2, 0}, {16, 0}, {2, 100 * time.Microsecond}, {16, 100 * time.Microsecond}} {
		n, work := c.processes, c.work
		b.Run(fmt.Sprintf("work=%v/processes=%d", work, n), func(b *testing.B) {
			w := newRealWorld(b)
			s := w.open()
			gate := w.claim(s, request(Lock("hot")))
			var clients []client
			for range n {
				c := w.start()
				c.send(command{Do: "contend", Request: request(Lock("hot")), Token: gate + Token(b.N), Count: int(work)})
				clients = append(clients, c)
			}
			w.untilWaiting(n)
			b.ResetTimer()
			require.NoError(b, s.Release(ctx, gate))
			least, total := b.N+n, 0
			for _, c := range clients {
				turns := c.result().Count
				least, total = min(least, turns), total+turns
			}
			b.ReportMetric(float64(least*n)/float64(total), "least-share")
		})
	}
}
