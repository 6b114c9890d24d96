package attemptfence

import (
	"os"

	"golang.org/x/sys/unix"
)

// watchReaders returns nil if the kernel has no watch to spare.
func watchReaders(path string) *watch {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, path, unix.IN_CLOSE_NOWRITE|unix.IN_DONT_FOLLOW); err != nil {
		_ = events.Close()
		return nil
	}
	closed := make(chan struct{}, 1)
	go func() {
		var buf [32 * unix.SizeofInotifyEvent]byte
		for {
			if _, err := events.Read(buf[:]); err != nil {
				return
			}
			select {
			case closed <- struct{}{}:
			default:
			}
		}
	}()
	// Closing an inotify instance takes milliseconds, which the caller need not wait for.
	return &watch{closed: closed, stop: func() { go func() { _ = events.Close() }() }}
}
