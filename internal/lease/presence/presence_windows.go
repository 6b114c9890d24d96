package presence

import (
	"fmt"
	"time"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
)

type handle = windows.Handle

func create(path string) (handle, error) {
	return winfile.Open(path, windows.GENERIC_READ|windows.GENERIC_WRITE, winfile.ShareAll, windows.CREATE_NEW, 0)
}

func open(path string) (handle, error) {
	return winfile.Open(path, windows.GENERIC_READ, winfile.ShareAll, windows.OPEN_EXISTING, 0)
}

func closeHandle(h handle) {
	winfile.Unlock(h)
	_ = windows.CloseHandle(h)
}

func tryLock(h handle, exclusive bool) (bool, error) { return winfile.TryLock(h, exclusive) }

// A lock on Windows shows through every path to its file.
func recordDevice(handle) error { return nil }

func onOtherDevice(handle) bool { return false }

// A Waker wakes one waiter sooner than its next look at the log. Nothing but
// speed depends on it. Here it is a named event.
type Waker struct {
	ID    uint64
	event windows.Handle
}

func eventName(id uint64) *uint16 {
	name, _ := windows.UTF16PtrFromString(fmt.Sprintf(`Local\fencepost-%016x`, id)) // it holds no NUL
	return name
}

// NewWaker creates a Waker.
func (Dir) NewWaker() (*Waker, error) {
	id := NewID()
	event, err := windows.CreateEvent(nil, 0, 0, eventName(id))
	if err != nil {
		return nil, err
	}
	return &Waker{id, event}, nil
}

// Abandoned never says yes: an event of another login session looks like none at all.
func (Dir) Abandoned(uint64) bool { return false }

// Wake wakes the waiter on a waker of any process. It never blocks.
func (Dir) Wake(id uint64) error {
	event, err := windows.OpenEvent(windows.EVENT_MODIFY_STATE, false, eventName(id))
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(event) }()
	return windows.SetEvent(event)
}

// Wake wakes the waker's own waiter.
func (w *Waker) Wake() { _ = windows.SetEvent(w.event) }

// Wait blocks for at most d, and reports whether the waiter was woken.
func (w *Waker) Wait(d time.Duration) bool {
	event, _ := windows.WaitForSingleObject(w.event, uint32(max(d+time.Millisecond-1, 0)/time.Millisecond))
	return event == windows.WAIT_OBJECT_0
}

// Close removes the waker.
func (w *Waker) Close() { _ = windows.CloseHandle(w.event) }
