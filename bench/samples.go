package main

import (
	"slices"
	"sync"
	"time"
)

// samples are the times of single operations.
type samples []time.Duration

func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }

func (s samples) mean() time.Duration {
	var sum time.Duration
	for _, d := range s {
		sum += d
	}
	return sum / time.Duration(len(s))
}

// A contender does its operation n times.
type contender func(n int) samples

func timed(op func()) time.Duration {
	start := time.Now()
	op()
	return time.Since(start)
}

// each makes a contender of an operation that times itself.
func each(op func() time.Duration) contender {
	return func(n int) samples {
		s := make(samples, n)
		for i := range s {
			s[i] = op()
		}
		return s
	}
}

// whole makes a contender of an operation that needs no set-up.
func whole(op func()) contender { return each(func() time.Duration { return timed(op) }) }

// lazily puts off a contender's set-up until its warm-up, so that a row which is not chosen costs nothing.
func lazily(setUp func() contender) contender {
	once := sync.OnceValue(setUp)
	return func(n int) samples { return once()(n) }
}

// then makes a contender of two operations, whose times it adds.
func (c contender) then(next contender) contender {
	return each(func() time.Duration { return c(1)[0] + next(1)[0] })
}

// after makes a contender that does some work before each operation, and does not time that.
func (c contender) after(untimed func()) contender {
	return each(func() time.Duration {
		untimed()
		return c(1)[0]
	})
}

// atOnce shares n operations among that many workers.
func atOnce(workers, n int, op func(i int)) {
	var all sync.WaitGroup
	for w := range workers {
		all.Go(func() {
			for i := w; i < n; i += workers {
				op(i)
			}
		})
	}
	all.Wait()
}

// race gives two contenders turns after a warm-up, so that both meet the same drift of the machine.
// Who goes first alternates, and quick operations come in batches.
func (b *bench) race(contenders [2]contender) (results [2]samples) {
	contenders[0](1)
	contenders[1](1)
	began, batch := time.Now(), 1
	for round := 1; ; round++ {
		if timed(func() {
			for _, i := range []int{round % 2, 1 - round%2} {
				results[i] = append(results[i], contenders[i](batch)...)
			}
		}) < 2*time.Millisecond {
			batch *= 2
		}
		if took := time.Since(began); b.span == 0 || took >= b.span && round >= 30 || took >= 3*b.span && round >= 3 {
			return results
		}
	}
}
