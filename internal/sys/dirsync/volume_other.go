//go:build !linux

package dirsync

import (
	"errors"
	"os"
)

// StartWriting does nothing here.
func StartWriting(*os.File) {}

func canSyncVolume([]string) bool { return false } //nolint:unused,nolintlint // Windows syncs no tree.

func syncVolume(string, []string) error { return errors.ErrUnsupported } //nolint:unused,nolintlint // The same.
