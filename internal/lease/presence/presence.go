// Package presence lets the processes that share a store tell when one of them
// has died, and wake one that is waiting. It keeps its files in one directory.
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
)

// A Dir is the path of a directory in a store.
type Dir string

const bellSuffix = ".bell"

// NewID returns a random id, which is never zero.
func NewID() uint64 { return rand.Uint64() | 1 }

func (d Dir) path(id uint64) string { return filepath.Join(string(d), fmt.Sprintf("%016x", id)) }

// A Beacon is a file that this process keeps locked. The kernel drops the lock
// when the process dies, which proves its death from any PID namespace.
//
// The file holds the number of the device that it was locked on. A lock does not show
// through a FUSE mount such as bindfs, where the same file has another device.
type Beacon struct {
	dir   Dir
	id    uint64
	locks []handle // one for each time it was lit
}

// Beacon returns the beacon with that id, which is not yet lit.
func (d Dir) Beacon(id uint64) *Beacon { return &Beacon{dir: d, id: id} }

// Lit reports whether Light has ever succeeded.
func (b *Beacon) Lit() bool { return len(b.locks) > 0 }

// Visible reports whether the beacon is lit, and its file is still there.
func (b *Beacon) Visible() bool {
	if !b.Lit() {
		return false
	}
	_, err := os.Lstat(b.dir.path(b.id))
	return err == nil
}

// Light creates the beacon's file. If that is deleted, it may be called again.
func (b *Beacon) Light() error {
	if err := storedir.EnsureSubdir(string(b.dir)); err != nil {
		return err
	}
	// An unlocked file would pass for a death, so it is locked under another name first.
	// A sweep may take that one for dead. Then either the lock or the rename fails.
	for range 100 {
		draft := b.dir.path(NewID())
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
			err = os.Rename(draft, b.dir.path(b.id))
		}
		if locked && err == nil {
			b.locks = append(b.locks, h)
			return nil
		}
		_ = os.Remove(draft)
		closeHandle(h)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "lock", Path: draft, Err: err}
		}
	}
	return fmt.Errorf("cannot keep a locked file in %s", b.dir)
}

// Close drops the lock. Unless the file is removed, others then see a death.
func (b *Beacon) Close(remove bool) {
	if remove && b.Lit() {
		_ = os.Remove(b.dir.path(b.id))
	}
	for _, h := range b.locks {
		closeHandle(h)
	}
	b.locks = nil
}

// A Life is what a probe learns.
type Life int

// The answers of Probe.
const (
	Unknown Life = iota // the file is missing, or its lock would not show here
	Alive
	Dead
)

// Probe looks at a beacon. If its process is dead and bury is not nil, Probe
// calls bury, and then removes the beacon unless bury failed.
func (d Dir) Probe(id uint64, bury func() error) (Life, error) {
	h, err := open(d.path(id))
	if err != nil {
		return Unknown, nil
	}
	defer closeHandle(h)
	// Shared, so that one prober does not look like the holder to another.
	switch locked, err := tryLock(h, false); {
	case err != nil:
		return Unknown, nil
	case !locked:
		return Alive, nil
	case onOtherDevice(h):
		return Unknown, nil
	case bury == nil:
		return Dead, nil
	}
	if err := bury(); err != nil {
		return Dead, err
	}
	_ = os.Remove(d.path(id))
	return Dead, nil
}

// Sweep clears away a few of the files that killed processes left behind. Each
// process adds one or two, so a few at a time keeps up.
func (d Dir) Sweep(bury func(id uint64) error) {
	const few = 8
	entries, _ := os.ReadDir(string(d))
	rand.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	for _, entry := range entries[:min(few, len(entries))] {
		name, isBell := strings.CutSuffix(entry.Name(), bellSuffix)
		name, isMark := strings.CutSuffix(name, asleepSuffix)
		id, err := strconv.ParseUint(name, 16, 64)
		if err != nil {
			continue
		}
		switch {
		case isMark:
			// Version 165fe8a removed a dead waiter's bell, and left its mark.
			if olderThan(entry, time.Minute) {
				d.MarkAwake(id)
			}
		case isBell:
			// A new bell has no listener for a moment.
			if olderThan(entry, time.Second) && d.Abandoned(id) {
				d.RemoveBell(id)
			}
		default:
			// A device's number can change with a restart, and then no probe would ever
			// tell. If the holder does live, its TTL applies until it claims again.
			if life, _ := d.Probe(id, func() error { return bury(id) }); life == Unknown && olderThan(entry, 7*24*time.Hour) {
				_ = os.Remove(d.path(id))
			}
		}
	}
}

func olderThan(entry fs.DirEntry, age time.Duration) bool {
	info, err := entry.Info()
	return err == nil && time.Since(info.ModTime()) > age
}

// RemoveBell removes the bell and the mark of a waiter that is gone, if it had them.
func (d Dir) RemoveBell(id uint64) {
	d.MarkAwake(id)
	_ = os.Remove(d.path(id) + bellSuffix)
}
