//go:build unix

package attemptfence

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

func create(path string, owner Owner) (Identity, error) {
	err := checkPath(path)
	if err == nil {
		err = attemptid.CheckOwner(owner.RunID, owner.Epoch, owner.Worker)
	}
	if err != nil {
		return Identity{}, &Error{Op: opCreate, Path: path, Code: ErrInvalidInput, Err: err}
	}
	var nonce [attemptid.NonceLen / 2]byte
	_, _ = rand.Read(nonce[:]) // It cannot fail.
	id := Identity{attemptid.Record{
		Path: path, RunID: owner.RunID, Epoch: owner.Epoch, Worker: owner.Worker, Nonce: hex.EncodeToString(nonce[:]),
	}}
	inode, err := publish(id)
	if err != nil {
		return Identity{}, explain(opCreate, path, err)
	}
	id.record.Dev, id.record.Ino = inode.Dev, inode.Ino
	return id, nil
}

// publish gives a complete, durable file its name with link, which unlike rename
// never replaces anything.
func publish(id Identity) (pin.ID, error) {
	path, dir := id.Path(), filepath.Dir(id.Path())
	if err := pin.CheckDir(dir); err != nil {
		return pin.ID{}, err
	}
	// SQLite would play an earlier fence's journal back into the new one.
	for _, name := range []string{path, path + journalSuffix, path + walSuffix} {
		if _, err := pin.Lstat(name); err == nil {
			return pin.ID{}, taken(name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return pin.ID{}, err
		}
	}
	temp := filepath.Join(dir, ".fence-"+id.Nonce()+".tmp")
	inode, err := writeDraft(temp, id)
	if err == nil {
		reach(drafted)
		if err = os.Link(temp, path); errors.Is(err, fs.ErrExist) {
			err = taken(path)
		}
	}
	if err != nil {
		_ = os.Remove(temp)
		return pin.ID{}, err
	}
	reach(linked)
	if err := dropDraftName(temp, path, inode); err != nil {
		// Whatever the cause, the caller must not conclude that nothing was made.
		return pin.ID{}, &Error{Code: ErrStorage, Err: err}
	}
	return inode, nil
}

func taken(name string) error {
	return &Error{Code: ErrExists, Err: fmt.Errorf("%q is already there", filepath.Base(name))}
}

// writeDraft closes its descriptor before the file has a name that anybody holds it by.
func writeDraft(name string, id Identity) (pin.ID, error) {
	m, err := newImage(id)
	if err != nil {
		return pin.ID{}, err
	}
	var inode pin.ID
	err = draft.Create(name, m, draft.Options{Sync: true, Prepare: func(f *os.File) error {
		info, err := pin.Fstat(int(f.Fd()))
		if err != nil {
			return err
		}
		inode = info.ID
		return f.Chmod(0o600) // The umask must not make a fence that its owner cannot close.
	}})
	return inode, err
}

// dropDraftName leaves the new fence with one durable name.
func dropDraftName(temp, path string, inode pin.ID) error {
	if err := os.Remove(temp); err != nil {
		return err
	}
	if err := awaitOneName(path); err != nil {
		return err
	}
	if err := dirsync.Sync(filepath.Dir(path)); err != nil {
		return err
	}
	info, err := pin.Lstat(path)
	if err != nil {
		return err
	}
	return info.CheckFile(inode)
}

// awaitOneName gives a second name about a second to go. FUSE hears of a close some time
// after that has returned. Until then bindfs takes the draft for an open file, and only
// hides its name.
func awaitOneName(path string) error {
	for range 200 {
		pin.Refresh(path) // bindfs also caches the count of names
		if info, err := pin.Lstat(path); err != nil || !info.HasSecondName() {
			return err
		}
		reach(nameLingers)
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}
