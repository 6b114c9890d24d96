// Package presence lets the processes that share a store tell when one of them has died, and wake
// one that is waiting. Each process keeps a file locked for as long as it lives, and each waiter
// has a named pipe, or on Windows a named event.
package presence

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/filewatch"
)

// A Dir is the path of a directory in a store.
type Dir string

const wakerSuffix = ".bell"

// NewID returns a random id, which is never zero.
func NewID() uint64 { return rand.Uint64() | 1 }

func (d Dir) path(id uint64) string { return filepath.Join(string(d), fmt.Sprintf("%016x", id)) }

// A LockFile is a file that this process keeps locked. The kernel drops the lock
// when the process dies, which proves its death from any PID namespace.
//
// The file holds the number of the device that it was locked on. A lock does not show
// through a FUSE mount such as bindfs, where the same file has another device.
type LockFile struct {
	dir   Dir
	id    uint64
	locks []handle // one for each call of Lock
}

// LockFile returns the lock file with that id, which is not yet created or locked.
func (d Dir) LockFile(id uint64) *LockFile { return &LockFile{dir: d, id: id} }

// Locked reports whether Lock has ever succeeded.
func (l *LockFile) Locked() bool { return len(l.locks) > 0 }

// Visible reports whether the lock is held, and its file is still there for others to probe.
func (l *LockFile) Visible() bool {
	if !l.Locked() {
		return false
	}
	_, err := os.Lstat(l.dir.path(l.id))
	return err == nil
}

// Lock creates the file and locks it. It may be called again if the file has been deleted.
func (l *LockFile) Lock() error {
	if err := storedir.EnsureSubdir(string(l.dir)); err != nil {
		return err
	}
	// Others would take an unlocked file for this process's death, so the file is locked under a
	// temporary name and then renamed. If Sweep gets to the temporary file before it is locked,
	// either the lock or the rename fails, and this tries again.
	for range 100 {
		draft := l.dir.path(NewID())
		h, err := create(draft)
		if err != nil {
			return err
		}
		storedir.Share(draft)
		locked, err := tryLock(h, true)
		if locked {
			err = recordDevice(h)
		}
		if locked && err == nil {
			err = os.Rename(draft, l.dir.path(l.id))
		}
		if locked && err == nil {
			l.locks = append(l.locks, h)
			return nil
		}
		_ = os.Remove(draft)
		closeHandle(h)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "lock", Path: draft, Err: err}
		}
	}
	return fmt.Errorf("cannot keep a locked file in %s", l.dir)
}

// Close drops the lock. If the file is not removed, others conclude that this process has died.
func (l *LockFile) Close(remove bool) {
	if remove && l.Locked() {
		_ = os.Remove(l.dir.path(l.id))
	}
	for _, h := range l.locks {
		closeHandle(h)
	}
	l.locks = nil
}

// A Life says whether the owner of a lock file is alive.
type Life int

// The answers of Probe.
const (
	Unknown Life = iota // the file is missing, or its lock would not show here
	Alive
	Dead
)

// Probe looks at a lock file. If its process is dead and reap is not nil, Probe
// calls reap, and then removes the lock file unless reap failed.
func (d Dir) Probe(id uint64, reap func() error) (Life, error) {
	h, err := open(d.path(id))
	if err != nil {
		return Unknown, nil
	}
	defer closeHandle(h)
	// Take a shared lock, or another process that probes at the same time would take this one for
	// the file's owner.
	switch locked, err := tryLock(h, false); {
	case err != nil:
		return Unknown, nil
	case !locked:
		return Alive, nil
	case onOtherDevice(h):
		return Unknown, nil
	case reap == nil:
		return Dead, nil
	}
	if err := reap(); err != nil {
		return Dead, err
	}
	_ = os.Remove(d.path(id))
	return Dead, nil
}

// Watch calls wake when the owner of one of the lock files may have died, which a probe still has
// to prove. Only the owner has such a file open for writing. It returns nil if no watch can be had.
func (d Dir) Watch(ids []uint64, wake func()) *filewatch.Watch {
	var paths []string
	for _, id := range ids {
		if _, err := os.Lstat(d.path(id)); err == nil { // A missing lock file can prove nothing.
			paths = append(paths, d.path(id))
		}
	}
	return filewatch.Writers(paths, wake)
}

// Sweep removes a few of the files that killed processes left behind. Each process adds only one or
// two, so removing a few at each start is enough.
func (d Dir) Sweep(reap func(id uint64) error) {
	const few = 8
	entries, _ := os.ReadDir(string(d))
	rand.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	for _, entry := range entries[:min(few, len(entries))] {
		name, isWaker := strings.CutSuffix(entry.Name(), wakerSuffix)
		id, err := strconv.ParseUint(name, 16, 64)
		if err != nil {
			continue
		}
		if isWaker {
			// A waker's pipe is created before it is opened, so a young one may have no reader yet.
			if olderThan(entry, time.Second) && d.Abandoned(id) {
				d.RemoveWaker(id)
			}
			continue
		}
		// A device's number can change with a restart, and then every probe says Unknown, so
		// such a file is removed by its age. If its owner does live, its leases go by their TTL
		// until it claims again and makes a new file.
		if life, _ := d.Probe(id, func() error { return reap(id) }); life == Unknown && olderThan(entry, 7*24*time.Hour) {
			_ = os.Remove(d.path(id))
		}
	}
}

func olderThan(entry fs.DirEntry, age time.Duration) bool {
	info, err := entry.Info()
	return err == nil && time.Since(info.ModTime()) > age
}

// RemoveWaker removes the waker and the mark of a waiter that is gone, if it had them.
func (d Dir) RemoveWaker(id uint64) {
	d.ClearIdle(id)
	_ = os.Remove(d.path(id) + wakerSuffix)
}

const idleSuffix = ".asleep"

// MarkIdle leaves an empty file which says that a waiter is letting its place in the queue lapse on
// purpose, and is not frozen. The waiter calls it before each long sleep.
func (d Dir) MarkIdle(id uint64) error {
	// The mark is usually there from the last sleep, and to touch it is the cheapest check.
	path := d.path(id) + idleSuffix
	if os.Chtimes(path, time.Now(), time.Now()) == nil {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// IsIdle reports whether a waiter has that mark.
func (d Dir) IsIdle(id uint64) bool {
	_, err := os.Lstat(d.path(id) + idleSuffix)
	return err == nil
}

// ClearIdle removes the mark, if it is there.
func (d Dir) ClearIdle(id uint64) { _ = os.Remove(d.path(id) + idleSuffix) }
