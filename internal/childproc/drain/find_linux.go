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
	// Yama lets any process copy from itself, so the trial below would not show its setting.
	scope, _ := procfs.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if level := strings.TrimSpace(string(scope)); level == "3" || level == "2" && os.Geteuid() != 0 {
		return fmt.Errorf("kernel.yama.ptrace_scope is %s, and must be at most 1", level)
	}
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
func Peers(procs []proctree.Process) map[uint64]Connection {
	peers := map[uint64]Connection{}
	for inode, c := range findConnections(clients(procs), func(uint64) bool { return false }).connections {
		if !c.isShutForReading() {
			peers[inode] = Connection{Peer: c.peer, Command: c.command}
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
	Connection
	process proctree.Process
}

// findConnections copies each socket of procs that is connected to a server other than procs
// themselves, unless it is known. It also copies those that a nested keeper is draining, since that
// keeper may be killed in the stop.
func findConnections(procs []proctree.Process, known func(inode uint64) bool) findings {
	f := findings{connections: map[uint64]*copied{}}
	for _, p := range procs {
		if p.IsKeeper() && (!p.IsDraining() || p.Pid == os.Getpid()) {
			continue
		}
		lost := Connection{Command: p.Command}
		if sockets, err := socketsOf(p.Pid); err != nil {
			lost.Why = fmt.Sprintf("its descriptors cannot be listed: %v", errors.Unwrap(err))
		} else if err := f.copySockets(p, sockets, known); err != nil {
			lost.Peer, lost.Why = UnknownPeer, fmt.Sprintf("its sockets cannot be copied: %v", err)
		}
		if lost.Why != "" && !hasEnded(p) {
			f.failures = append(f.failures, failure{lost, p})
		}
	}

	listening, ends := map[string]bool{}, map[[2]string]bool{}
	for _, c := range f.connections {
		listening[c.port] = listening[c.port] || c.listens
		ends[[2]string{c.local, c.peer}] = true
	}
	// A keeper that listens is the Docker proxy, so a connection to it leads out of the tree.
	isOurs := func(pid int) bool {
		return slices.ContainsFunc(procs, func(p proctree.Process) bool { return p.Pid == pid && !p.IsKeeper() })
	}
	for inode, c := range f.connections {
		accepted := c.port != "" && listening[c.port] // Its peer is a client, and may idle for ever.
		within := c.isTCP && ends[[2]string{c.peer, c.local}] || c.serverPid != 0 && isOurs(c.serverPid)
		if c.peer != "" && !accepted && !within {
			continue
		}
		// A socket without a peer is looked at again next time. It may have been connected by then, or be
		// the listener by which an accepted socket is recognised.
		if c.peer != "" {
			f.others = append(f.others, inode)
		}
		_ = unix.Close(c.fd)
		delete(f.connections, inode)
	}
	return f
}

// copySockets adds each of p's sockets that is new, of whatever kind.
func (f *findings) copySockets(p proctree.Process, sockets map[uint64]int, known func(inode uint64) bool) error {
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
		return os.NewSyscallError("pidfd_open", err)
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
			return os.NewSyscallError("pidfd_getfd", err)
		}
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) != nil || stat.Ino != inode || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
			closeStray(fd, stat) // The number has just gone to something else.
			continue
		}
		// The keeper needs descriptors of its own, to stop the tree and to write its records.
		const spare = 32
		if uint64(fd)+spare > limit.Cur {
			_ = unix.Close(fd)
			return errors.New("the keeper has reached its limit on open files")
		}
		if s := describe(fd); p.IsKeeper() && (s.peer == "" || !s.isShutForSending()) {
			_ = unix.Close(fd)
		} else {
			f.connections[inode] = &copied{socket: s, command: p.Command}
		}
	}
	return nil
}

// closeStray closes a descriptor that was copied by mistake, unless it is of a file that this process
// has open anyway. That may be a fence, and closing any descriptor of a file drops every POSIX lock
// that the process has on it.
func closeStray(fd int, stray unix.Stat_t) {
	if stray.Mode&unix.S_IFMT == unix.S_IFREG {
		own, _ := os.ReadDir(procfs.Path(os.Getpid(), "fd"))
		for _, entry := range own {
			var stat unix.Stat_t
			other, _ := strconv.Atoi(entry.Name())
			if other != fd && unix.Fstat(other, &stat) == nil && stat.Dev == stray.Dev && stat.Ino == stray.Ino {
				return
			}
		}
	}
	_ = unix.Close(fd)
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
