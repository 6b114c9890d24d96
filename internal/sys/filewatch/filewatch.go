// Package filewatch wakes a process that polls a file, so that its polls can be rare without being late.
// Only Linux has watches, and only a few for each user, so a caller must also work without.
package filewatch

// A Watch signals on Woken after one or more of its events.
type Watch struct {
	Woken <-chan struct{}
	stop  func()
}

// Stop does nothing to a nil Watch.
func (w *Watch) Stop() {
	if w != nil {
		w.stop()
	}
}
