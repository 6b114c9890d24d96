package signals

import (
	"os"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/sys/xnu"
)

const systemFault = xnu.SignalEmulate

var systemHarmless = []syscall.Signal{xnu.SignalInfo, syscall.SIGIO}

func reachedGroup(sig syscall.Signal) bool { return probablyFromTerminal(sig) }

// catchTheRest adds the signals that Go would drop.
func catchTheRest(caught chan os.Signal) (stop func()) {
	notify(caught, []syscall.Signal{syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGXCPU, syscall.SIGVTALRM, syscall.SIGIO})
	return func() {}
}

// Await gives the signals that were sent to this process time to reach their
// channels. Only Linux can tell when they have.
func Await() { time.Sleep(signalDelay) }
