package storedir

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// absolute is filepath.Abs, except that ".." climbs from where a link leads, as it does
// for the kernel. Otherwise two processes in one directory, one of which came
// there through a link, would take "../store" for two stores.
func absolute(path string) (string, error) {
	last := strings.LastIndex("/"+path+"/", "/../")
	if runtime.GOOS == "windows" || last < 0 {
		return filepath.Abs(path)
	}
	dir, err := realpath.Of(path[:last+2])
	return filepath.Join(dir, path[last+2:]), err
}

func physical(dir string) (string, error) {
	abs, err := realpath.Of(dir)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(abs)
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a directory", abs)
	}
	return abs, err
}

// upward yields dir and then each of its ancestors.
func upward(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(dir) && filepath.Dir(dir) != dir {
			dir = filepath.Dir(dir)
		}
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// IsMissing reports whether nothing is at path. It is false for a path that cannot be looked at.
func IsMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func sameDir(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// IsCopy reports whether a record found in the directory here was copied from
// origin, where it says that it was written. What it names then belongs to the
// original. A directory that was moved, or is mounted twice, is no copy.
func IsCopy(here, origin string) bool {
	if here == origin {
		return false
	}
	ours, ourErr := os.Stat(here)
	theirs, theirErr := os.Stat(origin)
	return ourErr == nil && theirErr == nil && !os.SameFile(ours, theirs) && !IsSecondMount(here, origin)
}

// IsSecondMount reports whether two directories that look different are one, of which
// at least one path goes through a file system such as bindfs. Locks taken through one
// are not seen through the other. It tells by creating a file in here for a moment.
func IsSecondMount(here, there string) bool {
	ours, ourErr := os.Stat(here)
	theirs, theirErr := os.Stat(there)
	if ourErr != nil || theirErr != nil || os.SameFile(ours, theirs) {
		return false
	}
	probe, err := os.CreateTemp(here, ".probe")
	if err != nil {
		return false
	}
	_ = probe.Close()
	defer func() { _ = os.Remove(probe.Name()) }()
	_, err = os.Lstat(filepath.Join(there, filepath.Base(probe.Name())))
	return err == nil
}
