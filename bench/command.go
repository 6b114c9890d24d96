package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/lease"
)

const (
	runAttempt = "fencepost attempt run --run-id bench"
	// keepAll is the flag by which no attempt is trimmed.
	keepAll = " --keep 1000000"
	// makeRoot copies true and sleep, with their libraries, into the directory rootfs.
	makeRoot = `mkdir rootfs; cp --parents -L $(ldd /bin/true /bin/sleep | grep -o '/[^ :]*' | sort -u) rootfs`
)

func (b *bench) flock() peer { return b.site().peer("flock -n f true") }

// claimIn makes a contender of `fencepost claim` beside that many leases.
func (b *bench) claimIn(held int) contender {
	return lazily(func() contender {
		store, s := b.storeWith(held)
		return each(func() time.Duration {
			took, token := s.execute(s.command("fencepost claim --lock bench"))
			check(store.Release(context.Background(), lease.Token(must(strconv.ParseInt(token, 10, 64)))))
			return took
		})
	})
}

// steadyAttempt makes a contender of `attempt run` with default settings, once each start has an old attempt to trim.
func (b *bench) steadyAttempt() contender {
	return lazily(func() contender {
		run := b.site().does(runAttempt + " -- true")
		run(b.size(100))
		return run
	})
}

func (b *bench) commands() {
	// These rows are close to their targets, so they get more samples.
	defer func(span time.Duration) { b.span = span }(b.span)
	b.span *= 3
	s, flock := b.site(), b.flock()
	run, attempt := s.does("fencepost run --lock bench -- true"), b.steadyAttempt()
	isolated := b.site().does(runAttempt + " --isolate -- true")
	b.row("`version`: start-up alone", s.does("fencepost version"), flock, noTarget)
	b.row("`claim`", b.claimIn(0), flock, times(2))
	b.row("`run -- true`", run, flock, times(4.5))
	b.row("The floor of `run`: a Go program that starts itself and `true`", s.does("floor 0"), flock, noTarget)
	b.row("`attempt run -- true`", attempt, flock, times(7))
	b.row("`attempt run -- true`, with no old attempt to trim", b.site().does(runAttempt+keepAll+" -- true"), flock, times(7))
	b.row("`attempt run -- true`, with a generated id", b.site().does("fencepost attempt run -- true"), flock, times(7))
	b.row("The floor of `attempt run`: that of `run`, and 19 syncs", s.does("floor 19"), flock, noTarget)
	if b.has("the rows beside `runc run`", "runc", "root") {
		s.output(makeRoot + `; runc spec; sed -i 's/"terminal": true/"terminal": false/; s/"sh"/"true"/' config.json`)
		runc := peer{"`runc run`", s.does(fmt.Sprint("runc --root state run fencepost-bench-", os.Getpid()))}
		b.row("`attempt run -- true`", attempt, runc, times(0.5))
		b.row("`attempt run --isolate -- true`", isolated, runc, noTarget)
	}
	if b.has("the rows beside `bwrap`", "bwrap") {
		bwrap := peer{"`bwrap --unshare-pid`", s.does("bwrap --dev-bind / / --proc /proc --unshare-pid --die-with-parent true")}
		b.row("`run --isolate -- true`", s.does("fencepost run --lock bench --isolate -- true"), bwrap, noTarget)
		b.row("`attempt run -- true`", attempt, bwrap, noTarget)
		b.row("`attempt run --isolate -- true`", isolated, bwrap, noTarget)
	}
	for _, wrapper := range [][2]string{{"run", "fencepost run --lock bench"}, {"attempt run", runAttempt + keepAll}} {
		with := func(flag string) contender { return b.site().does(wrapper[1] + " " + flag + " -- true") }
		b.row("`"+wrapper[0]+" --sandbox -- true`", with("--sandbox"), peer{"Without it", with("")}, more(2*time.Millisecond))
		b.row("`"+wrapper[0]+" --isolate -- true`", with("--isolate"), peer{"Without it, and one `version`", with("").then(s.does("fencepost version"))}, times(1))
	}
	few := b.claimIn(b.size(crowds[0]))
	b.row("`claim` beside 1,000 leases", few, peer{"An empty store", b.claimIn(0)}, noTarget)
	b.row("`claim` beside 9,990 leases", b.claimIn(b.size(crowds[1])), peer{"`claim` beside 1,000", few}, times(10))
}
