//go:build unix && !linux

package attemptfence

import "golang.org/x/sys/unix"

// Without open-file-description locks, SQLite's lock is the only one. It is safe
// from this package, which closes no descriptor of an inode that is in use (see
// the registry), but not from other code in the process.
const haveGuard = false

const getLock = unix.F_GETLK

func lockGuard(int, role) error { return nil }
func unlockGuard(int) error     { return nil }
