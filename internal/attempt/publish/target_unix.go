//go:build unix

package publish

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A kind is a type of file, as a message names it.
type kind string

const (
	regularFile kind = "a file"
	directory   kind = "a directory"
)

func kindOf(mode uint32) kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return regularFile
	case unix.S_IFDIR:
		return directory
	case unix.S_IFLNK:
		return "a symbolic link"
	}
	return "a device, a pipe or a socket"
}

// A file is what describe finds at a path.
type file struct {
	ID
	kind       kind
	owner      uint32
	mountPoint bool
}

// Inspect returns what is at a canonical path, or nil if nothing is. The error says why no
// output could take its place.
func Inspect(path string) (*ID, error) {
	old, err := inspect(path)
	if old == nil {
		return nil, err
	}
	return &old.ID, nil
}

func inspect(path string) (*file, error) {
	dir := filepath.Dir(path)
	place, err := realpath.Resolve(dir)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", dir, err)
	case len(place.Missing) > 0 || !place.IsDir:
		return nil, fmt.Errorf("there is no directory %s", dir)
	case place.Existing != dir:
		return nil, fmt.Errorf("%s now leads to %s", dir, place.Existing)
	}
	// The directory must also be readable, since it has to be opened to be synced.
	if err := mayUse(dir, unix.R_OK|unix.W_OK|unix.X_OK); err != nil {
		return nil, err
	}
	old, err := describe(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case old.mountPoint:
		return nil, fmt.Errorf("%s is a mount point, and so cannot be replaced; publish to a path under it, or mount its parent", path)
	case old.kind == directory:
		err = mayUse(path, unix.W_OK) // a swap rewrites its ".."
	case old.kind != regularFile:
		err = fmt.Errorf("%s is %s, and not a file or a directory", path, old.kind)
	}
	if err != nil {
		return nil, err
	}
	return &old, nil
}

func mayUse(dir string, how uint32) error {
	if err := unix.Faccessat(unix.AT_FDCWD, dir, how, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("cannot change the directory %s: %w", dir, err)
	}
	return nil
}

// SurveyOf looks at path and all under it.
func SurveyOf(path string) (Survey, error) {
	var s Survey
	stamp := fnv.New128a()
	err := walk(path, func(st *unix.Stat_t) bool {
		s.Bytes += bytesOf(st)
		if written := time.Unix(st.Mtim.Unix()); written.After(s.Written) && written.Before(time.Now()) {
			s.Written = written
		}
		if changed := time.Unix(st.Ctim.Unix()); changed.After(s.Changed) {
			s.Changed = changed
		}
		// Unlike the time of modification, the time of change cannot be set back.
		_, _ = fmt.Fprintln(stamp, st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano())
		return true
	})
	s.Stamp = fmt.Sprintf("%x", stamp.Sum(nil))
	return s, err
}

// walk shows root and all under it to more, in the order of their names, until that returns false. It
// follows no link, and passes over what is missing and what this user may not see.
func walk(root string, more func(*unix.Stat_t) bool) error {
	var st unix.Stat_t
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = pin.Retry(func() error { return unix.Lstat(path, &st) })
		}
		if err != nil && !pin.Refused(err) {
			return fmt.Errorf("look at %s: %w", root, err)
		} else if err == nil && !more(&st) {
			return fs.SkipAll
		}
		return nil
	})
}

func bytesOf(st *unix.Stat_t) int64 {
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0
	}
	return st.Size
}
