// Package journal stores what is known of each attempt.
//
// An attempt is a directory, <run id>/<epoch>, and making it takes the epoch. Its records are files that
// are written once, so where two parties can decide one step, they race for one name. The parties are the
// controller, the keeper, and reconcilers: any processes that try to settle the attempt. No verdict is ever
// replaced. No lock is ever waited for without a bound, so a frozen process blocks nobody here.
package journal

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// headDir holds an empty file named after a run's highest epoch, or one close
// below it. Every epoch from there up exists, so Latest need not list them.
const headDir = "head"

// ErrTaken means that a rival took the epoch, or published the record, first.
var ErrTaken = errors.New("another process was first")

// A Journal is the attempts of one store.
type Journal struct{ dir string }

// In returns the journal of a store, whose path must be canonical. It touches nothing.
func In(store string) Journal { return Journal{filepath.Join(store, "attempts")} }

// Store returns the directory of the store.
func (j Journal) Store() string { return filepath.Dir(j.dir) }

// Workspaces returns the store's own root for this user's workspaces. It is made with
// the journal, and so is durable before any attempt exists.
func (j Journal) Workspaces() string { return filepath.Join(j.Store(), j.perUser("workspaces")) }

// perUser gives each user a name of their own in a store that a group shares.
func (j Journal) perUser(name string) string {
	if storedir.ForGroup(j.Store()) {
		return name + "-" + strconv.Itoa(os.Geteuid())
	}
	return name
}

// Runs returns the sorted ids of all runs, except those that OthersRuns returns.
func (j Journal) Runs() ([]string, error) {
	ids, err := j.allRuns()
	if j.hidesRuns() {
		ids = slices.DeleteFunc(ids, func(id string) bool { return j.Run(id).CheckOwner() != nil })
	}
	return ids, err
}

// OthersRuns returns the ids of the runs in a group's journal that this user cannot read.
func (j Journal) OthersRuns() []string {
	if !j.hidesRuns() {
		return nil
	}
	ids, _ := j.allRuns()
	return slices.DeleteFunc(ids, func(id string) bool { return j.Run(id).CheckOwner() == nil })
}

func (j Journal) hidesRuns() bool { return os.Geteuid() != 0 && j.forGroup() }
func (j Journal) forGroup() bool  { return storedir.ForGroup(j.Store()) && storedir.ForGroup(j.dir) }

func (j Journal) allRuns() ([]string, error) {
	names, err := list(j.dir)
	names = slices.DeleteFunc(names, func(name string) bool { return attemptid.CheckRunID(name) != nil })
	slices.Sort(names)
	return names, err
}

// Run returns the run with a valid id, which need not exist.
func (j Journal) Run(id string) Run { return Run{id, filepath.Join(j.dir, id)} }

// A Run is the attempts that share an id.
type Run struct {
	ID  string
	dir string
}

// Dir is where the run's attempts are kept. It need not exist.
func (r Run) Dir() string { return r.dir }

// Journal returns the journal that has the run.
func (r Run) Journal() Journal { return Journal{filepath.Dir(r.dir)} }

// CheckOwner returns an error, which names the remedy, if the run is another user's.
func (r Run) CheckOwner() error { return storedir.CheckRunOwner(r.Journal().Store(), r.ID) }

// Attempt returns the attempt with an epoch, which need not exist.
func (r Run) Attempt(epoch int) Attempt {
	return Attempt{RunID: r.ID, Epoch: epoch, Dir: filepath.Join(r.dir, strconv.Itoa(epoch))}
}

// Run returns the run that has the attempt.
func (a Attempt) Run() Run { return Run{a.RunID, filepath.Dir(a.Dir)} }

// Journal returns the journal that has the attempt.
func (a Attempt) Journal() Journal { return a.Run().Journal() }

// Epochs returns the epochs that are stored, in order.
func (r Run) Epochs() ([]int, error) { return numbersIn(r.dir) }

