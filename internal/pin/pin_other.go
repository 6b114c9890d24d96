//go:build !unix

package pin

import "errors"

// CheckDir needs POSIX owners and modes.
func CheckDir(string) error { return errors.ErrUnsupported }

// SyncDir needs a directory that can be opened and synced.
func SyncDir(string) error { return errors.ErrUnsupported }
