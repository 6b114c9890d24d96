package childproc

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// An initOrder is a launch on its way to the init. JSON would change a string that is not UTF-8.
type initOrder struct {
	Path, Dir           []byte
	Args, Env, Writable [][]byte
	Sandbox             bool
}

func orderOf(l launch) initOrder {
	return initOrder{[]byte(l.path), []byte(l.dir), convert[[]byte](l.args), convert[[]byte](l.env), convert[[]byte](l.writable), l.sandbox}
}

func (o initOrder) launch() launch {
	return launch{
		path: string(o.Path), dir: string(o.Dir), args: convert[string](o.Args), env: convert[string](o.Env),
		writable: convert[string](o.Writable), sandbox: o.Sandbox,
	}
}

func convert[To, From string | []byte](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}

// An initReport goes to the keeper. The first says that the init is ready, and the second
// that the command has started, unless they have a Failure. The rest are about the command.
type initReport struct {
	Failure []byte
	Unfit   int // the Status of a StartError
	Started int // the command's pid, as the keeper sees it

	Suspended bool
	Exit      *Exit

	// These come in a last report, if either is set.
	LeftoverFailure   int
	LeftoverDismissed bool
}

// An initLink is one end of the socket between a keeper and its init. A message is its
// length, which can bring descriptors along, and then JSON.
type initLink struct{ socket *os.File }

// mostDescriptors are those of an order: the three streams, and the shared one.
const mostDescriptors = 4

func (l initLink) send(message any, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	length := binary.BigEndian.AppendUint32(nil, uint32(len(body)))
	if err := pin.Retry(func() error { return unix.Sendmsg(int(l.socket.Fd()), length, rights, nil, 0) }); err != nil {
		return os.NewSyscallError("sendmsg", err)
	}
	_, err = l.socket.Write(body)
	return err
}

// receive returns the descriptors that came with the message.
func (l initLink) receive(message any) (fds []int, err error) {
	length, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4*mostDescriptors))
	var n, rightsSize, flags int
	err = pin.Retry(func() (err error) {
		n, rightsSize, flags, _, err = unix.Recvmsg(int(l.socket.Fd()), length, rights, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	switch {
	case err != nil:
		return nil, os.NewSyscallError("recvmsg", err)
	case n < len(length):
		return nil, io.ErrUnexpectedEOF
	case flags&unix.MSG_CTRUNC != 0:
		return nil, errors.New("there is no room for another descriptor")
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsSize]); len(controls) > 0 {
		fds, err = unix.ParseUnixRights(&controls[0])
		if err != nil {
			return nil, err
		}
	}
	body := make([]byte, binary.BigEndian.Uint32(length))
	if _, err := io.ReadFull(l.socket, body); err != nil {
		return nil, err
	}
	return fds, json.Unmarshal(body, message)
}
