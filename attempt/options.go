package attempt

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/attempt/control"
	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

const (
	// None turns off a duration whose zero value stands for a default. So does any
	// other negative value.
	None time.Duration = -1
	// Forever is a duration that does not run out.
	Forever time.Duration = math.MaxInt64
)

const (
	defaultBackoff                 = time.Second
	leastLogLimit, defaultLogLimit = 1 << 10, 64 << 20
	maxOnceKey                     = 256
)

// Options adjust [Store.Run], [Store.Start] and [Store.Recover]. The zero value is what the fencepost
// command does without flags. Recover uses only Wait, Kill, KillOlderThan, Grace, StopSignal,
// Covers, Strict, Lenient and Logger.
type Options struct {
	// Wait is how long to wait for an earlier attempt that is held. It may be [Forever].
	Wait time.Duration
	// Kill stops the processes of an earlier attempt that is held. It does so at once,
	// and not after Wait.
	Kill bool
	// KillOlderThan, if it is positive, takes the place of Kill. A held attempt is stopped
	// only if it has run this long, or has by the end of Wait. Setting the date does not
	// change an attempt's age. One whose age is not on record is never stopped.
	KillOlderThan time.Duration
	// Grace is the time between TERM and KILL whenever processes are stopped. Zero
	// means 5 seconds.
	Grace time.Duration
	// StopSignal takes the place of TERM, unless it is zero. With INT, psql cancels its statement. It is
	// recorded, so that it also applies if another process stops the attempt and names none.
	StopSignal syscall.Signal
	// Covers stop the command's work in servers, and extend the proof to it. A recovery needs those
	// that the attempt was started with. If they have to stop work after an exit with 0, the attempt is
	// interrupted with [CauseLeftovers], unless Linger is set.
	Covers []Cover
	// Strict leaves an attempt unresolved where the only proof is [ProofExpired], or on macOS
	// [ProofHolders]. On Linux ProofHolders is refused anyway, unless Lenient is set. Strict also
	// leaves an attempt unresolved if its report has GivenUp, until [Store.Abandon] accepts that.
	Strict bool
	// Lenient accepts [ProofHolders] on Linux, for an attempt whose processes cannot be seen
	// from here. One of them may still be writing. Strict overrules it.
	Lenient bool

	// Once starts nothing if the run's last attempt finished with 0. Run then returns
	// that attempt's report, with Skipped set.
	Once bool
	// OnceKey, unless it is empty, takes the place of Once. It starts nothing if any attempt of
	// the run has finished with 0 and had the same key, such as the day's date, even if
	// [Store.GC] has removed that attempt. A run remembers its newest 10,000 keys. If what it
	// remembers is damaged, the error matches [ErrUnresolved]. A key has up to 256 bytes of UTF-8.
	OnceKey string
	// Keep is how many of its newest attempts the run keeps, this one included. Each start removes older
	// ones, but none that is open, has a workspace left, or was stored by a release without this option. The
	// run still remembers its epoch, its once keys and its last success. Zero means the number
	// that its last attempt had, and at first 100.
	Keep int
	// Every records how often a success is due. The run is overdue a tenth of that time later. It starts
	// nothing. Zero means the time that its last attempt had, and [None] that it is never due.
	Every time.Duration
	// Retries is how many more attempts may follow one that fails or times out, each after
	// proof. See [Store.Run] for what is never retried.
	Retries int
	// Backoff is the pause before the first retry. It doubles with each further one, up to an hour;
	// a longer Backoff stays as it is. Up to a quarter is added at random. Zero means 1 second.
	Backoff time.Duration
	// Timeout stops the command and all that it started after this long, the time that
	// they linger included. Zero means no limit.
	Timeout time.Duration
	// Drain limits the wait for servers. A command that is stopped may have sent a request which is still
	// being worked on, so its attempt is held until each server that it was connected to has hung up.
	// A retry waits for that. Otherwise Run waits for the Grace, and leaves the attempt held. Zero means
	// no limit, and with [None] connections are not looked at. It needs Linux 5.6.
	Drain time.Duration
	// Expire, unless it is zero, lets another host go on without this one, and is only for a
	// store on etcd. The attempt is renewed there while it runs, and is stopped if that has
	// not worked for nine tenths of this time. A host that has watched it go unrenewed for
	// all of it records [ProofExpired]. It must be from 3 seconds to 30 days.
	Expire time.Duration
	// Linger is for the processes that the command leaves behind. If it is zero:
	//
	//   - Those that are still in the session in which the command started are its own work.
	//     Run waits for them, as a shell's wait would.
	//   - Known helpers, such as gpg-agent, are then stopped, and that is no failure.
	//   - Any other gets 5 seconds more. If it must be stopped, it is named in the report's
	//     Stopped, and the attempt is interrupted with [CauseLeftovers].
	//
	// Otherwise all of them get this long, which may be [None] or [Forever]. The rest are
	// stopped and named in Stopped, and the attempt has finished all the same.
	Linger time.Duration
	// Log copies the command's output to the attempt, for [Store.Logs]. The command then
	// writes to pipes. The copy goes on if this program dies. If it cannot be written, or
	// an output's reader goes away while this program lives, the command is stopped and the
	// attempt is interrupted.
	Log bool
	// LogLimit is the most bytes that the log takes, and at least 1 KiB. Of longer output
	// it keeps the start and the end. Zero means 64 MiB.
	LogLimit int64
	// InWorkspace runs the command in the attempt's private directory.
	InWorkspace bool
	// WorkspaceRoot is where that directory is made. Empty means in the store or, for a command
	// that runs as another user and so cannot enter the store, under /var/tmp.
	WorkspaceRoot string
	// Publish is a path for the command's result. The command creates FENCEPOST_OUTPUT, a
	// file or a directory. If it finishes with 0 and is proven, that is synced and takes the
	// path's place in one step. Otherwise the path is untouched, and the attempt is no
	// success, even after an exit with 0: see [ErrNotPublished]. With Once, an earlier
	// attempt counts only if it published to the same path.
	//
	// Nothing is published either if the command left a process that then failed or had to be
	// stopped, since that may have been writing the output. With Linger set to None, this
	// applies only if a process that it left was seen to have the output open for writing.
	//
	// The workspace must be on the path's mount. If the store is not, and WorkspaceRoot is
	// empty, it is made in a hidden directory beside the path.
	Publish string
	// Verify is a command for /bin/sh that checks the output before it is published. It takes
	// the place of the rule that refuses an output of under 1% of what it would replace. It runs
	// inside the attempt once all of the command's processes have ended, with the command's
	// environment, directory and confinement, and within Timeout. It has no input, and all that it
	// prints goes to the command's Stderr. Unless it exits with 0, nothing is published.
	Verify string

	// Sandbox lets the command write only to its workspace, to a TMPDIR of its own, to
	// AllowWrite, and to the files that it is given open. It needs Linux 6.2 with Landlock.
	// Elsewhere Run starts nothing, and its error matches [errors.ErrUnsupported].
	Sandbox bool
	// AllowWrite lists further files, directories and sockets for a Sandbox. They must exist.
	AllowWrite []string
	// Isolate runs the command in a PID namespace of its own, which the kernel ends if the
	// keeper dies. The proof is then [ProofNamespace]. It needs Linux, and root or a user
	// namespace. Without those Run starts nothing, and its error matches [errors.ErrUnsupported].
	Isolate bool

	// Keeper names a fencepost program of this release to start as the keeper, so that none of
	// this program's init functions runs again. On etcd it must be fencepost-etcd. Empty means
	// this program itself.
	Keeper string
	// Signals are passed on to the command; fill the channel with [os/signal.Notify],
	// and give each Run its own. After TERM, HUP, INT, QUIT or ABRT the attempt counts
	// as interrupted, whatever the command exits with. One that arrives while Run still
	// waits for an earlier attempt ends the wait.
	Signals <-chan os.Signal
	// OnStart is called once the command of each try runs, by the goroutine that called Run or Start.
	// The report is that of an open attempt, and its Processes has just the command. OnStart should
	// return soon: the attempt is not settled until it has, and one with Expire can expire meanwhile.
	OnStart func(Report)
	// Logger gets warnings and, at level Info, what a call is waiting for. With nil,
	// nothing is logged.
	Logger *slog.Logger
}

