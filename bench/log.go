package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

func (b *bench) logs() {
	const logFile = "store/attempts/bench/1/log"
	// copier runs a script that must leave n bytes in a file, in a new directory.
	copier := func(script, file string, n int) contender {
		return each(func() time.Duration {
			s := b.site()
			defer prepare(s.dir, `test "$(stat -c %s "$0")" = "$1"; rm -r "$PWD"`, file, strconv.Itoa(n))
			return s.shell(script + " >/dev/null")(1)[0]
		})
	}
	for _, full := range []int{50e6, 500e6} {
		n, of := b.size(full), ", "+inBytes(full)+" of output"
		produce := fmt.Sprintf("head -c %d /dev/zero", n)
		b.row("`attempt run --log`"+of, copier(runAttempt+" --log --log-limit 1G -- "+produce, logFile, n), peer{"`\\| tee`", copier(produce+" | tee log", "log", n)}, times(2))
		b.row("`attempt run --quiet`"+of, copier(runAttempt+" --quiet --log-limit 1G -- "+produce, logFile, n), peer{"`\\| cat >log`", copier(produce+" | cat >log; true", "log", n)}, times(2))
	}

	if work := "The keeper's peak memory under `--log`, after 1 MB and after 500 MB"; b.wants(work) {
		// The command's parent is the keeper, which does the copying.
		peakKiB := func(n int) int {
			out := b.site().output(fmt.Sprintf(`%s --log --log-limit 1G -- sh -c 'head -c %d /dev/zero; grep VmHWM /proc/$PPID/status >peak' >/dev/null; cat peak; rm -r store`, runAttempt, n))
			return must(strconv.Atoi(strings.Fields(out)[1]))
		}
		little, much := peakKiB(1e6), peakKiB(b.size(500e6))
		b.figure(work, fmt.Sprintf("%d KiB and %d KiB", little, much), "Within 2 MiB", verdict(much-little <= 2<<10))
	}

	s, span, aim := b.site(), time.Duration(b.size(3000))*time.Millisecond, under(500*time.Microsecond)
	b.background(syscall.SIGTERM, s.command("sh", "-c", "exec "+runAttempt+" --log -- sh -c 'echo; exec sleep 3600'"))
	s.await("test -s " + logFile)
	follow := func(line string, n int) contender {
		return each(func() time.Duration {
			followers := make([]*exec.Cmd, n)
			for i := range followers {
				followers[i] = s.command(line)
				out := must(followers[i].StdoutPipe())
				check(followers[i].Start())
				defer func() { check(followers[i].Process.Kill()); _ = followers[i].Wait() }()
				must(out.Read(make([]byte, 1)))
			}
			time.Sleep(span / 2) // for the rest of the start
			return idleCost(span, followers)
		})
	}
	for _, n := range []int{1, 50} {
		b.row(fmt.Sprintf("`attempt logs --follow`, %d idle: CPU time a second, each", n), follow("fencepost attempt logs bench --follow", b.size(n)),
			peer{"`tail -f`", follow("tail -f "+logFile, b.size(n))}, aim)
	}
	store := s.attempts()
	b.row("`Store.Logs` with `Follow`, idle: CPU time a second", each(func() time.Duration {
		return ownCost(span+span/2, func(ctx context.Context) {
			if err := store.Logs(ctx, "bench", io.Discard, attempt.LogOptions{Follow: true}); ctx.Err() == nil {
				panic(fmt.Sprint("the log ended early: ", err))
			}
		})
	}), peer{"`tail -f`", follow("tail -f "+logFile, 1)}, aim)
}
