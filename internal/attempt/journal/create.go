package journal

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// durableMark says that the journal's own directory has been synced into place.
const durableMark = ".durable"

// Create makes the run's directory, and all above it, durable before any epoch
// exists in it. Later epochs then have only that directory to sync. Take does it for epoch 1.
func (r Run) Create() error {
	if err := r.CreateJournal(); err != nil {
		return err
	}
	j := r.Journal()
	if !j.forGroup() {
		if err := pin.CheckDir(j.dir); err != nil {
			return err
		}
	}
	if err := ensureDir(r.dir); err != nil {
		return err
	}
	if err := r.CheckSpelling(); err != nil { // a rival may have made it a moment ago
		return err
	}
	return dirsync.Sync(j.dir)
}

// CreateJournal is the part of Create that makes what is above the run's directory.
func (r Run) CreateJournal() error {
	j := r.Journal()
	if err := cmp.Or(r.CheckOwner(), storedir.CheckJournalMaker(j.Store())); err != nil {
		return err
	}
	mark := filepath.Join(j.dir, j.perUser(durableMark))
	if _, err := os.Lstat(mark); err == nil {
		return nil
	} else if err := j.create(); err != nil {
		return err
	}
	return os.WriteFile(mark, nil, 0o600)
}

func (j Journal) create() error {
	store := j.Store()
	err := storedir.Ensure(store)
	if err == nil && storedir.ForGroup(store) {
		err = j.createForGroup()
	}
	if err != nil {
		return err
	}
	if err := errors.Join(ensureDir(j.dir), ensureDir(j.Workspaces())); err != nil {
		return err
	}
	if err := dirsync.Sync(store); err != nil {
		return err
	}
	// Whoever made the store may have made its parents too, and died before syncing them. Stop at
	// the first directory that is not ours, since it was there before the store.
	for child := store; child != filepath.Dir(child); child = filepath.Dir(child) {
		if err := pin.CheckDir(child); pin.Refused(err) {
			break
		} else if err != nil {
			return err
		}
		if err := dirsync.Sync(filepath.Dir(child)); err != nil && !cannotSync(err) {
			return err
		}
	}
	return nil
}

// createForGroup makes the journal's directory appear with the store's permissions, so
// that no rival or crash finds it private. One that exists keeps the permissions that it has.
func (j Journal) createForGroup() error {
	if _, err := os.Lstat(j.dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := filepath.Join(j.Store(), ".attempts-"+rand.Text())
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	defer func() { _ = removeFlat(draft) }()
	storedir.Share(draft)
	// This file keeps the directory from being empty. Otherwise a rival's rename could replace it
	// while it is in use.
	if err := os.WriteFile(filepath.Join(draft, ".shared"), nil, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, j.dir); !inUse(err) {
		return err
	}
	return nil
}

// CheckSpelling returns an error if the run's directory is that of a run whose id differs
// only in case, as it is on a volume that folds case. Whatever was done to this run would
// be done to the other.
func (r Run) CheckSpelling() error {
	other := strings.ToLower(r.ID)
	if other == r.ID {
		other = strings.ToUpper(r.ID)
	}
	// Where case is not folded, this one call is all that it costs.
	parent := filepath.Dir(r.dir)
	if _, err := os.Lstat(filepath.Join(parent, other)); err != nil || other == r.ID {
		return nil
	}
	if _, err := os.Lstat(r.dir); err != nil {
		return nil
	}
	names, _ := list(parent) // the caller's next step reports a journal that cannot be read
	i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, r.ID) })
	if i < 0 || slices.Contains(names, r.ID) {
		return nil
	}
	return fmt.Errorf("run id %q differs only in case from the run %q, and this store's volume does not tell them apart; use that spelling, or another id", r.ID, names[i])
}
