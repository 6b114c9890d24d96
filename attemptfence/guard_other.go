//go:build unix && !linux

package attemptfence

// Without open-file-description locks, SQLite's lock is the only one. It is safe
// from this package, which closes no descriptor of an inode that is in use (see
// the registry), but not from other code in the process.
const haveGuard = false

func lockGuard(int, role) error { return nil }
func unlockGuard(int) error     { return nil }

// rivalVisible has to take SQLite's word.
func rivalVisible(int, role) (bool, error) { return true, nil }
