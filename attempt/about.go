package attempt

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A Cause says why an attempt's command did not finish. Later versions may add others.
type Cause string

const (
	// CauseTimeout means that it was stopped at Options.Timeout.
	CauseTimeout Cause = "timeout"
	// CauseSignal means that it died of a signal, or that a signal asked it to end.
	CauseSignal Cause = "signal"
	// CauseKilled means that another process stopped it, with Options.Kill or KillOlderThan.
	CauseKilled Cause = "killed"
	// CauseCancelled means that the context of [Store.Run] ended.
	CauseCancelled Cause = "cancelled"
	// CauseIO means that its log or one of its streams failed.
	CauseIO Cause = "io"
	// CauseCrash means that no exit is on record: its keeper died, or could not write one.
	CauseCrash Cause = "crash"
	// CauseReboot is a crash after which the machine has restarted.
	CauseReboot Cause = "reboot"
	// CauseExpired means that it had Options.Expire, and could not be renewed.
	CauseExpired Cause = "expired"
	// CauseLeftovers means that the command exited, but left a detached process that had to be
	// stopped. See Options.Linger.
	CauseLeftovers Cause = "leftovers"
	// CauseUnpublished means that the command exited with 0, but that its output could not be
	// published. The report's Reason says why.
	CauseUnpublished Cause = "unpublished"
)

// about describes an attempt of the job that starts now.
func (j job) about() *journal.About {
	const longestDir = 2 << 10 // a record's size is limited
	clock := bootclock.System()
	about := &journal.About{
		StartedAt: time.Now().UTC(), Uptime: clock.Now(), Boot: clock.Boot,
		Command: commandForRecord(j.command.Args), OnceKey: j.OnceKey, Log: j.Log,
	}
	// An attempt can do without these two.
	about.Host, _ = os.Hostname()
	if dir, _ := filepath.Abs(j.command.Dir); !j.InWorkspace {
		about.Dir = shorten(dir, longestDir)
	}
	return about
}

// commandForRecord masks a command line's secrets, and then cuts it to a record's size.
func commandForRecord(args []string) []string {
	room := 4 << 10
	masked := redact.Args(args[:min(len(args), room+1)]) // each takes at least a byte
	for i, arg := range masked {
		if len(arg) >= room {
			return append(masked[:i], strings.ToValidUTF8(arg[:room], "")+"...")
		}
		room -= len(arg) + 1
	}
	return masked
}

func shorten(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most], "") + "..."
}

// withAbout adds what the records say of when, where and why.
func (r Report) withAbout(a journal.Attempt, records journal.Records) Report {
	setup := records.Setup()
	if setup == nil || setup.About == nil {
		return r
	}
	about := setup.About
	r.StartedAt, r.Command, r.Dir, r.Host, r.OnceKey = about.StartedAt, about.Command, about.Dir, about.Host, about.OnceKey
	if r.Dir == "" && r.Workspace != nil {
		r.Dir = r.Workspace.Path
	}
	if about.Log && r.State != StateAborted {
		r.Log = a.LogPath()
	}
	if records.Exit != nil {
		r.EndedAt = records.Exit.At
	}
	if r.EndedAt.IsZero() && records.Proof != nil {
		r.EndedAt = records.Proof.At
	}
	r.Cause = causeOf(records)
	return r
}

// causeOf returns "" for a command that finished, or of which nothing is known yet.
func causeOf(records journal.Records) Cause {
	exit, proof := records.Exit, records.Proof
	interrupted := proof != nil && proof.State == string(StateInterrupted)
	switch {
	case exit != nil && exit.Status == nil:
		return CauseKilled
	case interrupted && proof.Cause == string(CauseIO): // which the keeper takes for a cancellation
		return CauseIO
	case exit != nil && exit.Cause != "":
		return Cause(exit.Cause)
	case !interrupted:
		return ""
	case proof.Cause != "":
		return Cause(proof.Cause)
	case exit != nil && exit.ToConfirm:
		return CauseIO
	case proof.Basis == string(ProofReboot):
		return CauseReboot
	}
	return CauseCrash
}

// causeOfStop is the keeper's view of a command that did not end by itself. stopped is
// why the keeper stopped it, if it did.
func causeOfStop(stopped error) Cause {
	switch {
	case errors.Is(stopped, ErrLost): // for which its own controller may have given it notice
		return CauseExpired
	case childproc.UnderNotice():
		return CauseKilled
	case errors.Is(stopped, ErrTimedOut):
		return CauseTimeout
	case errors.Is(stopped, errOutput):
		return CauseIO
	case errors.Is(stopped, context.Canceled):
		return CauseCancelled
	}
	return CauseSignal
}

// interruption is the controller's view: why its attempt must not count as finished, or "".
func (c *controller) interruption() Cause {
	switch {
	case c.streams.failed.Load():
		return CauseIO
	case c.wrapper != nil && c.wrapper.AskedToEnd():
		return CauseSignal
	case c.timedOut:
		return CauseTimeout
	case c.expired:
		return CauseExpired
	}
	return ""
}
