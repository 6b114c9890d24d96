package signals

import (
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// systemFault is SIGSTKFLT, which not every processor has a name for.
const systemFault = syscall.Signal(16)

var systemHarmless []syscall.Signal

// catchTheRest adds the signals that Go would drop, and those of job control.
//
// It leaves out PIPE and XFSZ, which the wrapper's own writes raise; CHLD, which is about
// its own children; and URG, PROF and 32 to 34, which Go keeps for itself.
func catchTheRest(caught chan os.Signal) (stop func()) {
	const firstRealTime, lastRealTime = 35, 64
	// A timer that was set before exec can ring at any moment, so ALRM does not wait with the rest.
	notify(caught, []syscall.Signal{unix.SIGALRM})
	rest := []syscall.Signal{unix.SIGWINCH, unix.SIGXCPU, unix.SIGVTALRM, unix.SIGIO, unix.SIGPWR}
	for sig := syscall.Signal(firstRealTime); sig <= lastRealTime; sig++ {
		rest = append(rest, sig)
	}
	catching.Go(func() {
		notify(caught, rest)
		followJobControl(caught)
	})
	return startWitness()
}

// Await returns once every signal that was sent to this process before the
// call has been delivered to its channel, and has been read by a goroutine that was
// waiting there.
func Await() {
	AwaitCaught() // Package signal delivers none while it adds one.
	// Callers take turns, or each would wait for the others' threads. One watch serves all who came before it began.
	before := watchesBegun.Load()
	watching.Lock()
	defer watching.Unlock()
	if watchesBegun.CompareAndSwap(before, before+1) {
		watchThreads()
	}
}

var (
	watching     sync.Mutex
	watchesBegun atomic.Uint64
)

// watchThreads does the work of Await, for which Go has no call. A signal that is under way keeps some
// thread awake: the one that the kernel chose for the handler, then the one that sends on the channel,
// then the one that receives. Each wakes the next before it sleeps. So it is enough to
// see, three times over, each thread asleep or long at work on something else.
func watchThreads() {
	const rounds, longest = 3, time.Second
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, deadline := strconv.Itoa(unix.Gettid()), time.Now().Add(longest)
	tasks, err := os.Open("/proc/self/task")
	if err != nil {
		time.Sleep(signalDelay)
		return
	}
	defer func() { _ = tasks.Close() }()
	for range rounds {
		_, _ = tasks.Seek(0, 0)
		threads, _ := tasks.Readdirnames(0)
		for _, thread := range threads {
			if thread != own {
				awaitThread(thread, deadline)
			}
		}
		runtime.Gosched() // with one processor, the next goroutine needs ours
	}
}

func awaitThread(thread string, deadline time.Time) {
	const enoughTicks = 2 // one may end a moment after the first look
	path := "/proc/self/task/" + thread + "/stat"
	first, _ := procfs.ReadStat(path) // a thread that has ended is not running
	for now := first; now.Running && now.Ticks < first.Ticks+enoughTicks && time.Now().Before(deadline); {
		// time.Sleep would wake another thread to keep the timer.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 10_000}, nil)
		now, _ = procfs.ReadStat(path)
	}
}

// followJobControl passes TSTP and CONT on to forward, and stops this process after
// each TSTP as if it had not been caught.
func followJobControl(forward chan<- os.Signal) {
	var original sigaction
	if swapAction(unix.SIGTSTP, nil, &original) != nil || original[0] == sigIgnore {
		return // It is ignored, and must stay so for the command.
	}
	stops, continues := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(continues, unix.SIGCONT)
	signal.Notify(stops, unix.SIGTSTP)
	go func() {
		for {
			select {
			case sig := <-stops:
				forward <- Received(sig)
				stopSelf(func() bool { return len(continues) > 0 })
			case sig := <-continues:
				// Go does not keep the order of signals that come together. A job that
				// goes on by mistake is better than one that stays stopped by mistake.
				select {
				case dropped := <-stops:
					Received(dropped)
				case <-time.After(time.Millisecond):
				}
				forward <- Received(sig)
			}
		}
	}()
}

// stopSelf suspends this process as TSTP does by default, unless a CONT has come since the TSTP
// that was caught. To miss no CONT, it raises TSTP while that is blocked, and only then asks
// continued. An earlier CONT has been caught by then, and a later one makes the kernel discard the
// pending TSTP.
func stopSelf(continued func() bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var held, mask unix.Sigset_t
	held.Val[0] = 1 << (unix.SIGTSTP - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &held, &mask)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP)
	Await() // which also lets the forwarded TSTP leave for the keeper

	var action, handler sigaction
	if continued() {
		action[0] = sigIgnore
	}
	_ = swapAction(unix.SIGTSTP, &action, &handler)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &held, nil)
	_ = swapAction(unix.SIGTSTP, &handler, nil)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil)
}

// A sigaction has room for the kernel's struct of that name, which starts with the
// handler. Its zero value is the default action, which package signal cannot restore.
type sigaction [8]uintptr

const sigIgnore = 1

func swapAction(sig syscall.Signal, action, old *sigaction) error {
	const maskSize = 8 // MIPS has another size and layout, so there the call fails
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(old)), maskSize, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
