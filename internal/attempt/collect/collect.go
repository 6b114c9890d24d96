// Package collect removes old attempts from a journal, and purges what they have left.
package collect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
)

// Options say what to collect.
type Options struct {
	// Cutoff spares the attempts that were settled after it.
	Cutoff time.Time
	// Purge, DryRun and RunIDs are as in attempt.GCOptions.
	Purge, DryRun bool
	RunIDs        []string
	// FreeFullVolumes lets a purge go past the cutoff where a volume is full.
	FreeFullVolumes bool
	// Unasked marks the clean-up that a start does by itself. That settles nothing, forgets no once key,
	// and leaves what a release stored that had no such clean-up.
	Unasked bool
	// Through, unless it is 0, takes the place of Cutoff: epochs up to it are due, a bounded number at a time.
	Through int
}

// An Entry names an attempt that was dealt with, as attempt.GCEntry does.
type Entry struct {
	RunID        string
	Epoch        int
	Path, Reason string
}

// A Collector makes one pass over a store, and lists what it has done.
type Collector struct {
	Options
	Removed, Purged, Kept []Entry
	Forgotten             []string
	// removed keeps an attempt that leaves both a journal and etcd from being listed twice.
	removed map[Entry]bool
}

// New returns a collector that has done nothing yet.
func New(opts Options) *Collector { return &Collector{Options: opts, removed: map[Entry]bool{}} }

// HasRemoved reports whether an attempt is listed as removed.
func (c *Collector) HasRemoved(runID string, epoch int) bool {
	return c.removed[Entry{RunID: runID, Epoch: epoch}]
}

func (c *Collector) listRemoved(runID string, epoch int) {
	if entry := (Entry{RunID: runID, Epoch: epoch}); !c.removed[entry] {
		c.Removed, c.removed[entry] = append(c.Removed, entry), true
	}
}

// IsDue reports whether a settled attempt may go, as far as its epoch, its release and the time of its verdict say.
func (c *Collector) IsDue(r report.Report, settled time.Time) bool {
	switch {
	case c.Unasked && r.About.Keep == 0 && (r.Records.Proof == nil || r.Records.Proof.Nonce != journal.NoFence):
		return false
	case c.Through > 0:
		return r.Epoch <= c.Through
	}
	return !settled.After(c.Cutoff)
}

// These bound the attempts that one start removes, and those that it reads in vain.
const mostTrimmed, mostInVain = 128, 16

// Sample returns the stored epochs to look at, in order. With Through those are a bounded number: the newest
// that are due, until goes has been false for several, and a few older ones at random, whose workspaces may
// have gone since.
func (c *Collector) Sample(epochs []int, goes func(epoch int) bool) (sample []int) {
	if c.Through == 0 {
		return epochs
	}
	due, _ := slices.BinarySearch(epochs, c.Through+1)
	for inVain := 0; due > 0 && len(sample) < mostTrimmed && inVain < mostInVain; due-- {
		if goes(epochs[due-1]) {
			sample = append(sample, epochs[due-1])
		} else {
			inVain++
		}
	}
	for range min(due, mostInVain/4) {
		sample = append(sample, epochs[rand.N(due)])
	}
	slices.Sort(sample)
	return slices.Compact(sample)
}

// A Spare is given the epochs of a run that are due for removal, and returns those that may really go.
type Spare func(ctx context.Context, run journal.Run, doomed []int, wholeRun bool) ([]int, error)

// Journal collects the given runs. spare is nil unless the journal serves a store that several
// hosts share. An error in one run does not stop the others.
func (c *Collector) Journal(ctx context.Context, runs []journal.Run, spare Spare) (err error) {
	for _, run := range runs {
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if runErr := c.run(ctx, run, spare); runErr != nil {
			err = errors.Join(err, fmt.Errorf("collect run %s: %w", run.ID, runErr))
		}
	}
	return err
}

