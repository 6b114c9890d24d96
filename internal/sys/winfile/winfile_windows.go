package winfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// ShareAll lets others read, write, rename and delete an open file, as on Unix.
const ShareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

// Open is CreateFile for a clean path of any length. The handle is not inherited.
func Open(path string, access, share, disposition, flags uint32) (windows.Handle, error) {
	long := anyLength(path)
	name, err := windows.UTF16PtrFromString(long)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	h, err := windows.CreateFile(name, access, share, nil, disposition, flags, 0)
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) && deletePending(long) {
		err = windows.ERROR_DELETE_PENDING
	}
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return h, nil
}

// Create creates a file to write. If it is given a security, that can later be changed
// through it. Otherwise it has its directory's access list.
func Create(path string, security *windows.SECURITY_DESCRIPTOR) (*os.File, error) {
	attributes := windows.SecurityAttributes{SecurityDescriptor: security}
	attributes.Length = uint32(unsafe.Sizeof(attributes))
	access := uint32(windows.GENERIC_WRITE)
	if security != nil {
		access |= windows.WRITE_DAC
	}
	var h windows.Handle
	name, err := windows.UTF16PtrFromString(anyLength(path))
	if err == nil {
		h, err = windows.CreateFile(name, access, windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE, &attributes, windows.CREATE_NEW, windows.FILE_ATTRIBUTE_NORMAL, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: err}
	}
	return os.NewFile(uintptr(h), path), nil
}

// anyLength gives a long path the prefix that lifts the limit on its length.
func anyLength(path string) string {
	if len(path) >= windows.MAX_PATH-12 && filepath.IsAbs(path) && !strings.HasPrefix(path, `\\`) {
		return `\\?\` + path
	}
	return path
}

// deletePending asks the native call, since CreateFile reports a file that is
// deleted but still open as access denied.
func deletePending(path string) bool {
	name, err := windows.NewNTUnicodeString(`\??\` + strings.TrimPrefix(path, `\\?\`))
	if err != nil {
		return false
	}
	attrs := windows.OBJECT_ATTRIBUTES{ObjectName: name, Attributes: windows.OBJ_CASE_INSENSITIVE}
	attrs.Length = uint32(unsafe.Sizeof(attrs))
	var h windows.Handle
	err = windows.NtCreateFile(&h, windows.FILE_READ_ATTRIBUTES, &attrs, new(windows.IO_STATUS_BLOCK), nil, 0, ShareAll, windows.FILE_OPEN, 0, 0, 0)
	if err == nil {
		_ = windows.CloseHandle(h)
	}
	return errors.Is(err, windows.STATUS_DELETE_PENDING) || errors.Is(err, windows.STATUS_OBJECT_NAME_NOT_FOUND)
}

// Index returns a file's number on its volume.
func Index(info *windows.ByHandleFileInformation) uint64 {
	return uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow)
}

// lockedByte lies far past any content, because Windows locks also block reads and writes.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1 << 30} }

// TryLock takes the file's lock, or reports false if another handle has it.
func TryLock(h windows.Handle, exclusive bool) (bool, error) {
	flags := uint32(windows.LOCKFILE_FAIL_IMMEDIATELY)
	if exclusive {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err := windows.LockFileEx(h, flags, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// Unlock undoes TryLock. Closing the handle does too, but not always at once.
func Unlock(h windows.Handle) { _ = windows.UnlockFileEx(h, 0, 1, 0, lockedByte()) }

// renameInfo is FILE_RENAME_INFO, with room for the longest path.
type renameInfo struct {
	flags         uint32
	rootDirectory windows.Handle
	nameBytes     uint32
	name          [windows.MAX_LONG_PATH]uint16
}

// OpenToRename opens a file for Rename. Nobody else can move or delete it meanwhile.
func OpenToRename(path string) (windows.Handle, error) {
	return Open(path, windows.DELETE, windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE, windows.OPEN_EXISTING, windows.FILE_FLAG_OPEN_REPARSE_POINT)
}

// Rename gives an open file a clean absolute path. It also replaces a target that is open,
// if all who have it open allow deletion. They go on reading the old file.
func Rename(h windows.Handle, to string) error {
	err := rename(h, to, windows.FileRenameInfoEx, windows.FILE_RENAME_REPLACE_IF_EXISTS|windows.FILE_RENAME_POSIX_SEMANTICS)
	if err != nil {
		// FAT and older systems refuse the request, each with an error of its own.
		err = rename(h, to, windows.FileRenameInfo, windows.FILE_RENAME_REPLACE_IF_EXISTS)
	}
	if err != nil {
		return &fs.PathError{Op: "rename onto", Path: to, Err: err}
	}
	return nil
}

func rename(h windows.Handle, to string, class, flags uint32) error {
	name, err := windows.UTF16FromString(anyLength(to))
	if err != nil {
		return err
	}
	info := &renameInfo{flags: flags}
	if copy(info.name[:], name) < len(name) {
		return windows.ERROR_FILENAME_EXCED_RANGE
	}
	info.nameBytes = uint32(2 * (len(name) - 1)) // without the final zero
	return windows.SetFileInformationByHandle(h, class, (*byte)(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)))
}
