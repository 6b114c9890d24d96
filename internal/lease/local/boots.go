package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

// dateSlack is how far two readings of one date may differ.
const dateSlack = time.Second

// A bootChecker works out what it means when the log was last used under another boot id. Usually
// the machine has restarted, and all leases are over. But the other boot may also be a container or
// a machine that shares the directory and is still running, and then its leases must be respected.
//
// The log calls it with the store's mutex held, and only when it rotates or meets another boot id.
type bootChecker struct {
	store *Store
	clock bootclock.Clock
	// expiredBoot is the other boot, if the last check found that all its leases had run out.
	expiredBoot *bootNote
}

func (w *bootChecker) thisBoot() bootNote {
	return bootNote{
		Boot: w.clock.Boot, Machine: bootclock.MachineID(), Masked: w.clock.Masked,
		OwnDisk: bootclock.OnOwnDisk(w.store.dir), Started: time.Now().UTC().Add(-w.clock.Now()),
	}
}

// Register implements [leaselog.BootChecker]. It writes once in each boot, and again
// after the date has been set.
func (w *bootChecker) Register() error {
	self := w.thisBoot()
	if _, err := os.Stat(w.store.dir); err != nil {
		return nil // the store was deleted, as the log is about to find out
	}
	// The other boot's start was worked out from the segment's modification time, which the
	// rotation is about to change. So write a note for that boot too.
	notes := []*bootNote{w.expiredBoot, &self}
	w.expiredBoot = nil
	for _, note := range notes {
		if note == nil || note.Boot == "" || note.isOnRecord(w.store.dir) {
			continue
		}
		if err := note.write(w.store.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("note a boot in the store: %w", err)
		}
	}
	return nil
}

// Masked implements [leaselog.BootChecker].
func (w *bootChecker) Masked(boot string) bool {
	if boot == w.clock.Boot {
		return w.clock.Masked
	}
	note, _ := readNote(w.store.dir, boot)
	return note != nil && note.Masked
}

// SharesClock implements [leaselog.BootChecker]. The log's boot is this one if the two clocks read
// zero at the same date. That date is in the boot's note, and also follows from the time of the
// segment's last record.
func (w *bootChecker) SharesClock(last leaselog.LastUse) bool {
	started := time.Now().Add(-w.clock.Now())
	agrees := func(zero, written time.Time) bool {
		const drift = 10_000 // the date and the clock drift apart by less than one part in this many
		return zero.Sub(started).Abs() < 2*dateSlack+time.Since(written).Abs()/drift && written.After(started)
	}
	if note, _ := readNote(w.store.dir, last.Boot); note != nil && agrees(note.Started, note.Written) {
		return true
	}
	info, err := os.Stat(last.Segment)
	return err == nil && agrees(info.ModTime().Add(-last.Clock), info.ModTime())
}

// CheckOver implements [leaselog.BootChecker].
func (w *bootChecker) CheckOver(last leaselog.LastUse) error {
	evidence, err := w.whyMayBeAlive(last)
	if err != nil {
		return fmt.Errorf("cannot tell whether another boot still uses %s: %w", w.store.dir, err)
	}
	if evidence != "" {
		return fmt.Errorf("%s is in use under another boot id: %s; use a store from one machine or container only, or once no lease is in use, delete %s",
			w.store.dir, evidence, filepath.Dir(last.Segment))
	}
	return nil
}

// whyMayBeAlive returns a reason to think that the log's last boot may still be using the store, or
// "" if it is safe to take the store over.
func (w *bootChecker) whyMayBeAlive(last leaselog.LastUse) (string, error) {
	s, self := w.store, w.thisBoot()
	for _, g := range s.replayed.Grants {
		if g.Tied && s.life(g.ClientID) == presence.Alive {
			return fmt.Sprintf("the holder of token %d is running", g.Token), nil
		}
	}
	if alive := markedProcesses(s.dir, last.Boot); len(alive) > 0 {
		return fmt.Sprintf("%q is running", proctree.Describe(alive)), nil
	}
	other, err := w.describe(last)
	if err != nil {
		return "", err
	}

	stoppedBeforeWeStarted := other.Started.Add(last.Clock + dateSlack).Before(self.Started)
	if self.Boot == "" && (!stoppedBeforeWeStarted || bootclock.MayBeShifted()) {
		return "this process cannot read the boot id, and the dates show neither the same boot nor a restart (a claim from outside its sandbox brings them up to date)", nil
	}

	// The other boot can be this same kernel only if a container hides the real boot id from one of
	// the two, and the other's clock was not ahead of what ours is now.
	maybeThisKernel := (self.Boot == "" || self.Masked || other.Masked || self.Boot == other.Boot) && last.Clock <= w.clock.Now()+leaselog.ClockSlack
	otherMachine := self.Machine != "" && other.Machine != "" && self.Machine != other.Machine
	oneMachine := !otherMachine && self.OwnDisk && other.OwnDisk
	if oneMachine && !maybeThisKernel {
		return "", nil // a restart
	}
	// A container must never take the store over from its host, even at a moment when the host has
	// no lease. From inside, only the dates can tell the host from an earlier boot, or from a
	// machine that the store was copied from.
	startedApart := otherMachine && other.Started.Sub(self.Started).Abs() > time.Minute
	if maybeThisKernel && self.Masked && !other.Masked && !stoppedBeforeWeStarted && !startedApart {
		return "the boot id here is a container's and not the kernel's, so it does not show a restart", nil
	}

	now := max(time.Since(other.Started), last.Clock)
	if maybeThisKernel {
		now = min(now, w.clock.Now())
	}
	var left time.Duration
	for _, g := range s.replayed.Grants {
		// Another machine's locks cannot be seen, so there an unlocked lock file proves nothing.
		if dead := oneMachine && g.Tied && s.life(g.ClientID) == presence.Dead; !dead {
			left = max(left, g.Expires-now)
		}
	}
	if left > 0 {
		return fmt.Sprintf("another machine or container has leases that run for %v more", left.Truncate(time.Second)+time.Second), nil
	}
	// Call off that boot's writes in flight, since the next segment forgets them and a writer may
	// only be frozen. In a copy of the store a failure does not matter, because no such writer can
	// reach the copy.
	copied := !maybeThisKernel && self.OwnDisk && other.OwnDisk
	if err := s.revoke(s.replayed.Intents, func(*rules.Intent) bool { return true }); err != nil && !copied {
		return "", err
	}
	w.expiredBoot = &other
	return "", nil
}

