package storedir

import (
	"errors"
	"fmt"
	"io/fs"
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
func upward(dir string) func(yield func(string) bool) {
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

// isMissing is false for a path that cannot be looked at.
func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func sameDir(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
