package storedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Ensure creates the store, mode 0700, unless it exists, and hides it from git.
// Whatever root creates goes to the owner of the directory that it is made in.
func Ensure(dir string) error {
	if err := makeDirs(dir); err != nil {
		return fmt.Errorf("create the store: %w", err)
	}
	ignore := filepath.Join(dir, ".gitignore")
	if _, err := os.Lstat(ignore); err == nil || holdsOtherFiles(dir) {
		return nil
	}
	f, err := os.OpenFile(ignore, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("create the store: %w", err)
	}
	giveAway(ignore)
	_, err = f.WriteString("*\n")
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(ignore) // so that the next call tries again
		return fmt.Errorf("create the store: %w", err)
	}
	return nil
}

// holdsOtherFiles keeps a mistaken `--store .` from hiding a whole project from git.
func holdsOtherFiles(dir string) bool {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		switch entry.Name() {
		case "log", "live", "attempts", "workspaces", "trees", "inits", "agents", "writes", servedDir:
		default:
			return true
		}
	}
	return false
}

// makeDirs is os.MkdirAll that gives away each directory it makes.
func makeDirs(dir string) error {
	if isDir(dir) {
		return nil
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := makeDirs(parent); err != nil {
			return err
		}
	}
	return makeDir(dir, giveAway)
}

// makeDir creates a private directory and passes it to prepare, unless it exists.
// Where that decides whether another user can get in, it is done under a passing name,
// so that nobody finds the directory closed, even if this process is killed.
func makeDir(dir string, prepare func(path string)) error {
	if parent := filepath.Dir(dir); servesOthers(parent) {
		if draft, err := os.MkdirTemp(parent, ".fencepost-new"); err == nil {
			prepare(draft)
			if renameNew(draft, dir) == nil {
				return nil
			}
			_ = os.Remove(draft)
		}
	}
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		prepare(dir)
	} else if isDir(dir) {
		return nil
	}
	return err
}

// EnsureSubdir creates dir, a direct child of a store, and the store if need be.
func EnsureSubdir(dir string) error {
	if isDir(dir) {
		return nil
	}
	if err := Ensure(filepath.Dir(dir)); err != nil {
		return err
	}
	return makeDir(dir, Share)
}
