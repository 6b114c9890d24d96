//go:build !unix

package pin

import "errors"

// CheckDir needs POSIX owners and modes.
func CheckDir(string) error { return errors.ErrUnsupported }

// SameMount needs POSIX mounts.
func SameMount(_, _ string) (bool, error) { return false, errors.ErrUnsupported }

// MakePrivate does nothing.
func MakePrivate(string) {}

// Delete is not supported.
func Delete(string, *ID) error { return errors.ErrUnsupported }

// RemoveTree is not supported.
func RemoveTree(int, string, *ID) error { return errors.ErrUnsupported }

// SetOwner is not supported.
func SetOwner(string, ID, int) error { return errors.ErrUnsupported }

// Info is what Lstat would return.
type Info struct{ ID }

// Lstat is not supported.
func Lstat(string) (Info, error) { return Info{}, errors.ErrUnsupported }