func (c *Collector) run(ctx context.Context, run journal.Run, spare Spare) error {
	var use journal.Use
	defer use.End()
	if err := use.Begin(run); errors.Is(err, journal.ErrInUse) { // It is being forgotten.
		return nil
	} else if err != nil {
		return err
	}
	latest, err := run.Latest()
	if err != nil {
		return err
	}
	epochs, err := run.Epochs()
	if err != nil {
		return err
	}
	read := func(epoch int) report.Report { return report.Read(run.Attempt(epoch)) }
	epochs = c.Sample(slices.DeleteFunc(epochs, func(epoch int) bool { return epoch > latest }), func(epoch int) bool {
		removable, _ := c.clear(read(epoch)) // A failure shows if it is picked at random.
		return removable
	})
	var doomed []int
	var attempts []report.Report
	var failures error
	for _, r := range report.Gather(epochs, read) {
		epoch := r.Epoch
		if r.State == verdict.Open && epoch < latest && !c.DryRun && !c.Unasked {
			// Recovery settles only the latest attempt, so settle this one, whose controller was
			// overtaken and died.
			reconcile.Try(context.Background(), r.Attempt, reconcile.Options{Strict: true, Shared: spare != nil})
			r = read(epoch)
		}
		removable, err := c.clear(r)
		attempts, failures = append(attempts, r), errors.Join(failures, err)
		if removable && (epoch < latest || journal.IsGenerated(run.ID) && len(doomed) == len(attempts)-1) {
			doomed = append(doomed, epoch)
		} else if removable && c.Purge || c.FreeFullVolumes && epoch == latest && r.Settled() {
			failures = errors.Join(failures, c.purgeLog(r.Attempt))
		}
	}
	// The last attempt stays, since the next epoch follows it. A generated id has no next epoch once all its attempts are due.
	wholeRun := journal.IsGenerated(run.ID) && c.Through == 0 && (latest == 0 || slices.Contains(doomed, latest))
	if c.Through > 0 && len(doomed) > 0 && attempts[len(attempts)-1].Epoch < latest-1 {
		attempts = append(attempts, read(latest-1)) // If it has succeeded, no earlier success need be remembered as the last.
	}
	if spare != nil && len(doomed) > 0 {
		if doomed, err = spare(ctx, run, doomed, wholeRun); err != nil {
			return errors.Join(failures, err)
		}
	}
	err = c.Remove(ctx, run, run.Memory(), attempts, doomed, wholeRun, func(epochs []int) error { return run.Remove(epochs, latest) })
	if wholeRun && !c.DryRun {
		err = errors.Join(err, run.RemoveIfEmpty())
	}
	return errors.Join(failures, err)
}

// Remove deletes the doomed epochs through del, and lists them as removed. attempts are all of the
// run's. Unless the whole run goes, it first saves the successes among the doomed in memory.
func (c *Collector) Remove(ctx context.Context, run journal.Run, memory journal.Memory, attempts []report.Report, doomed []int, wholeRun bool, del func(epochs []int) error) error {
	remove := func(epochs []int) error {
		if !c.DryRun {
			if err := del(epochs); err != nil {
				return err
			}
		}
		for _, epoch := range epochs {
			c.listRemoved(run.ID, epoch)
		}
		return nil
	}
	if c.DryRun || wholeRun {
		return remove(doomed)
	}
	toRemember := successesAmong(attempts, doomed)
	err := toRemember.keepIn(ctx, memory)
	if journal.IsFull(err) {
		// The volume is too full to save the successes. Make room by deleting their logs, and the
		// other doomed attempts.
		needed := slices.DeleteFunc(slices.Clone(doomed), func(epoch int) bool { return !toRemember.has(epoch) })
		for _, epoch := range needed {
			_ = os.Remove(run.Attempt(epoch).LogPath())
		}
		if err := remove(slices.DeleteFunc(doomed, toRemember.has)); err != nil {
			return err
		}
		if doomed, err = needed, toRemember.keepIn(ctx, memory); journal.IsFull(err) {
			for _, epoch := range needed {
				c.Kept = append(c.Kept, Entry{RunID: run.ID, Epoch: epoch, Reason: "there is no room to remember its success; collect again once there is"})
			}
			return nil
		}
	}
	if err != nil {
		return err
	} else if c.Unasked {
		return remove(doomed)
	}
	return errors.Join(remove(doomed), memory.Prune(ctx))
}

// successes are what a run must remember of the attempts that are about to be removed.
type successes struct {
	keyed []journal.Success
	// last is the run's last success, if that is among them.
	last *journal.Success
}

// successesAmong returns what must be remembered of the doomed epochs. attempts are all of the run's, in order.
func successesAmong(attempts []report.Report, doomed []int) (s successes) {
	for _, r := range attempts {
		if !r.Succeeded() {
			continue
		}
		s.last = nil
		if _, goes := slices.BinarySearch(doomed, r.Epoch); goes {
			s.last = new(r.Success())
			if s.last.OnceKey != "" {
				s.keyed = append(s.keyed, *s.last)
			}
		}
	}
	return s
}

func (s successes) has(epoch int) bool {
	_, keyed := slices.BinarySearchFunc(s.keyed, epoch, func(s journal.Success, epoch int) int { return s.Epoch - epoch })
	return keyed || s.last != nil && s.last.Epoch == epoch
}

func (s successes) keepIn(ctx context.Context, memory journal.Memory) (err error) {
	if len(s.keyed) > 0 {
		err = memory.KeepKeys(ctx, s.keyed, 0)
	}
	if s.last != nil {
		err = errors.Join(err, memory.KeepLast(ctx, *s.last))
	}
	return err
}
