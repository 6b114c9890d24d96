package outputlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
)

const (
	chunk = 128 << 10
	// largestPipe is the most that a pipe holds, unless root has enlarged it.
	largestPipe = 1 << 20
)

// A Tee stands between a command's stdout and stderr and where they led.
type Tee struct {
	warn     func(string)
	fail     func(error)
	attended func() bool
	streams  []*stream

	mu      sync.Mutex
	file    *os.File // nil once it is closed, or has failed
	log     *capped
	failure error
}

// A stream is one pipe that the command writes to.
type stream struct {
	name     string
	pipe, to *os.File
	// requests are closed once all that was in the pipe has been delivered.
	requests chan chan struct{}
	ended    chan struct{}
	// cutOff is set once nothing more is passed on.
	cutOff atomic.Bool
}

// Start puts pipes in the place of the stdout and stderr that a command is to get, and copies from
// them to the original streams and to file, which gets at most limit bytes. warn is given warnings
// for the user. fail is called for the first loss of output, other than by the limit. A reader that
// goes away counts as a loss only if attended returns true, and the reader is not a terminal.
func Start(command *childproc.Streams, file *os.File, limit int64, warn func(string), fail func(error), attended func() bool) (*Tee, error) {
	streams, err := divert(&command[1], &command[2])
	if err != nil {
		return nil, err
	}
	t := &Tee{warn: warn, fail: fail, attended: attended, streams: streams, file: file, log: newCapped(file, limit)}
	for _, s := range streams {
		s.requests, s.ended = make(chan chan struct{}, 2), make(chan struct{})
		go t.copy(s)
	}
	return t, nil
}

// divert replaces stdout and stderr with pipes. If both lead to one place they share a
// pipe, which keeps the order of their lines.
func divert(stdout, stderr **os.File) ([]*stream, error) {
	out, outErr := (*stdout).Stat()
	errs, errErr := (*stderr).Stat()
	if err := errors.Join(outErr, errErr); err != nil {
		return nil, err
	}
	if os.SameFile(out, errs) {
		reexec.ReleasePipe(*stderr)
		both, err := divertOne("output", stdout)
		*stderr = *stdout
		return []*stream{both}, err
	}
	first, outErr := divertOne("stdout", stdout)
	second, errErr := divertOne("stderr", stderr)
	return []*stream{first, second}, errors.Join(outErr, errErr)
}

// divertOne makes f the write end of a new pipe. The stream leads to where f led.
func divertOne(name string, f **os.File) (s *stream, err error) {
	s = &stream{name: name}
	if s.to, err = duplicate(*f, name); err != nil {
		return nil, err
	}
	reexec.ReleasePipe(*f)
	s.pipe, *f, err = os.Pipe()
	return s, err
}

func (t *Tee) copy(s *stream) {
	defer close(s.ended)
	defer func() { _ = s.to.Close() }() // its reader learns that the command has closed it
	buffer := make([]byte, chunk)
	for {
		n, err := s.pipe.Read(buffer)
		t.deliver(s, buffer[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) { // set by CatchUp
			_ = s.pipe.SetReadDeadline(time.Time{})
			for len(s.requests) > 0 {
				request := <-s.requests
				t.drain(s, buffer)
				close(request)
			}
		} else if err != nil {
			return
		}
	}
}

// drain delivers what is in the pipe. It stops after one pipeful, so that a busy writer cannot hold it up.
func (t *Tee) drain(s *stream, buffer []byte) {
	for total := 0; total < largestPipe; {
		n := readNow(s.pipe, buffer)
		if n == 0 {
			return
		}
		t.deliver(s, buffer[:n])
		total += n
	}
}

// deliver writes to the log first, since the reader may keep us waiting.
func (t *Tee) deliver(s *stream, data []byte) {
	if len(data) == 0 {
		return
	}
	t.record(data)
	if s.cutOff.Load() {
		return
	}
	_, err := childproc.BlockingWriter(s.to).Write(data)
	if err == nil {
		return
	}
	s.cutOff.Store(true)
	if hasHungUp(s.to, err) || readerIsGone(err) && !t.attended() {
		t.warn(fmt.Sprintf("the reader of the command's %s has gone; the rest goes only to the log", s.name))
		return
	}
	// The command was told that this write succeeded, so it cannot report the loss itself.
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failLocked(fmt.Errorf("cannot pass on the command's %s: %w", s.name, errors.Unwrap(err)))
}

func readerIsGone(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

// hasHungUp reports whether a write failed because a terminal was closed. That is no loss of
// output, since nobody keeps a job's result on a terminal.
func hasHungUp(to *os.File, err error) bool {
	info, statErr := to.Stat()
	return errors.Is(err, syscall.EIO) && statErr == nil && info.Mode()&fs.ModeCharDevice != 0
}

func (t *Tee) record(data []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file == nil {
		return
	}
	if err := t.log.write(data); err != nil {
		t.closeLocked(err)
	}
}

func (t *Tee) closeLocked(err error) {
	if err = cmp.Or(err, t.file.Close()); err != nil {
		t.failLocked(fmt.Errorf("cannot write the log: %w", err))
	}
	t.file = nil
}

func (t *Tee) failLocked(err error) {
	if t.failure == nil {
		t.failure = err
		t.fail(err)
	}
}

// Err returns the first loss of output, or nil.
func (t *Tee) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}

// CatchUp returns a channel that is closed once all that has been written so far is
// delivered. It needs no end of file, which a process outside the tree could withhold. It
// may be called at most twice.
func (t *Tee) CatchUp() <-chan struct{} {
	requests := make([]chan struct{}, len(t.streams))
	for i, s := range t.streams {
		requests[i] = make(chan struct{})
		s.requests <- requests[i]
		_ = s.pipe.SetReadDeadline(time.Now())
	}
	delivered := make(chan struct{})
	go func() {
		defer close(delivered)
		for i, s := range t.streams {
			select {
			case <-requests[i]:
			case <-s.ended:
			}
		}
	}()
	return delivered
}

// GiveUp stops passing output on, for when a reader takes nothing more. What is still in the pipes
// goes only to the log, and so does all that follows.
func (t *Tee) GiveUp() {
	buffer := make([]byte, chunk)
	for _, s := range t.streams {
		s.cutOff.Store(true)
		t.drain(s, buffer)
	}
}

// Close completes the log. It may be called again.
func (t *Tee) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file == nil {
		return
	}
	t.closeLocked(t.log.flush())
	if t.log.leftOut > 0 {
		t.warn(fmt.Sprintf("the log reached its limit; it has the start and the end of the output, and lacks %d bytes between them", t.log.leftOut))
	}
}
