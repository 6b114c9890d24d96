//go:build unix

package attemptfence

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// The registry allows one session per inode in this process, because closing any
// descriptor of an inode drops every POSIX lock that the process has on it. An
// inode is reserved before its first descriptor opens and until its last one has
// closed. The registry also keeps a session reachable when its Hold is dropped.
var registry struct {
	sync.Mutex
	sessions map[pin.ID]*session
}

// reserve registers s, or returns the session that has its inode already.
func reserve(s *session) (other *session) {
	registry.Lock()
	defer registry.Unlock()
	if other := registry.sessions[s.inode()]; other != nil {
		return other
	}
	if registry.sessions == nil {
		registry.sessions = make(map[pin.ID]*session)
	}
	registry.sessions[s.inode()] = s
	return nil
}

func unreserve(s *session) {
	registry.Lock()
	defer registry.Unlock()
	for _, fd := range s.strays {
		_ = unix.Close(fd)
	}
	delete(registry.sessions, s.inode())
}

// discard gets rid of a descriptor that turned out not to be wanted:
//
//  1. We check that the path names fence A.
//  2. Somebody renames fence B, which this process holds, to that path.
//  3. We open the path, and get B.
//
// Closing it now would drop the lock on B, so it stays open until B's session ends.
func discard(fd int, inode pin.ID) {
	registry.Lock()
	defer registry.Unlock()
	if s := registry.sessions[inode]; s != nil {
		s.strays = append(s.strays, fd)
		return
	}
	_ = unix.Close(fd)
}
