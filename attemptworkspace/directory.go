//go:build unix

package attemptworkspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/pin"
)

var errZeroRef = errors.New("the ref is zero")

// testHook is set by this package's tests alone. It runs after Provision's mkdir,
// and before the step that follows the check in IsEmpty and in Dispose.
var testHook func()

func betweenSteps() {
	if testHook != nil {
		testHook()
	}
}

func supported(_, _ string) error { return nil }

// An entry is a workspace's name in its checked, open root. Every step goes
// through that descriptor, so none can be led into another root.
type entry struct {
	root *os.File
	name string
}

func openEntry(path string) (entry, error) {
	root, err := pin.OpenDir(filepath.Dir(path))
	return entry{root, filepath.Base(path)}, err
}

// close cannot lose anything, since the root is open for reading only.
func (e entry) close()                  { _ = e.root.Close() }
func (e entry) fd() int                 { return int(e.root.Fd()) }
func (e entry) stat() (pin.Info, error) { return pin.LstatAt(e.fd(), e.name) }

// rmdir removes nothing but an empty directory. os.Remove would take a file too.
func (e entry) rmdir() error {
	return os.NewSyscallError("rmdir", pin.Retry(func() error { return unix.Unlinkat(e.fd(), e.name, unix.AT_REMOVEDIR) }))
}

func (e entry) check(ref Ref) error {
	info, err := e.stat()
	if err != nil {
		return err
	}
	return info.CheckPrivateDir(ref.inode())
}

func (r Ref) inode() pin.ID { return pin.ID{Dev: r.Dev(), Ino: r.Ino()} }

func provision(root string, fence attemptfence.Identity, hold *attemptfence.Hold) (Ref, error) {
	owner := fence.Owner()
	record := attemptid.Record{RunID: owner.RunID, Epoch: owner.Epoch, Worker: owner.Worker, Nonce: fence.Nonce()}
	name := attemptid.WorkspaceName(record.RunID, record.Epoch, record.Nonce)
	if err := attemptid.CheckPath(root, maxPath-len("/"+name)); err != nil {
		return Ref{}, &Error{Op: opProvision, Path: root, Code: ErrInvalidInput, Err: fmt.Errorf("root %w", err)}
	}
	if err := checkHold(opProvision, root, fence, hold); err != nil {
		return Ref{}, err
	}
	record.Path = filepath.Join(root, name)
	fail := func(code Code, cause error) error {
		return &Error{Op: opProvision, Path: record.Path, Code: code, Err: cause}
	}
	e, err := openEntry(record.Path)
	if err != nil {
		return Ref{}, fail(ErrUnavailable, err)
	}
	defer e.close()
	err = os.NewSyscallError("mkdir", pin.Retry(func() error { return unix.Mkdirat(e.fd(), name, 0o700) }))
	if errors.Is(err, fs.ErrExist) {
		return Ref{}, fail(ErrExists, err)
	} else if err != nil {
		return Ref{}, fail(ErrUnavailable, err)
	}
	betweenSteps()

	inode, err := e.syncAndPin()
	if err != nil {
		err = fail(ErrUnavailable, err)
	} else {
		// Another goroutine may have released the hold, and the fence been closed,
		// since the first check. A hold that is live now was live throughout.
		err = checkHold(opProvision, root, fence, hold)
	}
	if err != nil {
		_ = e.rmdir()
		return Ref{}, err
	}
	record.Dev, record.Ino = inode.Dev, inode.Ino
	return Ref{record}, nil
}

// syncAndPin makes a new directory durable, and pins it.
func (e entry) syncAndPin() (pin.ID, error) {
	if err := e.root.Sync(); err != nil {
		return pin.ID{}, err
	}
	info, err := e.stat()
	if err != nil {
		return pin.ID{}, err
	}
	return info.ID, info.CheckPrivateDir(info.ID)
}

// inspect calls f on the entry of a workspace that passes its checks.
func inspect(op string, ref Ref, f func(entry) error) error {
	if ref == (Ref{}) {
		return &Error{Op: op, Code: ErrInvalidInput, Err: errZeroRef}
	}
	e, err := openEntry(ref.Path())
	if err == nil {
		defer e.close()
		if err = e.check(ref); err == nil {
			err = f(e)
		}
	}
	if err != nil {
		return &Error{Op: op, Path: ref.Path(), Code: ErrUnavailable, Err: err}
	}
	return nil
}

func check(ref Ref, fence attemptfence.Identity) error {
	if ref.Owner() != fence.Owner() || ref.FenceNonce() != fence.Nonce() {
		return &Error{Op: opCheck, Path: ref.Path(), Code: ErrInvalidInput, Err: errors.New("the workspace is bound to another fence")}
	}
	return inspect(opCheck, ref, func(entry) error { return nil })
}

func isEmpty(ref Ref) (empty bool, err error) {
	err = inspect(opRead, ref, func(e entry) error {
		betweenSteps()
		fd, err := pin.OpenAt(e.fd(), e.name, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		dir := os.NewFile(uintptr(fd), ref.Path())
		defer func() { _ = dir.Close() }()
		info, err := pin.Fstat(fd)
		if err != nil {
			return err
		}
		if err := info.CheckPrivateDir(ref.inode()); err != nil {
			return err
		}
		if _, err = dir.Readdirnames(1); errors.Is(err, io.EOF) {
			empty = true
			return nil
		}
		return err
	})
	return empty, err
}

func dispose(ref Ref) (Disposal, error) {
	if ref == (Ref{}) {
		return Disposal{}, &Error{Op: opDispose, Code: ErrInvalidInput, Err: errZeroRef}
	}
	disposal, err := remove(ref)
	if err != nil {
		return Disposal{}, &Error{Op: opDispose, Path: ref.Path(), Code: ErrUnavailable, Err: err}
	}
	return disposal, nil
}

func remove(ref Ref) (Disposal, error) {
	e, err := openEntry(ref.Path())
	if err != nil {
		return judge(ref, err)
	}
	defer e.close()
	if err = e.check(ref); err == nil {
		betweenSteps()
		// The kernel's own test of emptiness is atomic with the removal.
		err = e.rmdir()
	}
	disposal := Disposal{State: Removed}
	if err != nil {
		if disposal, err = judge(ref, err); disposal.State != Absent {
			return disposal, err
		}
	}
	// Absent is synced too: whoever removed the directory may have died before its sync.
	err = e.root.Sync()
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return disposal, nil
	}
	disposal.Durable = disposal.State == Removed
	return disposal, err
}

// judge turns an obstacle into a verdict, unless it is a failure to find out.
func judge(ref Ref, obstacle error) (Disposal, error) {
	reason := obstacle.Error()
	switch {
	case errors.Is(obstacle, fs.ErrNotExist):
		return Disposal{State: Absent}, nil
	case errors.Is(obstacle, unix.ENOTEMPTY), errors.Is(obstacle, unix.EEXIST):
		reason = "it is not empty"
	case errors.Is(obstacle, unix.EBUSY):
		reason = "it is a mount point"
	case !pin.Refused(obstacle):
		return Disposal{}, obstacle
	}
	return Disposal{State: Quarantined, Path: ref.Path(), Reason: reason}, nil
}
