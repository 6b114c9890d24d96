package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/termtext"
)

// stoppedWorkWait is how long work that has been stopped may take to go.
const stoppedWorkWait = 5 * time.Second

// A sweep has an attempt's covers stop its work in their servers.
type sweep struct {
	tag      string
	recorded []journal.Cover
	// covers has one for each that is recorded.
	covers []cover.Cover
	grace  time.Duration
}

// newSweep fails if the caller lacks one of the attempt's covers. uid is that of the job's own user, or nil.
func (o Options) newSweep(tag string, about journal.About, uid *uint32) (sweep, error) {
	s := sweep{tag: tag, recorded: about.Covers, grace: o.Grace}
	if about.Grace != nil {
		s.grace = *about.Grace
	}
	for _, recorded := range s.recorded {
		i := slices.IndexFunc(o.Covers, func(c cover.Cover) bool { return c.Name() == recorded.Name })
		if i < 0 {
			return s, fmt.Errorf("its work in %s may go on, and only the cover %s can stop that; %s", recorded.Server, recorded.Name, cover.HowToGive(recorded.Name))
		}
		s.covers = append(s.covers, cover.As(o.Covers[i], func(c *cover.Client) { actAs(c, uid) }))
	}
	return s, nil
}

// actAs makes a cover connect as the user that the job ran as, whom a server may know by the uid alone.
func actAs(c *cover.Client, uid *uint32) {
	if uid == nil || c.User != nil && c.User.UID == *uid {
		return
	}
	// That user can read the environment of its own processes, so it gets only what a client needs.
	c.User, c.Env = &confine.Credential{UID: *uid, GID: *uid}, slices.DeleteFunc(c.Environ(), func(v string) bool {
		return !slices.ContainsFunc([]string{"PG", "DOCKER_", "KRB5", "PATH="}, func(prefix string) bool { return strings.HasPrefix(v, prefix) })
	})
	if account, err := user.LookupId(strconv.Itoa(int(*uid))); err == nil {
		gid, _ := strconv.ParseUint(account.Gid, 10, 32)
		c.User.GID, c.Env = uint32(gid), childproc.WithVariables(c.Environ(), []string{"HOME=" + account.HomeDir, "USER=" + account.Username})
	}
}

// run returns the names of the work that is left. found is given what is at work, before that is stopped.
func (s sweep) run(ctx context.Context, found func(atWork []string) error) (left []string, err error) {
	var giveUp time.Time
	for pause := time.Duration(0); ; pause = min(2*pause+10*time.Millisecond, time.Second) {
		left = nil
		var atWork []string
		var toStop []cover.Cover
		for i, c := range s.covers {
			server, work, err := cover.Find(ctx, c, s.tag)
			if err != nil {
				return nil, err
			} else if server != s.recorded[i].Server {
				return nil, fmt.Errorf("its work was in %s, but the cover %s has reached %s; point that at the first", s.recorded[i].Server, c.Name(), server)
			} else if len(work) > 0 {
				toStop = append(toStop, c)
			}
			for _, w := range work {
				name := fmt.Sprintf("%.200s", redact.Text(w.Name))
				if left = append(left, name); !w.Idle {
					atWork = append(atWork, name)
				}
			}
		}
		if len(left) == 0 || !giveUp.IsZero() && time.Now().After(giveUp) {
			return left, nil
		}
		if err := found(atWork); err != nil {
			return nil, err
		}
		for _, c := range toStop {
			if err := cover.Stop(ctx, c, s.tag, s.grace); err != nil {
				return nil, err
			}
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(stoppedWorkWait)
		}
		Sleep(ctx, pause)
	}
}

// sweepCovers is for an attempt whose processes are gone. It returns what it has seen, and a report
// that says what is in the way, if anything. final says that the fence is closed too.
func sweepCovers(ctx context.Context, r report.Report, how Options, final bool) (verdict.Outside, report.Report) {
	setup, tag := r.Setup(), r.Setup().Fence.Nonce()
	s, err := how.newSweep(tag, r.About, setup.User)
	var left []string
	if err == nil {
		left, err = s.run(ctx, func(atWork []string) error { return recordSwept(r.Attempt, atWork) })
	}
	var untagged []string
	if err == nil && len(left) == 0 && final {
		cover.RemoveSocket(tag)
		untagged, err = s.findUntagged(ctx, r, how)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return verdict.OutsideAtWork, r.Held(nil, "its covers have yet to see the end of its work")
	case err != nil:
		return verdict.OutsideUnknown, r.Unresolved(err)
	case len(left) > 0:
		return verdict.OutsideAtWork, r.Held(nil, listOf(left)+" was told to stop, and can still write")
	case len(untagged) > 0:
		return verdict.OutsideAtWork, r.Held(nil, fmt.Sprintf("it has started %s, which still runs; the cover stops only containers that the attempt has created", listOf(untagged)))
	}
	return verdict.OutsideGone, r
}

func recordSwept(a journal.Attempt, atWork []string) error {
	const most = 32
	if len(atWork) == 0 {
		return nil
	} else if len(atWork) > most {
		atWork = append(atWork[:most:most], fmt.Sprintf("%d more", len(atWork)-most))
	}
	var swept journal.Swept
	for _, name := range atWork {
		swept.Work = append(swept.Work, journal.Leftover{Command: name})
	}
	if err := a.Publish(swept); !errors.Is(err, journal.ErrTaken) {
		return err
	}
	return nil
}

// findUntagged returns the work without a tag that the job is known to have started, and that goes on.
// It fails if there may be some that cannot be seen. After a success it returns none: no retry follows,
// and the job may have started a service on purpose.
func (s sweep) findUntagged(ctx context.Context, r report.Report, how Options) ([]string, error) {
	if now := report.Read(r.Attempt); now.State == verdict.Open { // What the covers have just stopped may have undone a success.
		r = now
	}
	if verdict.Prospect(how.observation(r, verdict.FenceClosed)).Succeeded() {
		return nil, nil
	}
	started, err := r.Attempt.Started()
	if err != nil {
		return nil, err
	}
	for _, c := range s.covers {
		if missed := r.Records.Missed; missed != nil && missed.Peers[c.Name()] != "" {
			return nil, errors.New(SawNothing(c.Name(), missed.Peers[c.Name()]))
		}
		if running, err := cover.StillRunning(ctx, c, started); err != nil || len(running) > 0 {
			return running, err
		}
	}
	return nil, nil
}

// SawNothing is the message for a cover that has missed the job's work.
func SawNothing(name, peer string) string {
	return fmt.Sprintf("the cover %s saw none of the job's work although the job was connected to %s, so it proves nothing; "+
		"the job must use the cover's server, with no pooler between, and no application_name or Docker host of its own", name, peer)
}

// SweepElsewhere stops the covered work of another host's attempt, and returns an error unless it is gone.
func SweepElsewhere(ctx context.Context, tag string, about journal.About, how Options) error {
	s, err := how.newSweep(tag, about, nil)
	if err != nil {
		return err
	}
	left, err := s.run(ctx, func([]string) error { return nil })
	if len(left) > 0 {
		return fmt.Errorf("%s was told to stop, and can still write", listOf(left))
	}
	return err
}

func listOf(names []string) string { return termtext.List(names, 4) }
