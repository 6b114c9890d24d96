package journal

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// A job can fill the volume of its own store. Its attempt must settle all the same, since only
// then may a purge delete what it wrote. So an attempt begins by making spare files, and a
// step that finds the volume full deletes one of them and tries again.
//
// There are enough for the exit, SQLite's journal, a publication and both proofs, where each
// record needs an inode, and on tmpfs a second one for a moment. They are never synced.
const spareFiles, spareSize = 6, 16 << 10

// roomBytes and roomFiles are about what an attempt needs of its volume, spare files included.
const roomBytes, roomFiles = spareFiles*spareSize + 64<<10, spareFiles + 12

func (a Attempt) spare(n int) string { return filepath.Join(a.Dir, ".spare-"+strconv.Itoa(n)) }

// SetRoomAside makes the spare files.
func (a Attempt) SetRoomAside() error {
	filler := make([]byte, spareSize)
	for n := range spareFiles {
		if err := writeFiller(a.spare(n), filler); err != nil {
			return err
		}
	}
	return nil
}

// writeFiller fills a buffer at random and writes it. A volume that compresses would store zeros in no room at all.
func writeFiller(path string, filler []byte) error {
	for i := 0; i < len(filler); i += 8 {
		binary.NativeEndian.PutUint64(filler[i:], mathrand.Uint64())
	}
	return os.WriteFile(path, filler, 0o600)
}

// GiveRoomBack deletes what an attempt needs only until it is settled. gc deletes what a crash has left.
func (a Attempt) GiveRoomBack() {
	a.removeFromIndex()
	for n := range spareFiles {
		_ = syscall.Unlink(a.spare(n))
	}
}

// MakeRoom deletes one spare file, and reports whether there was one. The attempt's processes
// must have ended, or they would take that room too.
func (a Attempt) MakeRoom() bool {
	for n := range spareFiles {
		if syscall.Unlink(a.spare(n)) == nil {
			return true
		}
	}
	return false
}

// LacksRoom tries whether dir's volume, or the user's quota on it, is too full for an attempt.
func LacksRoom(dir string) bool {
	probe := filepath.Join(dir, ".probe-"+rand.Text())
	defer func() { _ = os.Remove(probe) }()
	return IsFull(writeFiller(probe, make([]byte, roomBytes)))
}

// IsFull reports whether err is for want of room.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
