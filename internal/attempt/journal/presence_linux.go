package journal

import (
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// ShowsPresence says that [Attempt.IsAttended] works on this system.
const ShowsPresence = true

// A Presence is a controller's lock on its attempt's directory. Unlike a pid, it can be seen from
// another container, and it ends when a program that lives on is done with the attempt. No proof rests on it.
type Presence struct{ end func() }

// Attend begins a Presence, if it can.
func (a Attempt) Attend() Presence {
	fd, err := pin.Open(a.Dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return Presence{}
	}
	_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Len: 1})
	return Presence{func() { _ = unix.Close(fd) }}
}

// End may be called more than once.
func (p *Presence) End() {
	if p.end != nil {
		p.end()
	}
	p.end = nil
}

// IsAttended reports whether somebody has a Presence. It takes no lock.
func (a Attempt) IsAttended() bool {
	fd, err := pin.Open(a.Dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
