//go:build unix

// Package dirsync makes the creation and removal of a directory's entries durable.
package dirsync

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Sync makes the entries of the directory at path durable.
func Sync(path string) error { return SyncAt(unix.AT_FDCWD, path, path) }

// SyncAt is Sync for a name relative to the open directory at. Errors call it label.
func SyncAt(at int, name, label string) error {
	for {
		fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			// On macOS, File.Sync is F_FULLFSYNC: a plain fsync stops at the drive's cache.
			dir := os.NewFile(uintptr(fd), label)
			return errors.Join(dir.Sync(), dir.Close())
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "open", Path: label, Err: err}
		}
	}
}
