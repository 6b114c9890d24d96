package drain

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// Check returns nil if this process may copy descriptors. A container's system call filter often
// forbids that.
func Check() error {
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	fd, err := unix.PidfdGetfd(pidfd, pidfd, 0)
	if err != nil {
		return fmt.Errorf("pidfd_getfd: %w; that needs Linux 5.6, and in a container CAP_SYS_PTRACE", err)
	}
	return unix.Close(fd)
}

// Peers returns the servers to which procs are connected, by the inode of each socket. It leaves
// out those that have hung up, and those that it cannot see.
func Peers(procs []proctree.Process) map[uint64]string {
	peers := map[uint64]string{}
	for inode, c := range findConnections(Tree{}.clients(procs), func(uint64) bool { return false }).connections {
		if !c.isShutForReading() {
			peers[inode] = c.peer
		}
		_ = unix.Close(c.fd)
	}
	return peers
}

// findings are what findConnections has made of some processes' sockets.
type findings struct {
	connections map[uint64]*copied
	// others are the inodes of sockets that will never lead to a server outside the tree.
	others   []uint64
	failures []failure
}

type failure struct {
	process proctree.Process
	err     error
}

// findConnections copies each socket of procs that is connected to a server other than procs
// themselves, unless it is known.
func findConnections(procs []proctree.Process, known func(inode uint64) bool) findings {
	f := findings{connections: map[uint64]*copied{}}
	for _, p := range procs {
		if err := f.copySockets(p, known); err != nil && !hasEnded(p) {
			f.failures = append(f.failures, failure{p, err})
		}
	}

	listening, ends := map[string]bool{}, map[[2]string]bool{}
	for _, c := range f.connections {
		listening[c.port] = listening[c.port] || c.listens
		ends[[2]string{c.local, c.peer}] = true
	}
	isOurs := func(pid int) bool {
		return slices.ContainsFunc(procs, func(p proctree.Process) bool { return p.Pid == pid })
	}
	for inode, c := range f.connections {
		accepted := c.port != "" && listening[c.port] // Its peer is a client, and may idle for ever.
		within := c.isTCP && ends[[2]string{c.peer, c.local}] || c.serverPid != 0 && isOurs(c.serverPid)
		if c.peer != "" && !accepted && !within {
			continue
		}
		if c.peer != "" { // Any other may yet be connected, or be needed to tell what is accepted.
			f.others = append(f.others, inode)
		}
		_ = unix.Close(c.fd)
		delete(f.connections, inode)
	}
	return f
}

// copySockets adds every socket of p that is new, of whatever kind.
func (f *findings) copySockets(p proctree.Process, known func(inode uint64) bool) error {
	sockets, err := socketsOf(p.Pid)
	if err != nil {
		return fmt.Errorf("its descriptors cannot be listed: %w", errors.Unwrap(err))
	}
	for inode := range sockets {
		if known(inode) || f.connections[inode] != nil {
			delete(sockets, inode)
		}
	}
	if len(sockets) == 0 {
		return nil
	}
	pidfd, err := unix.PidfdOpen(p.Pid, 0)
	if err != nil {
		return fmt.Errorf("its sockets cannot be copied: %w", err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	if hasEnded(p) { // The pid may be another's by now.
		return nil
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	for inode, theirs := range sockets {
		fd, err := unix.PidfdGetfd(pidfd, theirs, 0)
		if errors.Is(err, unix.EBADF) { // It has just been closed.
			continue
		} else if err != nil {
			return fmt.Errorf("its sockets cannot be copied: %w", err)
		}
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
			// The number has just gone to a file, which may be a fence. The copy must stay open, because
			// closing any descriptor of a file drops every POSIX lock that this process has on it.
			continue
		}
		// The keeper needs descriptors of its own, to stop the tree and to write its records.
		const spare = 32
		if uint64(fd)+spare > limit.Cur {
			_ = unix.Close(fd)
			return errors.New("it has more sockets than the limit on open files lets its keeper copy")
		}
		if stat.Ino != inode {
			_ = unix.Close(fd)
			continue
		}
		f.connections[inode] = &copied{socket: describe(fd), command: p.Command}
	}
	return nil
}

// socketsOf returns a descriptor of each socket that a process has, by inode.
func socketsOf(pid int) (map[uint64]int, error) {
	dir, err := os.Open(procfs.Path(pid, "fd"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	sockets, dirfd, target := map[uint64]int{}, int(dir.Fd()), make([]byte, 64)
	for _, name := range names {
		n, linkErr := unix.Readlinkat(dirfd, name, target)
		if errors.Is(linkErr, unix.EACCES) {
			return nil, &os.PathError{Op: "readlink", Path: name, Err: linkErr}
		}
		if number, ok := strings.CutPrefix(string(target[:max(n, 0)]), "socket:["); ok {
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
			sockets[inode], _ = strconv.Atoi(name)
		}
	}
	return sockets, err
}

// hasEnded reports whether p can send nothing more.
func hasEnded(p proctree.Process) bool {
	stat, err := procfs.StatOf(p.Pid)
	return p.Pid != 0 && (err != nil || stat.Started != p.Started || stat.Dead || stat.Exiting && stat.Threads <= 1)
}
