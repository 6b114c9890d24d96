// Package dirsync makes the creation and removal of a directory's entries durable.
package dirsync

import (
	"errors"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
)

// Sync makes a directory's entries durable, on volumes that have a way to.
func Sync(path string) error {
	h, err := winfile.Open(path, windows.FILE_APPEND_DATA, winfile.ShareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(h) }()
	err = windows.FlushFileBuffers(h)
	if errors.Is(err, windows.ERROR_INVALID_FUNCTION) || errors.Is(err, windows.ERROR_NOT_SUPPORTED) {
		return nil
	}
	return err
}