// describe returns what is known of the log's last boot.
func (w *bootChecker) describe(last leaselog.LastUse) (bootNote, error) {
	note, err := readNote(w.store.dir, last.Boot)
	if err != nil {
		return bootNote{}, err
	}
	// The segment was last modified by its last record, which gives another estimate of the boot's
	// start. That is later than the note's if the date was set forward since, as after a virtual
	// machine was paused.
	var started time.Time
	if info, err := os.Stat(last.Segment); err == nil {
		started = info.ModTime().Add(-last.Clock)
	}
	if note == nil {
		// The first release left no note, and a power failure can lose one. Most likely this
		// machine has restarted.
		return bootNote{Boot: last.Boot, OwnDisk: true, Started: started}, nil
	}
	if !last.Sealed && started.After(note.Started) && note.hasOriginalDate(w.store.dir) {
		note.Started = started
	}
	return *note, nil
}

// markedProcesses returns what is left of the commands that ran under a boot's leases.
// A record that cannot be read is for the takeover to report.
func markedProcesses(store, boot string) []proctree.Process {
	files, _ := trees.List(store)
	for _, file := range files {
		record, err := file.Read()
		if err != nil || record.Marks.Boot != boot {
			continue
		}
		if copied, _ := file.IsCopied(record); copied {
			continue
		}
		if alive, _ := record.Marks.Survivors(); len(alive) > 0 {
			return alive
		}
	}
	return nil
}

// A bootNote describes a boot that has used the store, since the log has only its id. Its JSON is a
// stored format, in boots/. It is not synced, because a power failure that loses the note also ends
// the boot.
type bootNote struct {
	Boot    string `json:"boot"`
	Machine string `json:"machine"`
	// Masked says that the boot id was a container's.
	Masked bool `json:"masked"`
	// OwnDisk is false if the store was in a folder that another kernel may share.
	OwnDisk bool `json:"ownDisk"`
	// Started is the date at which the boot's clock read zero.
	Started time.Time `json:"started"`
	Written time.Time `json:"written"`
}

func notePath(store, boot string) string {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(boot))
	return filepath.Join(store, "boots", fmt.Sprintf("%016x", sum.Sum64()))
}

// readNote returns nil and no error if the boot left no whole note.
func readNote(store, boot string) (*bootNote, error) {
	data, err := os.ReadFile(notePath(store, boot))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var note bootNote
	if json.Unmarshal(data, &note) != nil || note.Boot != boot {
		return nil, nil
	}
	return &note, nil
}

func (n bootNote) isOnRecord(store string) bool {
	stored, _ := readNote(store, n.Boot)
	return stored != nil && stored.Started.Sub(n.Started).Abs() < dateSlack
}

func (n bootNote) write(store string) error {
	path := notePath(store, n.Boot)
	n.Written = time.Now().UTC()
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := storedir.EnsureSubdir(dir); err != nil {
		return err
	}
	pruneNotes(dir)
	return storedir.ReplaceFile(draft.Name(filepath.Join(dir, "new-")), path, append(data, '\n'))
}

// pruneNotes deletes all but the newest notes. It leaves those of the last hour alone, since one
// may be a draft that is being written.
func pruneNotes(dir string) {
	const kept = 16
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files[min(kept, len(files)):] {
		_ = os.Remove(filepath.Join(dir, file.Name()))
	}
}

// hasOriginalDate reports whether the note's file has the date at which it was written.
// If not, the store is a copy, and the dates of its files are those of the copying.
func (n bootNote) hasOriginalDate(store string) bool {
	info, err := os.Stat(notePath(store, n.Boot))
	return err == nil && info.ModTime().Sub(n.Written).Abs() < dateSlack
}
