package journal

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/storedir"
)

// A run with a generated id has no later start that could remove it. So it is noted under the hour in
// which it began, as the empty file generated/HOUR/ID in the store, where any start finds the old ones without
// listing the journal. A note that is lost only leaves its run to gc.

func (j Journal) scheduleDir() string { return filepath.Join(j.Store(), j.perUser("generated")) }

func hourOf(t time.Time) int { return int(t.Unix() / 3600) }

// Schedule notes a generated run under a time.
func (j Journal) Schedule(runID string, now time.Time) error {
	dir := filepath.Join(j.scheduleDir(), strconv.Itoa(hourOf(now)))
	if err := cmp.Or(ensureDir(j.scheduleDir()), ensureDir(dir)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, runID), nil, 0o600)
}

// EachScheduled calls remove for at most some of the runs that were noted before a cutoff, the oldest
// first. One that is still there afterwards is noted again, under now.
func (j Journal) EachScheduled(cutoff time.Time, most int, now time.Time, remove func(Run) error) error {
	hours, err := numbersIn(j.scheduleDir())
	for _, hour := range hours {
		if hour >= hourOf(cutoff) || most <= 0 {
			break
		}
		dir := filepath.Join(j.scheduleDir(), strconv.Itoa(hour))
		ids := firstNames(dir, most)
		for _, id := range ids {
			if IsGenerated(id) {
				err = errors.Join(err, remove(j.Run(id)))
				if !storedir.IsMissing(j.Run(id).dir) {
					err = errors.Join(err, j.Schedule(id, now))
				}
			}
			err = errors.Join(err, removeIfThere(filepath.Join(dir, id)))
		}
		_ = os.Remove(dir) // unless it has more
		most -= max(len(ids), 1)
	}
	return err
}

// Unschedule removes the notes of the runs that have gone.
func (j Journal) Unschedule() error {
	hours, err := list(j.scheduleDir())
	for _, hour := range hours {
		dir := filepath.Join(j.scheduleDir(), hour)
		ids, listErr := list(dir)
		err = errors.Join(err, listErr)
		for _, id := range ids {
			if storedir.IsMissing(j.Run(id).dir) {
				err = errors.Join(err, removeIfThere(filepath.Join(dir, id)))
			}
		}
	}
	return err
}

// firstNames returns up to n names of a directory, without reading all of it.
func firstNames(dir string, n int) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	names, _ := f.Readdirnames(n) // The next start tries again.
	return names
}
