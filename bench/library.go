package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

const nobody = 65534

var asNobody = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}

// keeper has the command be the keeper of a job. This program would start etcd's client in each.
func (b *bench) keeper(opts attempt.Options) attempt.Options {
	opts.Keeper = filepath.Join(b.bin, "fencepost")
	return opts
}

// runs makes a contender of Store.Run.
func (s site) runs(line string, opts attempt.Options, user *syscall.SysProcAttr) contender {
	store := s.attempts()
	return whole(func() {
		cmd := s.command(line)
		cmd.SysProcAttr = user
		must(store.Run(context.Background(), "bench", cmd, s.keeper(opts)))
	})
}

// openSite returns one that another user can enter.
func (b *bench) openSite() site {
	s := b.site()
	check(os.Chmod(s.dir, 0o755))
	return s
}

// option measures what a flag adds to an attempt, and the same through the library.
func (s site) option(name, flags, field string, opts attempt.Options, user *syscall.SysProcAttr) {
	s.row("`attempt run "+name+" -- true`", s.does(runAttempt+keepAll+" "+flags+" -- true"),
		peer{"Without it", s.site().does(runAttempt + keepAll + " -- true")}, noTarget)
	s.row("`Store.Run` with "+field, s.runs("true", opts, user), peer{"Without it", s.site().runs("true", attempt.Options{Keep: 1e6}, nil)}, noTarget)
}

func (b *bench) options() {
	b.site().option("--quiet", "--quiet", "`Log`", attempt.Options{Log: true, Keep: 1e6}, nil)
	b.site().option("--every 1d", "--every 1d", "`Every`", attempt.Options{Every: 24 * time.Hour, Keep: 1e6}, nil)
	if s := b.openSite(); b.has("`--user`", "root") {
		s.option("--user", fmt.Sprintf("--user %d:%[1]d --workspace-root .", nobody), "a `Credential`", attempt.Options{WorkspaceRoot: s.dir, Keep: 1e6}, asNobody)
	}
	b.row("`attempt run --once`, which skips", b.site().does(runAttempt+" --once -- true"), b.flock(), noTarget)
}

func (b *bench) library() {
	ctx, s, opts := context.Background(), b.site(), b.keeper(attempt.Options{})
	store := s.attempts()
	for _, workers := range []int{1, 8, 50} {
		n, aim := max(b.size(100), workers), under(time.Second/250)
		if workers == 1 {
			n, aim = b.size(10), noTarget
		}
		perJob := func(job func(i int)) contender {
			return each(func() time.Duration { return timed(func() { atOnce(workers, n, job) }) / time.Duration(n) })
		}
		b.row(fmt.Sprintf("`Store.Run`, %d at once: the time for each", workers),
			perJob(func(i int) { must(store.Run(ctx, fmt.Sprint(workers, "-", i%workers), s.command("true"), opts)) }),
			peer{"`flock -s f true`", perJob(func(int) { check(s.command("flock -s f true").Run()) })}, aim)
	}
	b.row("`Store.Start` + `Job.Wait`", whole(func() { must(must(store.Start(ctx, "waited", s.command("true"), opts)).Wait(ctx)) }), b.flock(), noTarget)
	for _, n := range []int{5, 50} {
		tree := fmt.Sprintf("for _ in $(seq %d); do sleep 60 & done; touch ready; wait", n)
		stop := func(attached bool) contender {
			return each(func() time.Duration {
				job := must(store.Start(ctx, "stopped", s.script(tree), opts))
				s.await("rm ready")
				return timed(func() {
					if attached {
						job.Detach()
						job = must(store.Attach(ctx, "stopped"))
					}
					check(job.Stop(ctx))
				})
			})
		}
		kill := peer{"TERM to a process group, and no proof", each(func() time.Duration {
			cmd := s.script("trap wait TERM; " + tree)
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			check(cmd.Start())
			s.await("rm ready")
			return timed(func() {
				check(syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM))
				_ = cmd.Wait()
			})
		})}
		b.row(fmt.Sprintf("`Job.Stop` of %d processes", n), stop(false), kill, noTarget)
		b.row(fmt.Sprintf("`Store.Attach` + `Job.Stop` of %d processes", n), stop(true), kill, noTarget)
	}

	if work := "The memory of a keeper, among 50 running jobs"; b.wants(work) {
		keepers, kiB := b.size(50), 0
		for i := range keepers {
			job := must(store.Start(ctx, fmt.Sprint("idle-", i), s.script(fmt.Sprintf("echo $PPID >keeper-%d; exec sleep 600", i)), opts))
			b.atEnd(func() { check(job.Stop(ctx)) })
			s.await(fmt.Sprint("test -s keeper-", i))
		}
		for _, pss := range strings.Fields(s.output(`for pid in $(cat keeper-*); do awk '/^Pss:/ { print $2 }' /proc/$pid/smaps_rollup; done`)) {
			kiB += must(strconv.Atoi(pss))
		}
		b.figure(work, fmt.Sprintf("%.1f MB, with its share of common pages", float64(kiB)*1024/1e6/float64(keepers)), "-", "-")
	}
}
