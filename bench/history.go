package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

// A past is a store that is filled when a row first needs it.
type past struct {
	name string
	site func() site
}

// pastOf has that many attempts in that many runs, each of which keeps no more than it has. A tenth have failed.
func (b *bench) pastOf(attempts, runs int) past {
	name := commas(attempts) + " attempts in " + commas(runs) + " runs"
	attempts = max(b.size(attempts), 8)
	runs = min(runs, attempts)
	return past{name, sync.OnceValue(func() site {
		s := b.siteAt(filepath.Join(b.stores, fmt.Sprint("store-", attempts, "-", runs)))
		if _, err := os.Stat(filepath.Join(s.dir, "filled")); err == nil {
			return s
		}
		log.Println("making", name)
		check(os.RemoveAll(s.dir))
		check(os.MkdirAll(s.dir, 0o700))
		store := s.attempts()
		atOnce(8, attempts, func(i int) {
			job := "true"
			if i%10 == 3 {
				job = "false"
			}
			opts := b.keeper(attempt.Options{Keep: (attempts + runs - 1) / runs})
			if _, err := store.Run(context.Background(), fmt.Sprint("run-", i%runs), s.command(job), opts); job == "true" || !errors.Is(err, attempt.ErrFailed) {
				check(err)
			}
		})
		s.output("sync -f .; touch filled")
		return s
	})}
}

func (p past) does(line string, texts ...string) contender {
	return lazily(func() contender { return p.site().does(line, texts...) })
}

func (p past) calls(call func(*attempt.Store)) contender {
	return lazily(func() contender {
		store := p.site().attempts()
		return whole(func() { call(store) })
	})
}

func (b *bench) history() {
	ctx, young := context.Background(), b.pastOf(8, 8)
	where := func(filter attempt.Filter) func(*attempt.Store) {
		return func(s *attempt.Store) { expect(must(s.ListWhere(ctx, filter))[0].RunID, "run-") }
	}
	jobs := func(s *attempt.Store) { expect(must(s.Jobs(ctx))[0].RunID, "run-") }
	running := func(s *attempt.Store) { must(s.Running(ctx)) }
	for _, n := range []int{1000, 10_000} {
		wide, deep := b.pastOf(n, n), b.pastOf(n, 8)
		small := func(verb string) peer { return peer{"With " + young.name, young.does("fencepost " + verb)} }
		walk := func(p past) peer { return peer{"`du -s` of the store", p.does("du -s store")} }
		status := peer{"`status`", deep.does("fencepost status")}
		const start = "attempt run --run-id run-0 -- true"
		for _, r := range []struct {
			in          past
			verb, shows string
			peer        peer
			aim         target
		}{
			{wide, "status", "no claims", small("status"), times(3)},
			{wide, "attempt recover", "", small("attempt recover"), noTarget},
			{wide, "jobs", "run-0", walk(wide), noTarget},
			{wide, start, "", small(start), times(2)},
			{deep, start, "", small(start), times(2)},
			{deep, "attempt recover run-0", "run-0", small("attempt recover run-0"), times(2)},
			{deep, "jobs", "run-0", status, times(5)},
			{deep, "attempt list --metrics", "run-0", status, times(5)},
			{deep, "attempt list --last 5", "run-0", status, noTarget},
			{deep, "attempt list --since 1s", "", walk(deep), noTarget},
			{deep, "attempt list --failed", "failed", walk(deep), noTarget},
			{deep, "attempt list", "run-0", walk(deep), noTarget},
			{deep, "attempt gc --dry-run --older-than 0s", "to remove", walk(deep), noTarget},
		} {
			b.row("`"+r.verb+"`, "+r.in.name, r.in.does("fencepost "+r.verb, r.shows), r.peer, r.aim)
		}
		b.row("`Store.Running`, "+wide.name, wide.calls(running), peer{"With " + young.name, young.calls(running)}, noTarget)
		b.row("`Store.Jobs`, "+deep.name, deep.calls(jobs), status, times(5))
		b.row("`Store.ListWhere` with `Last`, "+deep.name, deep.calls(where(attempt.Filter{Last: 5})), status, noTarget)
		b.row("`Store.ListWhere` with `Failed`, "+deep.name, deep.calls(where(attempt.Filter{Failed: true})), walk(deep), noTarget)
	}

	for _, n := range []int{10, 100} {
		s := b.site()
		store, run := s.attempts(), s.does(runAttempt+" -- true")
		fill := func() { run(b.size(n)) }
		remove := peer{"`rm -r` and `sync`", each(func() time.Duration {
			s := b.site()
			s.does(runAttempt + " -- true")(b.size(n))
			return s.shell("rm -r store/attempts/bench; exec sync store/attempts")(1)[0]
		})}
		b.row(fmt.Sprintf("`attempt forget` of %d attempts", n), s.does("fencepost attempt forget bench").after(fill), remove, noTarget)
		b.row(fmt.Sprintf("`Store.Forget` of %d attempts", n), whole(func() { check(store.Forget(ctx, "bench")) }).after(fill), remove, noTarget)
	}
}
