//go:build !linux

package keep

func lockRun(string) {}

// RunLockHolder returns 0: only on Linux does a keeper have a lock that outlasts its store.
func RunLockHolder(string) int { return 0 }
