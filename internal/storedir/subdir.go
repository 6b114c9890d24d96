package storedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// EnsureSubdir creates dir, a direct child of a store, and the store if need be.
func EnsureSubdir(dir string) error {
	if isDir(dir) {
		return nil
	}
	store := filepath.Dir(dir)
	isNew := !isDir(store)
	if err := Ensure(store); err != nil {
		return err
	}
	if isNew {
		giveAway(store)
	}
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		Share(dir)
	} else if errors.Is(err, fs.ErrExist) && isDir(dir) {
		return nil
	}
	return err
}
