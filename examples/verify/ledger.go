package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/fencepost/fencepost/attemptworkspace"
)

// A ledger has a directory for each epoch, with these write-once records.
const (
	fenceRecord     = "fence.json"
	workspaceRecord = "workspace.json"
	proofRecord     = "proof"
)

var errUnsettled = errors.New("not settled; run the reconciler")

type attempt struct {
	ledger, dir string
	epoch       int
}

func attemptAt(ledger string, epoch int) attempt {
	return attempt{ledger, filepath.Join(ledger, strconv.Itoa(epoch)), epoch}
}

// lastAttempt returns epoch 0, settled, for an empty ledger.
func lastAttempt(ledger string) (a attempt, settled bool, err error) {
	// A fence's path is absolute and has no symbolic link.
	if ledger, err = filepath.Abs(ledger); err != nil {
		return a, false, err
	}
	if ledger, err = filepath.EvalSymlinks(ledger); err != nil {
		return a, false, err
	}
	for epoch := 1; ; epoch++ {
		a = attemptAt(ledger, epoch)
		if _, err := os.Lstat(a.dir); errors.Is(err, fs.ErrNotExist) {
			return attemptAt(ledger, epoch-1), true, nil
		}
		if _, err := a.read(proofRecord); errors.Is(err, fs.ErrNotExist) {
			return a, false, nil
		} else if err != nil {
			return a, false, err
		}
	}
}

// nextAttempt takes the epoch after a settled one. Of two controllers, one gets it.
func nextAttempt(ledger string) (attempt, error) {
	last, settled, err := lastAttempt(ledger)
	if err != nil {
		return attempt{}, err
	}
	if !settled {
		return attempt{}, fmt.Errorf("attempt %d: %w", last.epoch, errUnsettled)
	}
	a := attemptAt(last.ledger, last.epoch+1)
	if err := os.Mkdir(a.dir, 0o700); err != nil {
		return attempt{}, err
	}
	return a, syncDir(a.ledger)
}

// settle disposes of the workspace and records the proof. Nobody may be able to
// hold the attempt any more. A workspace that was never recorded is left alone.
func (a attempt) settle(verdict string) error {
	data, err := a.read(workspaceRecord)
	if err == nil {
		workspace, err := attemptworkspace.ParseRef(data)
		if err != nil {
			return err
		}
		disposal, err := attemptworkspace.Dispose(workspace)
		if err != nil {
			return err
		}
		verdict += ", workspace " + string(disposal.State)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// If a controller and a reconciler both get here, the first one's word stands.
	if err := a.record(proofRecord, []byte(verdict)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if data, err = a.read(proofRecord); err == nil {
		fmt.Printf("attempt %d: %s\n", a.epoch, data)
	}
	return err
}

func (a attempt) read(name string) ([]byte, error) { return os.ReadFile(filepath.Join(a.dir, name)) }

// record publishes data whole and durably, or returns fs.ErrExist.
func (a attempt) record(name string, data []byte) error {
	draft, err := os.CreateTemp(a.dir, ".draft")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), filepath.Join(a.dir, name)); err != nil {
		return err
	}
	return syncDir(a.dir)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
