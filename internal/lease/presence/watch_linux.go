package presence

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Watch makes Wait return when one of the clients closes its lock file, as it does when it dies.
// works says whether that could be set up. added says that a client was not watched before, and so
// may have died unnoticed just before this call.
func (b *Waker) Watch(d Dir, clients []uint64) (works, added bool) {
	w := &b.watcher
	if !w.open {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return false, false
		}
		*w = watcher{fd: fd, open: true}
	}
	watched := make(map[uint64]bool, len(clients))
	for _, id := range clients {
		if !w.watched[id] {
			_, err := unix.InotifyAddWatch(w.fd, d.path(id), unix.IN_CLOSE_WRITE|unix.IN_DONT_FOLLOW)
			if errors.Is(err, unix.ENOENT) {
				continue // a missing lock file can prove nothing
			} else if err != nil {
				return false, false
			}
			added = true
		}
		watched[id] = true
	}
	w.watched = watched
	return true, added
}

// Unwatch undoes Watch.
func (b *Waker) Unwatch() {
	if b.watcher.open {
		go closeHandle(b.watcher.fd) // closing an inotify instance takes milliseconds
	}
	b.watcher = watcher{}
}