// check refuses options that cannot be honoured.
func (o Options) check() error {
	switch {
	case o.Timeout < 0 && o.Timeout != None:
		return fmt.Errorf("the timeout is %v", o.Timeout)
	case o.Keep < 0:
		return fmt.Errorf("the number of attempts to keep is %d", o.Keep)
	case o.Every < 0 && o.Every != None:
		return fmt.Errorf("a success is to be due every %v", o.Every)
	case o.Retries < 0:
		return fmt.Errorf("the number of retries is %d", o.Retries)
	case len(o.OnceKey) > maxOnceKey || !utf8.ValidString(o.OnceKey):
		return fmt.Errorf("a once key has at most %d bytes of UTF-8", maxOnceKey)
	case o.Verify != "" && o.Publish == "":
		return errors.New("there is a command to verify the output, but nothing to publish")
	case o.Verify != "" && (strings.TrimSpace(o.Verify) == "" || strings.ContainsRune(o.Verify, 0)):
		return errors.New("the command to verify the output is blank, or has a NUL byte")
	case o.LogLimit != 0 && o.LogLimit < leastLogLimit:
		return fmt.Errorf("the log's limit is %d bytes, and must be at least %d", o.LogLimit, leastLogLimit)
	}
	return nil
}

// checkRecovery is check for the options that a recovery uses. Its error matches ErrInvalidInput.
func (o Options) checkRecovery() error {
	if err := cmp.Or(cover.Check(coversOf(o.Covers)), signals.CheckStop(o.StopSignal)); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	return nil
}

func (o Options) grace() time.Duration { return orDefault(o.Grace, control.DefaultGrace) }

// recovery returns the options of a recovery that begins now.
func (o Options) recovery() reconcile.Options {
	return reconcile.Options{
		Until: time.Now().Add(o.Wait), Kill: o.Kill, KillOlderThan: o.KillOlderThan, Grace: o.grace(),
		StopSignal: o.StopSignal, Covers: coversOf(o.Covers),
		Strict: o.Strict, Lenient: o.Lenient, Listener: reconcile.Listener{Logger: o.Logger},
	}
}

func (o Options) started(r report.Report) {
	if o.OnStart != nil {
		o.OnStart(export(r))
	}
}

// orDefault reads a duration for which zero is the default, and None is zero.
func orDefault(d, standard time.Duration) time.Duration {
	if d == 0 {
		return standard
	}
	return max(d, 0)
}
