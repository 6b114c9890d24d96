package filewatch

import (
	"os"

	"golang.org/x/sys/unix"
)

// Readers watches for the close of a file that was open only for reading. It returns nil if no watch can be had.
func Readers(path string) *Watch { return watch(path, unix.IN_CLOSE_NOWRITE) }

// Writes watches a directory for new files and for writes to its files. It returns nil if no watch can be had.
func Writes(dir string) *Watch {
	return watch(dir, unix.IN_MODIFY|unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_MOVE_SELF)
}

func watch(path string, mask uint32) *Watch {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, path, mask|unix.IN_DONT_FOLLOW); err != nil {
		_ = events.Close()
		return nil
	}
	woken := make(chan struct{}, 1)
	go func() {
		var buf [32*unix.SizeofInotifyEvent + unix.NAME_MAX]byte
		for {
			if _, err := events.Read(buf[:]); err != nil {
				return
			}
			select {
			case woken <- struct{}{}:
			default:
			}
		}
	}()
	// Closing an inotify instance takes milliseconds, which the caller need not wait for.
	return &Watch{Woken: woken, stop: func() { go func() { _ = events.Close() }() }}
}
