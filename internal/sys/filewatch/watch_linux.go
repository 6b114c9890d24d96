package filewatch

import (
	"os"

	"golang.org/x/sys/unix"
)

// Readers watches for the close of a file that was open only for reading. It returns nil if no watch can be had.
func Readers(path string) *Watch { return signalling(path, unix.IN_CLOSE_NOWRITE) }

// Writes watches a directory for new files, for writes to its files, and for a writer that closes one.
// It returns nil if no watch can be had.
func Writes(dir string) *Watch {
	return signalling(dir, unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_MOVE_SELF)
}

// Writers watches for the close of any of the files that was open for writing. It calls wake, perhaps even
// just after Stop, and does not signal on Woken. It returns nil if no watch can be had.
func Writers(paths []string, wake func()) *Watch { return watch(paths, unix.IN_CLOSE_WRITE, wake) }

func signalling(path string, mask uint32) *Watch {
	woken := make(chan struct{}, 1)
	w := watch([]string{path}, mask, func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	if w != nil {
		w.Woken = woken
	}
	return w
}

func watch(paths []string, mask uint32, wake func()) *Watch {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	events := os.NewFile(uintptr(fd), "inotify")
	// Closing an inotify instance takes milliseconds, which the caller need not wait for.
	w := &Watch{stop: func() { go func() { _ = events.Close() }() }}
	for _, path := range paths {
		if _, err := unix.InotifyAddWatch(fd, path, mask|unix.IN_DONT_FOLLOW); err != nil {
			w.Stop()
			return nil
		}
	}
	go func() {
		var buf [32*unix.SizeofInotifyEvent + unix.NAME_MAX]byte
		for {
			if _, err := events.Read(buf[:]); err != nil {
				return
			}
			wake()
		}
	}()
	return w
}
