package leaselog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
)

// lockPatience bounds the wait for a process that froze in the middle of an append.
const lockPatience = 5 * time.Second

type osFile struct {
	*os.File
	handle   windows.Handle
	readOnly error // why the file could not be opened for writing
}

func openDir(path string) (*os.File, error) { return os.Open(path) }

func openSegment(path string) (File, error) {
	var f osFile
	var err error
	f.handle, err = winfile.Open(path, windows.GENERIC_READ|windows.GENERIC_WRITE, winfile.ShareAll, windows.OPEN_EXISTING, 0)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, windows.ERROR_WRITE_PROTECT) {
		f.readOnly = err
		f.handle, err = winfile.Open(path, windows.GENERIC_READ, winfile.ShareAll, windows.OPEN_EXISTING, 0)
	}
	if isDeleted(err) {
		err = &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	if err != nil {
		return nil, err
	}
	f.File = os.NewFile(uintptr(f.handle), path)
	return &f, nil
}

// isDeleted includes a file that is deleted but still open somewhere, which
// some volumes keep in the directory and refuse to open.
func isDeleted(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, windows.ERROR_DELETE_PENDING)
}

// Append holds a lock, because not every implementation of Windows makes appends atomic.
func (f *osFile) Append(frame []byte) error {
	if f.readOnly != nil {
		return f.readOnly
	}
	for start := time.Now(); ; time.Sleep(200 * time.Microsecond) {
		locked, err := winfile.TryLock(f.handle, true)
		if err != nil {
			return &fs.PathError{Op: "lock", Path: f.Name(), Err: err}
		}
		if locked {
			break
		}
		if time.Since(start) > lockPatience {
			return fmt.Errorf("another process has been appending to %s for %v; resume or end it", f.Name(), lockPatience)
		}
	}
	defer winfile.Unlock(f.handle)
	info, err := f.File.Stat()
	if err == nil {
		_, err = f.WriteAt(frame, info.Size())
	}
	return err
}

func (f *osFile) Stat() (int64, bool, error) {
	var mine, named windows.ByHandleFileInformation
	h, err := winfile.Open(f.Name(), 0, winfile.ShareAll, windows.OPEN_EXISTING, 0)
	found := err == nil
	if found {
		err = windows.GetFileInformationByHandle(h, &named)
		_ = windows.CloseHandle(h)
	} else if isDeleted(err) {
		err = nil
	}
	// The size comes second, so that a file deleted by a rotation shows its seal.
	if err == nil {
		err = windows.GetFileInformationByHandle(f.handle, &mine)
	}
	if err != nil {
		return 0, false, &fs.PathError{Op: "stat", Path: f.Name(), Err: err}
	}
	same := found && named.VolumeSerialNumber == mine.VolumeSerialNumber && winfile.Index(&named) == winfile.Index(&mine)
	return int64(mine.FileSizeHigh)<<32 | int64(mine.FileSizeLow), same, nil
}

// hasAnchor is false because a symbolic link takes a privilege.
const hasAnchor = false

// originOf returns a file's index, or 0. NTFS changes that when it uses a file's record again.
func originOf(path string) (inode, born uint64) {
	h, err := winfile.Open(path, 0, winfile.ShareAll, windows.OPEN_EXISTING, 0)
	if err != nil {
		return 0, 0
	}
	defer func() { _ = windows.CloseHandle(h) }()
	// On FAT, which has no access lists, an index is a place in the directory and can change.
	var flags uint32
	var info windows.ByHandleFileInformation
	if windows.GetVolumeInformationByHandle(h, nil, 0, nil, nil, &flags, nil, 0) != nil || flags&windows.FILE_PERSISTENT_ACLS == 0 ||
		windows.GetFileInformationByHandle(h, &info) != nil {
		return 0, 0
	}
	return winfile.Index(&info), 0
}
