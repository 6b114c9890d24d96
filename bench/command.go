package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/lease"
)

const flockCommand = "`flock -n f true`"

// execute times a process from its start to its exit, and returns what it printed.
func (b *bench) execute(program string, args ...string) (time.Duration, string) {
	out := must(os.Create(filepath.Join(b.dir, "stdout")))
	defer func() { check(out.Close()) }()
	cmd := exec.Command(program, args...)
	// Any other locale costs flock(1) time to load.
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = []string{"PATH=/usr/bin:/bin", "LC_ALL=C"}, b.dir, out, os.Stderr
	took := timed(func() { check(cmd.Run()) })
	return took, strings.TrimSpace(string(must(os.ReadFile(out.Name()))))
}

func (b *bench) process(program string, args ...string) contender {
	return each(func() time.Duration {
		took, _ := b.execute(program, args...)
		return took
	})
}

// fencepost makes a contender of a command line in a store.
func (b *bench) fencepost(store, line string) contender {
	return b.process(b.bin, append([]string{"--store", store}, strings.Fields(line)...)...)
}

// claimIn makes a contender of `fencepost claim` beside that many leases.
func (b *bench) claimIn(held int) contender {
	store, dir := b.storeWith(held)
	return each(func() time.Duration {
		took, token := b.execute(b.bin, "--store", dir, "claim", "--lock", "bench")
		check(store.Release(context.Background(), lease.Token(must(strconv.ParseInt(token, 10, 64)))))
		return took
	})
}

func (b *bench) commands(p *page) {
	log.Println("commands")
	const runAttempt, recoverRun = "attempt run --run-id bench -- true", "attempt recover bench"
	claim := b.claimIn(0)
	r := b.race(1000, 1, b.process("flock", "-n", "f", "true"), b.process(b.bin, "version"), claim,
		b.fencepost(b.fresh(), "run --lock bench -- true"), b.fencepost(b.fresh(), runAttempt))
	p.Commands = append(p.Commands,
		byMedian("`version`: start-up alone", r[1], flockCommand, r[0], noTarget),
		byMedian("`claim`", r[2], flockCommand, r[0], 2),
		byMedian("`run -- true`", r[3], flockCommand, r[0], 5),
		byMedian("`attempt run -- true`", r[4], flockCommand, r[0], 6))

	b.confinement(p)
	b.idleConnection(p)

	r = b.race(300, 1, claim, b.claimIn(b.size(crowds[0].held)), b.claimIn(b.size(crowds[1].held)))
	p.Commands = append(p.Commands,
		byMedian("`claim` beside "+crowds[0].name+" leases", r[1], emptyStore, r[0], noTarget),
		byMedian("`claim` beside "+crowds[1].name+" leases", r[2], "`claim` beside "+crowds[0].name, r[1], 10))

	log.Println("settling 10,000 attempts")
	old, young := b.fresh(), b.fresh()
	b.fencepost(old, runAttempt)(b.size(5000))
	for i := range b.size(5000) {
		b.fencepost(old, fmt.Sprintf("attempt run --run-id other-%d -- true", i))(1)
	}
	b.fencepost(young, runAttempt)(1)
	// Each start goes to a store that holds one attempt.
	inEmpty := func(int) samples {
		store := b.fresh()
		return b.fencepost(store, runAttempt)(2)[1:]
	}
	r = b.race(300, 1, b.fencepost(old, runAttempt), inEmpty, b.fencepost(old, recoverRun), b.fencepost(young, recoverRun))
	p.Commands = append(p.Commands,
		byMedian("`attempt run` after 10,000 attempts", r[0], "After one attempt", r[1], 2),
		byMedian("`attempt recover ID` after 10,000 attempts", r[2], "After one attempt", r[3], 2))
}

// idleConnection times the stop of a job that is connected to a server with nothing to do.
func (b *bench) idleConnection(p *page) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { check(listener.Close()) }()
	connected := make(chan struct{})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connected <- struct{}{}
			_, _ = io.Copy(io.Discard, conn)
			check(conn.Close())
		}
	}()
	stop := func(drain string) contender {
		store, script := b.fresh(), "exec sleep 60 3<>/dev/tcp/"+strings.Replace(listener.Addr().String(), ":", "/", 1)
		return each(func() time.Duration {
			cmd := exec.Command(b.bin, "--store", store, "attempt", "run", "--run-id", "bench", "--drain", drain, "--", "bash", "-c", script)
			check(cmd.Start())
			<-connected
			time.Sleep(20 * time.Millisecond) // for the rest of the start
			return timed(func() {
				check(cmd.Process.Signal(syscall.SIGTERM))
				if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(syscall.SIGTERM) {
					check(errors.New("the job did not end at TERM: " + cmd.ProcessState.String()))
				}
			})
		})
	}
	r := b.race(200, 1, stop("forever"), stop("0"))
	p.Commands = append(p.Commands, byMedian("From TERM to the end of `attempt run`, with an idle connection", r[0],
		"With `--drain 0`; the target is 100 ms more", r[1], 1+float64(100*time.Millisecond)/float64(r[1].median())))
}