// Latest returns the highest epoch that was ever taken, or 0. Its cost does not grow with the run's
// history. It counts up from the head, and then reads the head again. Otherwise it would answer 3 here:
//
//  1. We read head 3.
//  2. Others take epochs 4 to 9, and gc removes all but 9.
//  3. We find no epoch 4.
func (r Run) Latest() (int, error) {
	for latest := -1; ; {
		head, err := r.head()
		if err != nil || head <= latest {
			return latest, err
		}
		for latest = head; ; latest++ {
			if _, err := os.Lstat(r.Attempt(latest + 1).Dir); errors.Is(err, fs.ErrNotExist) {
				break
			} else if err != nil {
				return 0, err
			}
		}
	}
}

func (r Run) head() (int, error) {
	head, err := highestIn(filepath.Join(r.dir, headDir))
	if err == nil && head == 0 {
		return highestIn(r.dir)
	}
	return head, err
}

// setHead raises the head to epoch, whose directory must already be durable.
func (r Run) setHead(epoch int) error { return setNumber(filepath.Join(r.dir, headDir), epoch) }

// setNumber raises the number that a directory holds as the name of an empty file. A writer
// that is late cannot lower it.
func setNumber(dir string, n int) error {
	if err := ensureDir(dir); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(n)), nil, 0o600); err != nil {
		return err
	}
	return keepHighest(dir)
}

// highestIn returns the highest number among the names in a directory, or 0.
func highestIn(dir string) (int, error) {
	numbers, err := numbersIn(dir)
	if len(numbers) == 0 {
		return 0, err
	}
	return numbers[len(numbers)-1], err
}

func keepHighest(dir string) error {
	numbers, err := numbersIn(dir)
	for _, lower := range numbers[:max(len(numbers)-1, 0)] {
		_ = os.Remove(filepath.Join(dir, strconv.Itoa(lower)))
	}
	return err
}

// Take makes the directory of a new attempt, or returns ErrTaken. The caller must
// Secure it before it records anything there. Until the caller calls prepared,
// AwaitController holds reconcilers back.
//
// gc frees the names of old epochs, so a caller that was frozen can take one of
// those. It must compare its epoch with Latest before it starts any work.
func (r Run) Take(epoch int) (a Attempt, prepared func(), err error) {
	if epoch > attemptid.MaxEpoch {
		return Attempt{}, nil, fmt.Errorf("run %s has used all %d epochs; use another run id", r.ID, attemptid.MaxEpoch)
	}
	if epoch == 1 {
		if err := r.Create(); err != nil {
			return Attempt{}, nil, err
		}
	}
	// If root took an epoch in another user's run, that user could no longer use the run.
	if err := r.CheckOwner(); err != nil {
		return Attempt{}, nil, err
	}
	a = r.Attempt(epoch)
	prepared = a.AnnounceController()
	if err := r.take(a); err != nil {
		prepared()
		return Attempt{}, nil, err
	}
	return a, prepared, nil
}

func (r Run) take(a Attempt) error {
	err := os.Mkdir(a.Dir, 0o700)
	if err == nil {
		err = os.Mkdir(a.fenceDir(), 0o700)
	}
	if err == nil {
		err = a.addToIndex()
	}
	// A directory is missing if gc has just collected the run, or the aborted attempt.
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return ErrTaken
	}
	return err
}

// Secure makes an epoch that was just taken durable, and then moves the head up to it.
// It touches nothing inside the attempt's directory.
func (r Run) Secure(epoch int) error {
	if err := dirsync.Sync(r.dir); err != nil || epoch == 1 {
		return err
	}
	return r.setHead(epoch)
}

// A generated id is used for one job only. So gc may forget its run: nothing can start its epoch 1 again.
const generatedPrefix, generatedBytes = "auto-", 10

// GenerateID returns a new run id.
func GenerateID() string {
	var random [generatedBytes]byte
	_, _ = rand.Read(random[:]) // It cannot fail.
	return generatedPrefix + hex.EncodeToString(random[:])
}

// IsGenerated reports whether a run id has the form that GenerateID gives.
func IsGenerated(id string) bool {
	digits, ok := strings.CutPrefix(id, generatedPrefix)
	random, err := hex.DecodeString(digits)
	return ok && err == nil && len(random) == generatedBytes
}
