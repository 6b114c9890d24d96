package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
)

// A fenceMaker creates fences in one directory.
type fenceMaker struct {
	dir  string
	made int
}

func (m *fenceMaker) create() attemptfence.Identity {
	m.made++
	return must(attemptfence.Create(filepath.Join(m.dir, fmt.Sprint(m.made)), attemptfence.Owner{RunID: "bench", Epoch: 1, Worker: "bench"}))
}

func (b *bench) fences() {
	maker := &fenceMaker{dir: b.fresh()}
	held, open := maker.create(), maker.create()
	b.atEnd(startHolder(held).finish)
	if b.has("the rows beside C SQLite", "python3") {
		python := start(exec.Command("python3", "peers/fence.py", b.fresh(), string(must(held.MarshalJSON()))))
		b.atEnd(python.finish)
		inC := func(op, how string) peer { return peer{"C SQLite" + how, python.does(op, 0)} }
		fence := each(func() time.Duration {
			id := maker.create()
			return timed(func() { must(attemptfence.TryFence(id)) })
		})
		b.row("Create", whole(func() { maker.create() }), inC("create", ""), times(1.1))
		b.row("Hold + release", whole(func() { check(must(attemptfence.TryAcquire(open)).Release()) }), inC("hold", ""), times(1.1))
		b.row("Fence", fence, inC("fence", ", directory not synced"), times(1.1))
		b.row("Fence", fence, inC("durable", ", directory synced"), times(1.1))
		b.row("`TryFence` on a held fence", whole(func() {
			if _, err := attemptfence.TryFence(held); !errors.Is(err, attemptfence.ErrHeld) {
				panic(fmt.Sprint("a held fence gave ", err))
			}
		}), inC("held", ""), noTarget)
	}
	b.row("Last holder killed, until `Fence` returns", afterKill(maker, waitForFence), peer{"`TryFence` every 50 ms", afterKill(maker, pollForFence)}, noTarget)

	if work := "`Fence` waiting for 10 s"; b.wants(work) {
		cost := ownCost(time.Duration(b.size(10_000))*time.Millisecond, func(ctx context.Context) {
			if _, err := attemptfence.Fence(ctx, held); !errors.Is(err, attemptfence.ErrHeld) {
				panic(fmt.Sprint("a held fence gave ", err))
			}
		})
		b.figure(work, format(cost)+" of CPU a second", "under 10 ms", verdict(cost < 10*time.Millisecond))
	}
	if work := "1,000 holds in one process"; b.wants(work) {
		holds := startRole("holds", b.fresh(), fmt.Sprint(b.size(1000)))
		cost := receive[holdCost](holds.out)
		holds.finish()
		b.figure(work, fmt.Sprintf("%.0f KiB resident each, %d more goroutines", cost.KiB, cost.Goroutines),
			"under 120 KiB, none each", verdict(cost.KiB < 120 && cost.Goroutines < 10))
	}
}

func startHolder(id attemptfence.Identity) *child {
	holder := startRole("hold", string(must(id.MarshalJSON())))
	receive[bool](holder.out)
	return holder
}

func holdRole(args []string) {
	hold := must(attemptfence.TryAcquire(must(attemptfence.ParseIdentity([]byte(args[0])))))
	send(os.Stdout, true)
	must(io.Copy(io.Discard, os.Stdin))
	check(hold.Release())
}

func waitForFence(id attemptfence.Identity) { must(attemptfence.Fence(context.Background(), id)) }

func pollForFence(id attemptfence.Identity) {
	for ; ; time.Sleep(50 * time.Millisecond) {
		if _, err := attemptfence.TryFence(id); !errors.Is(err, attemptfence.ErrHeld) {
			check(err)
			return
		}
	}
}

// afterKill kills the holder at a random moment of a wait that has settled down.
func afterKill(maker *fenceMaker, wait func(attemptfence.Identity)) contender {
	return each(func() time.Duration {
		id := maker.create()
		holder := startHolder(id)
		fenced := make(chan time.Time)
		go func() {
			wait(id)
			fenced <- time.Now()
		}()
		time.Sleep(200*time.Millisecond + rand.N(50*time.Millisecond))
		killed := time.Now()
		check(holder.cmd.Process.Kill())
		took := (<-fenced).Sub(killed)
		_ = holder.cmd.Wait()
		return took
	})
}

type holdCost struct {
	KiB        float64
	Goroutines int
}

func holdsRole(args []string) {
	maker := &fenceMaker{dir: args[0]}
	ids := make([]attemptfence.Identity, must(strconv.Atoi(args[1])))
	for i := range ids {
		ids[i] = maker.create()
	}
	resident := func() int {
		runtime.GC()
		return must(strconv.Atoi(strings.Fields(string(must(os.ReadFile("/proc/self/statm"))))[1])) * os.Getpagesize()
	}
	bytes, goroutines := resident(), runtime.NumGoroutine()
	for _, id := range ids {
		must(attemptfence.TryAcquire(id))
	}
	send(os.Stdout, holdCost{float64(resident()-bytes) / 1024 / float64(len(ids)), runtime.NumGoroutine() - goroutines})
}
