//go:build unix

package attemptfence

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// reportMedian times step alone. Syncs have a long tail, which a mean would mostly measure.
func reportMedian(b *testing.B, prepare func(), step func() error) {
	var took []time.Duration
	for b.Loop() {
		prepare()
		start := time.Now()
		err := step()
		took = append(took, time.Since(start))
		if err != nil {
			b.Fatal(err)
		}
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2]), "ns/op")
}

func freshPaths(b *testing.B) func() string {
	dir, n := testhelpers.TempDir(b), 0
	return func() string {
		n++
		return filepath.Join(dir, strconv.Itoa(n))
	}
}

func BenchmarkCreate(b *testing.B) {
	next := freshPaths(b)
	reportMedian(b, func() {}, func() error {
		_, err := Create(next(), owner)
		return err
	})
}

func BenchmarkHoldAndRelease(b *testing.B) {
	id := newFence(b)
	reportMedian(b, func() {}, func() error {
		h, err := TryAcquire(id)
		if err != nil {
			return err
		}
		return h.Release()
	})
}

func BenchmarkFence(b *testing.B) {
	next := freshPaths(b)
	var id Identity
	reportMedian(b, func() { id = createAt(b, next()) }, func() error {
		_, err := TryFence(id)
		return err
	})
}

func BenchmarkTryFenceWhileHeld(b *testing.B) {
	id := newFence(b)
	startHolder(b, id)
	for b.Loop() {
		if _, err := TryFence(id); !errors.Is(err, ErrHeld) {
			b.Fatal(err)
		}
	}
}

// BenchmarkKillUntilFenced kills the holder at every phase of the waiter's cycle.
func BenchmarkKillUntilFenced(b *testing.B) {
	for name, wait := range map[string]func(Identity) error{
		"Fence": func(id Identity) error {
			_, err := Fence(context.Background(), id)
			return err
		},
		"Poll50ms": func(id Identity) error {
			for {
				if _, err := TryFence(id); !errors.Is(err, ErrHeld) {
					return err
				}
				time.Sleep(50 * time.Millisecond)
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			var pid, round int
			done := make(chan error)
			reportMedian(b, func() {
				id := newFence(b)
				pid = startHolder(b, id).Pid()
				go func() { done <- wait(id) }()
				round++
				time.Sleep(time.Duration(100+round*31%50) * time.Millisecond)
			}, func() error { return errors.Join(syscall.Kill(pid, syscall.SIGKILL), <-done) })
		})
	}
}

func BenchmarkLongWait(b *testing.B) {
	id := newFence(b)
	startHolder(b, id)
	cpu := func() float64 {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := cpu()
	for b.Loop() {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		_, err := Fence(ctx, id)
		cancel()
		require.ErrorIs(b, err, ErrHeld)
	}
	b.ReportMetric(100*(cpu()-before)/float64(b.Elapsed()), "%core")
}

// BenchmarkThousandHolds measures resident memory, since SQLite's is not on Go's
// heap. That allocator keeps what is freed, so only the first round counts.
func BenchmarkThousandHolds(b *testing.B) {
	resident := func() float64 {
		debug.FreeOSMemory()
		statm, err := os.ReadFile("/proc/self/statm")
		if err != nil {
			b.Skip("this benchmark needs /proc")
		}
		pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
		require.NoError(b, err)
		return float64(pages*os.Getpagesize()) / 1024
	}
	next, ids, holds := freshPaths(b), make([]Identity, 1000), make([]*Hold, 1000)
	for i := range ids {
		ids[i] = createAt(b, next())
	}
	var kib, goroutines float64
	for b.Loop() {
		kibBefore, goroutinesBefore := resident(), runtime.NumGoroutine()
		for i, id := range ids {
			var err error
			holds[i], err = TryAcquire(id)
			require.NoError(b, err)
		}
		kib, goroutines = max(kib, resident()-kibBefore), max(goroutines, float64(runtime.NumGoroutine()-goroutinesBefore))
		for _, h := range holds {
			require.NoError(b, h.Release())
		}
	}
	b.ReportMetric(kib/1000, "KiB/hold")
	b.ReportMetric(goroutines/1000, "goroutines/hold")
}

// BenchmarkColdProcess is a whole attempt in a new process, beside one that does nothing.
func BenchmarkColdProcess(b *testing.B) {
	for _, role := range []string{"idle", "lifecycle"} {
		b.Run(role, func(b *testing.B) {
			next := freshPaths(b)
			reportMedian(b, func() {}, func() error {
				argv := testhelpers.RoleArgs(role, next())
				return exec.Command(argv[0], argv[1:]...).Run()
			})
		})
	}
}
