package winfile

import (
	"io/fs"
	"unsafe"

	"golang.org/x/sys/windows"
)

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
