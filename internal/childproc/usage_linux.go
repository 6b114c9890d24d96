package childproc

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A tree's usage comes from three sources, since each misses something:
//
//   - wait4 has the time of every process that was waited for, and the memory of the largest. It has
//     nothing of one whose parent ignores SIGCHLD, or whose namespace is killed.
//   - The control group, if there is one, has the time of them all.
//   - Only a look at the living processes shows how much memory they have together.

// Meter looks at the tree's processes now and then, until it is empty. Nothing waits for a look,
// since that can block on a process which is stuck in the kernel.
func (t *Tree) Meter() {
	const (
		shortestPause, longestPause = 5 * time.Millisecond, time.Second
		// restFactor keeps the looks at a large tree to a small share of one processor.
		restFactor = 50
	)
	go func() {
		began := time.Now()
		for pause := shortestPause; ; {
			select {
			case <-t.Empty():
				return
			case <-time.After(pause):
			}
			pause = max(min(time.Since(began)/4, longestPause), shortestPause, restFactor*t.look())
		}
	}()
}

// look takes one sample, and returns the processor time that this took. The time on the clock would
// space the samples out just when the tree keeps the machine busy.
func (t *Tree) look() time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	members, _ := t.follower.List(nil, func(proctree.Process) {})
	now := usageNow(t.others(members))
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen = t.seen.atLeast(now)
	return time.Duration(after.Nano() - before.Nano())
}

// Usage returns what the tree has used so far.
func (t *Tree) Usage() Usage {
	inCgroup := Usage{CPU: t.marks.CgroupCPU()}
	t.mu.Lock()
	defer t.mu.Unlock()
	used := t.aftermath.Reaped.atLeast(t.seen).atLeast(inCgroup)
	if used.PeakBytes == 0 {
		used.PeakBytes = t.aftermath.Touched
	}
	return used
}

// usageNow measures living processes.
func usageNow(members []proctree.Process) (used Usage) {
	const tick = 10 * time.Millisecond // USER_HZ is 100
	type layout struct{ mapped, ofFiles int64 }
	layouts := map[string]layout{}
	var together int64
	for _, p := range members {
		stat, _ := procfs.Read(p.Pid, "stat")
		// These start at the third field of proc_pid_stat(5).
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < 15 {
			continue
		}
		for _, field := range fields[11:15] { // its own time, and that of the children it has waited for
			ticks, _ := strconv.ParseInt(field, 10, 64)
			used.CPU += time.Duration(ticks) * tick
		}
		status, _ := procfs.Read(p.Pid, "status")
		used.PeakBytes = max(used.PeakBytes, bytesOf(status, "VmHWM"))
		own := layout{bytesOf(status, "VmSize"), bytesOf(status, "RssFile")}
		if layouts[strconv.Itoa(p.Pid)] = own; own == layouts[fields[1]] {
			continue // Between vfork and exec, a child shows all of its parent's memory as its own.
		}
		// Pss divides each page among those who share it. It is closed to us in a set-user-id program.
		if rollup, err := procfs.Read(p.Pid, "smaps_rollup"); err == nil {
			together += bytesOf(rollup, "Pss")
		} else {
			together += bytesOf(status, "VmRSS")
		}
	}
	return used.atLeast(Usage{PeakBytes: together})
}

// bytesOf returns the size in a line such as "VmRSS:  1024 kB", or 0.
func bytesOf(table []byte, name string) int64 {
	_, rest, _ := strings.Cut(string(table), "\n"+name+":")
	number, _, _ := strings.Cut(rest, "kB")
	size, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	return size << 10
}

// notePeak takes the memory of a process that has been reaped.
//
// The command shared this process's memory until its exec, and the kernel counts that as the
// command's. So its figure says something only if it is above ours.
func (a *Aftermath) notePeak(used *syscall.Rusage, isCommand bool) {
	peak := int64(used.Maxrss) << 10 //nolint:unconvert,nolintlint // It has 32 bits on some systems.
	if isCommand {
		const slack = 1 << 20 // the kernel's counts are not exact
		status, _ := procfs.ReadFile("/proc/self/status")
		if peak <= bytesOf(status, "VmHWM")+slack {
			a.Touched = min(peak, int64(used.Minflt+used.Majflt)*int64(os.Getpagesize())) //nolint:unconvert,nolintlint // The same.
			return
		}
	}
	a.Reaped.PeakBytes = max(a.Reaped.PeakBytes, peak)
}

// atLeast combines two measures of the same processes, each of which can only fall short.
func (u Usage) atLeast(other Usage) Usage {
	return Usage{max(u.CPU, other.CPU), max(u.PeakBytes, other.PeakBytes)}
}
