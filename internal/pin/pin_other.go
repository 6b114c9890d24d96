//go:build !unix

package pin

import "errors"

// CheckDir needs POSIX owners and modes.
func CheckDir(string) error { return errors.ErrUnsupported }

// SameMount needs POSIX mounts.
func SameMount(_, _ string) (bool, error) { return false, errors.ErrUnsupported }

// MakePrivate does nothing.
func MakePrivate(string) {}
