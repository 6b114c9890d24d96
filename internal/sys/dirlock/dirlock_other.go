//go:build !linux

package dirlock

// Supported is false: here no lock is taken, and none is seen.
const Supported = false

// Hold does nothing here.
func Hold(string, int64) (release func()) { return func() {} }

// IsHeld is always false here.
func IsHeld(string, int64) bool { return false }
