package main

import (
	"slices"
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

// race gives the contenders turns of batch operations, so that all of them meet
// the same drift of the machine. Who goes first rotates, and round 0 is a warm-up.
func (b *bench) race(rounds, batch int, contenders ...contender) []samples {
	results := make([]samples, len(contenders))
	for round := range b.size(rounds) + 1 {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			if s := contenders[i](batch); round > 0 {
				results[i] = append(results[i], s...)
			}
		}
	}
	return results
}
