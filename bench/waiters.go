package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/lease"
)

// idleTarget is the most CPU time that a waiter should use in a second.
const idleTarget = 2 * time.Millisecond

// A line is a queue of fencepost commands for a lock that the benchmark holds.
type line struct {
	site
	leases  *lease.Store
	held    lease.Token
	waiters []*exec.Cmd
	outputs []*bufio.Reader
}

func (b *bench) newLine() *line {
	store, s := b.storeWith(0)
	held := must(store.TryAcquire(context.Background(), request(lease.Lock("queue"))))
	return &line{site: s, leases: store, held: held.Token}
}

// join starts a verb that waits for the lock, and returns once it has its place.
func (l *line) join(verb, rest string) {
	cmd := l.command("fencepost " + verb + " --lock queue --wait 5m " + rest)
	cmd.Stderr = os.Stderr
	l.waiters, l.outputs = append(l.waiters, cmd), append(l.outputs, bufio.NewReader(must(cmd.StdoutPipe())))
	check(cmd.Start())
	for deadline := time.Now().Add(time.Minute); l.length() < len(l.waiters); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			panic(fmt.Sprintf("the queue never had %d waiters", len(l.waiters)))
		}
	}
}

func (l *line) length() int { return len(must(l.leases.Status(context.Background())).Waiters) }

// idleCost returns the CPU time that the mean process uses in a second.
func idleCost(span time.Duration, idle []*exec.Cmd) time.Duration {
	return perSecond(func() { time.Sleep(span) }, func() (sum time.Duration) {
		for _, cmd := range idle {
			sum += cpuTime(strconv.Itoa(cmd.Process.Pid))
		}
		return sum
	}) / time.Duration(len(idle))
}

// ownCost returns the CPU time that this process uses in a second of a wait, once that has begun. It must last until its context ends.
func ownCost(span time.Duration, wait func(context.Context)) time.Duration {
	ctx, cancel := context.WithCancel(context.Background())
	var waiter sync.WaitGroup
	waiter.Go(func() { wait(ctx) })
	defer waiter.Wait()
	defer cancel()
	time.Sleep(span / 10)
	return perSecond(func() { time.Sleep(span) }, func() time.Duration {
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	})
}

func perSecond(wait func(), used func() time.Duration) time.Duration {
	begin, before := time.Now(), used()
	wait()
	seconds := time.Since(begin).Seconds()
	return time.Duration(float64(used()-before) / seconds)
}

// cpuTime adds up the threads of a process and of its descendants.
func cpuTime(pid string) (sum time.Duration) {
	for _, thread := range must(filepath.Glob("/proc/" + pid + "/task/*")) {
		nanoseconds, _, _ := strings.Cut(string(must(os.ReadFile(thread+"/schedstat"))), " ")
		sum += time.Duration(must(strconv.ParseInt(nanoseconds, 10, 64)))
		for child := range strings.FieldsSeq(string(must(os.ReadFile(thread + "/children")))) {
			sum += cpuTime(child)
		}
	}
	return sum
}

// drain lets the line of `claim` commands go, and releases each token as it is printed.
// It counts those that were served before an earlier one, and those that gave up.
func (l *line) drain() (early, gaveUp int) {
	ctx := context.Background()
	tokens, served := make([]lease.Token, len(l.waiters)), make(chan bool)
	for i, cmd := range l.waiters {
		go func() {
			_, err := fmt.Fscan(l.outputs[i], &tokens[i])
			if err == nil {
				check(l.leases.Release(ctx, tokens[i]))
			}
			served <- cmd.Wait() == nil && err == nil
		}()
	}
	check(l.leases.Release(ctx, l.held))
	for range l.waiters {
		if !<-served {
			gaveUp++
		}
	}
	var latest lease.Token
	for _, token := range tokens {
		if token != 0 && token < latest {
			early++
		}
		latest = max(latest, token)
	}
	return early, gaveUp
}

func (b *bench) waiters() {
	idle := func(work string, l *line) {
		cost := idleCost(time.Duration(b.size(10_000))*time.Millisecond, l.waiters)
		b.figure(work, format(cost)+" of CPU a second", "under "+format(idleTarget), verdict(cost < idleTarget))
	}
	if work := "An idle `run --wait`, next in line"; b.wants(work) {
		alone := b.newLine()
		alone.join("run", "-- true")
		idle(work, alone)
		check(alone.leases.Release(context.Background(), alone.held))
		check(alone.waiters[0].Wait())
	}
	if work := "Each of 1,000 idle `claim --wait`"; b.wants(work) {
		crowd := b.newLine()
		for range b.size(1000) {
			crowd.join("claim", "")
		}
		idle(work, crowd)
		var early, gaveUp int
		took := timed(func() { early, gaveUp = crowd.drain() })
		b.figure("Those 1,000 are served", fmt.Sprintf("In %.1f s; %d out of order, %d timed out", took.Seconds(), early, gaveUp),
			"in order, no timeout", verdict(early == 0 && gaveUp == 0))
	}
}
