// Package streams connects a command to the readers and writers of an exec.Cmd, and lets a retry
// find them as the first try did.
package streams

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// streamWait is how long a stream that is still open after the command's tree has
	// ended may stay silent.
	streamWait = 100 * time.Millisecond
	// largestPipe is the most that a pipe holds, unless root has enlarged it.
	largestPipe = 1 << 20
)

// A Spec has the fields of an exec.Cmd that name its streams.
type Spec struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	ExtraFiles     []*os.File
}

// Streams are the open streams of one try.
type Streams struct {
	// Files are the command's descriptors, from 0 on.
	Files []*os.File
	// theirs are the entries of Files that were opened here, and ours are this process's ends of the pipes.
	theirs, ours []*os.File
	// The copiers move data through the pipes. They report a failure through abort.
	copyIn  func()
	copyOut []func()
	abort   func(error)
	failed  atomic.Bool

	inDone  chan struct{}
	outDone sync.WaitGroup
}

// An Error is why a copier gave up.
type Error struct{ error }

func (e Error) Unwrap() error { return e.error }

// Open makes the descriptors for the command's streams. It moves no data, so nothing of Stdin is consumed
// if the command never starts. abort is called if Stdin cannot be read or an output cannot be written.
func Open(spec Spec, abort func(error)) (*Streams, error) {
	s := new(Streams)
	s.abort = func(err error) {
		abort(Error{err})
		s.failed.Store(true)
	}
	stdin, inErr := s.input(spec.Stdin)
	stdout, outErr := s.output(spec.Stdout)
	stderr, errErr := stdout, error(nil)
	// One writer gets one pipe, so that it is never called from two goroutines.
	if spec.Stderr != nil && !reflect.ValueOf(spec.Stderr).Comparable() || spec.Stderr != spec.Stdout {
		stderr, errErr = s.output(spec.Stderr)
	}
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		s.Finish()
		return nil, fmt.Errorf("connect the command's streams: %w", err)
	}
	s.Files = append([]*os.File{stdin, stdout, stderr}, spec.ExtraFiles...)
	return s, nil
}

// Failed reports whether the input could not be read, or an output could not be written.
func (s *Streams) Failed() bool { return s.failed.Load() }

func (s *Streams) null(flag int) (*os.File, error) {
	f, err := os.OpenFile(os.DevNull, flag, 0)
	s.theirs = append(s.theirs, f)
	return f, err
}

func (s *Streams) input(from io.Reader) (*os.File, error) {
	if f, ok := from.(*os.File); ok {
		return f, nil
	} else if from == nil {
		return s.null(os.O_RDONLY)
	}
	r, w, err := os.Pipe()
	s.theirs, s.ours = append(s.theirs, r), append(s.ours, w)
	s.copyIn = func() {
		// The command need not read all of its input, so only a failed read is a failure.
		// It is reported before the command can take the pipe's end for the input's.
		if readErr, _ := copyAll(w, from); readErr != nil {
			s.abort(fmt.Errorf("read the command's input: %w", readErr))
		}
		_ = w.Close()
	}
	return r, err
}

func (s *Streams) output(to io.Writer) (*os.File, error) {
	if f, ok := to.(*os.File); ok {
		return f, nil
	} else if to == nil {
		return s.null(os.O_WRONLY)
	}
	r, w, err := os.Pipe()
	s.theirs, s.ours = append(s.theirs, w), append(s.ours, r)
	s.copyOut = append(s.copyOut, func() {
		// Finish interrupts this copy. What the tree wrote is in the pipe by then, but
		// an outsider that was handed the pipe may keep it open.
		readErr, writeErr := copyAll(to, r)
		if errors.Is(readErr, os.ErrDeadlineExceeded) {
			_, writeErr = copyAll(to, io.LimitReader(untilSilent{r}, largestPipe))
		}
		if writeErr != nil {
			s.abort(fmt.Errorf("write the command's output: %w", writeErr))
		}
		_ = r.Close()
	})
	return w, err
}

// copyAll is io.Copy that tells which side failed.
func copyAll(to io.Writer, from io.Reader) (readErr, writeErr error) {
	buffer := make([]byte, 32<<10)
	for readErr == nil && writeErr == nil {
		var n int
		n, readErr = from.Read(buffer)
		if n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
	}
	if errors.Is(readErr, io.EOF) {
		readErr = nil
	}
	return readErr, writeErr
}

// untilSilent reads a pipe, and fails once that has been empty for streamWait.
type untilSilent struct{ pipe *os.File }

func (u untilSilent) Read(p []byte) (int, error) {
	// The deadline may pass before this goroutine gets to read, so it tries twice.
	n, err := 0, os.ErrDeadlineExceeded
	for try := 0; try < 2 && errors.Is(err, os.ErrDeadlineExceeded); try++ {
		_ = u.pipe.SetReadDeadline(time.Now().Add(streamWait))
		n, err = u.pipe.Read(p)
	}
	return n, err
}

// AreCopied reports whether any stream passes through this process.
func (s *Streams) AreCopied() bool { return s.CanLoseData(false) }

// CanLoseData reports whether input or output would be lost with this process. logged says
// that the keeper has a copy of the output.
func (s *Streams) CanLoseData(logged bool) bool {
	return s.copyIn != nil || len(s.copyOut) > 0 && !logged
}

// Begin starts moving data. The keeper must have its own copies of the files by now.
func (s *Streams) Begin() {
	closeAll(s.theirs)
	for _, copyOut := range s.copyOut {
		s.outDone.Go(copyOut)
	}
	if s.copyIn != nil {
		done := make(chan struct{})
		s.inDone = done
		go func() {
			defer close(done)
			s.copyIn()
		}()
	}
}

// Finish delivers the rest of the output, and closes all that was opened. It does not
// wait for a Read of Stdin that blocks. It may be called again.
func (s *Streams) Finish() {
	closeAll(s.theirs)
	for _, f := range s.ours {
		_ = f.SetDeadline(time.Now())
	}
	s.outDone.Wait()
	if s.inDone != nil {
		select {
		case <-s.inDone:
		case <-time.After(streamWait):
		}
		s.inDone = nil
	}
	closeAll(s.ours)
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
