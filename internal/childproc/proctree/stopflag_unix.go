//go:build unix

package proctree

import "time"

// awaitStopFlag is for a keeper whose stop flag has been set. A stop sets the flag again at every
// listing, so the keeper can tell a stop that goes on from one that was interrupted. It reports
// whether setAgain becomes true within a second, and before done is closed.
func awaitStopFlag(done <-chan struct{}, setAgain func() bool) bool {
	// Counting the pauses, unlike a deadline, allows for a machine that stalls.
	const pause = 10 * time.Millisecond
	for range time.Second / pause {
		select {
		case <-done:
			return false
		case <-time.After(pause):
		}
		if setAgain() {
			return true
		}
	}
	return false
}
