//go:build !linux

package presence

// Watch reports that it does not work: only Linux can wake a waiter when a holder dies.
func (*Waker) Watch(Dir, []uint64) (works, added bool) { return false, false }

// Unwatch undoes Watch.
func (*Waker) Unwatch() {}
