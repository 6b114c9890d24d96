package drain

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A socket is this process's copy of another's socket.
type socket struct {
	fd int
	// peer is empty unless this is a stream that is connected to something with an address. That
	// rules out a socket pair, and most that a Unix listener has accepted.
	local, peer string
	// port is what an accepted socket has in common with its listener.
	port           string
	isTCP, listens bool
	// serverPid is the process that listens at the peer of a Unix socket, or 0.
	serverPid int
	// A client that shuts both halves of a Unix socket leaves it just as if it had shut one and its
	// server the other. They differ only in that the first happens in one step. So wasOpen says that
	// neither half was shut at the last look, and shutByClient that both were at the next.
	wasOpen, shutByClient bool
}

func describe(fd int) socket {
	s := socket{fd: fd}
	if kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); kind != unix.SOCK_STREAM {
		return s
	}
	local, _ := unix.Getsockname(fd)
	peer, _ := unix.Getpeername(fd)
	listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	s.local, s.port = nameOf(local)
	s.peer, _ = nameOf(peer)
	s.listens = listens != 0
	if _, isUnix := local.(*unix.SockaddrUnix); !isUnix {
		s.isTCP = true
	} else if server, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
		s.serverPid = int(server.Pid)
	}
	s.noteHalves()
	return s
}

// nameOf returns an address as text, and the part of it that names a listener.
func nameOf(address unix.Sockaddr) (name, port string) {
	inet := func(ip netip.Addr, port int) (string, string) {
		return netip.AddrPortFrom(ip.Unmap(), uint16(port)).String(), ":" + strconv.Itoa(port)
	}
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return inet(netip.AddrFrom4(a.Addr), a.Port)
	case *unix.SockaddrInet6:
		return inet(netip.AddrFrom16(a.Addr), a.Port)
	case *unix.SockaddrUnix:
		if a.Name != "@" { // which is how a socket without a name reads
			name = strings.ToValidUTF8(a.Name, "?")
		}
	}
	return name, name
}

func (s *socket) events(wanted int16) int16 {
	events := []unix.PollFd{{Fd: int32(s.fd), Events: wanted}}
	_, _ = unix.Poll(events, 0)
	return events[0].Revents
}

func (s *socket) isShutForReading() bool { return s.events(unix.POLLRDHUP)&unix.POLLRDHUP != 0 }

func (s *socket) isShutForSending() bool {
	return errors.Is(unix.Send(s.fd, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL), unix.EPIPE) // which sends nothing on a stream
}

func (s *socket) noteHalves() {
	if s.isTCP || s.peer == "" {
		return
	}
	sending, reading := s.isShutForSending(), s.isShutForReading()
	s.wasOpen, s.shutByClient = !sending && !reading, s.shutByClient || s.wasOpen && reading && s.isShutForSending()
}

func (s *socket) closeSendingHalf() {
	s.noteHalves()
	_ = unix.Shutdown(s.fd, unix.SHUT_WR)
	if !s.isTCP {
		return
	}
	// Without probes, TCP would never notice that the server's machine is gone. How long they may
	// go unanswered is left to the system: by default about eleven minutes.
	const idleSeconds = 60
	if idle, _ := unix.GetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE); idle > idleSeconds {
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, idleSeconds)
	}
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
}

// peerHasClosed tells the server's close from its client's own shutdown, which also reads as an end
// of file. Where the kernel cannot say, the end of file counts.
func (s *socket) peerHasClosed() bool {
	switch {
	case !s.isShutForReading():
		return false
	case s.isTCP:
		info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err != nil || info.State != unix.BPF_TCP_FIN_WAIT1 && info.State != unix.BPF_TCP_FIN_WAIT2
	}
	return !s.shutByClient || !s.unixPeerIsOpen()
}

// unixPeerIsOpen asks the kernel for the inode of the peer, which is 0 once that is closed. The
// layouts are those of sock_diag(7).
func (s *socket) unixPeerIsOpen() bool {
	const showPeer, peerAttribute, answerHead = 4, 2, unix.SizeofNlMsghdr + 16
	var stat unix.Stat_t
	diag, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(diag) }()
	_ = unix.Fstat(s.fd, &stat)
	question, _ := binary.Append(nil, binary.NativeEndian, struct {
		Header              unix.NlMsghdr
		Family              [4]uint8
		States, Inode, Show uint32
		Cookie              int64
	}{
		Header: unix.NlMsghdr{Len: unix.SizeofNlMsghdr + 24, Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST},
		Family: [4]uint8{unix.AF_UNIX}, Inode: uint32(stat.Ino), Show: showPeer, Cookie: -1,
	})
	_, _ = unix.Write(diag, question)
	answer, order := make([]byte, 256), binary.NativeEndian
	n, _, _ := unix.Recvfrom(diag, answer, unix.MSG_DONTWAIT)
	return n >= answerHead+8 && order.Uint16(answer[4:]) == unix.SOCK_DIAG_BY_FAMILY &&
		order.Uint16(answer[answerHead+2:]) == peerAttribute && order.Uint32(answer[answerHead+4:]) != 0
}

// close runs in the background, since a client may have set the socket to linger.
func (s *socket) close() { go func(fd int) { _ = unix.Close(fd) }(s.fd) }
