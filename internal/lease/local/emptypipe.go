package local

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"github.com/fencepost/fencepost/internal/lease/resource"
)

var errEmptyPipe = errors.New("the input ended with nothing in it, as when a command that feeds a pipe fails, so the file is unchanged; " +
	"to empty it, write from " + os.DevNull)

// checkEmptyInput is for content that had no bytes. It keeps that from emptying the file at
// path, unless that must have been meant.
func checkEmptyInput(content io.Reader, path string) error {
	if old, err := os.Lstat(path); !hidesFailure(content) || errors.Is(err, fs.ErrNotExist) || err == nil && old.Size() == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", resource.ErrInvalid, errEmptyPipe)
}

// hidesFailure is true of a pipe, a socket and a terminal. Each ends in the same way
// whether the other side has finished or has died.
func hidesFailure(content io.Reader) bool {
	f, isFile := content.(fs.File)
	if !isFile {
		_, isSocket := content.(syscall.Conn)
		return isSocket
	}
	info, err := f.Stat()
	if err != nil {
		return true
	}
	null, _ := os.Stat(os.DevNull)
	// Windows does not tell one device from another.
	isNull := info.Mode()&fs.ModeCharDevice != 0 && (runtime.GOOS == "windows" || os.SameFile(info, null))
	return !info.Mode().IsRegular() && !isNull
}
