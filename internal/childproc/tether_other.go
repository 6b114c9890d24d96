//go:build !linux

package childproc

// Tether does nothing. On Windows a tree ends with its keeper anyway, and macOS has no way.
func (*Tree) Tether() (fd int, err error) { return 0, nil }

// ShareTether does nothing.
func (*Keeper) ShareTether(_, _ int) (letGo func()) { return func() {} }
