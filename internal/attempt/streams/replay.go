package streams

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
)

// An Input is a command's Stdin, with the place where the first try began to read. A
// retry that got only the rest of the input could succeed with part of the job.
type Input struct {
	source io.Reader
	// seeker is nil for a pipe, and for a terminal or another device.
	seeker io.Seeker
	start  int64
	// pipe is set for a pipe or a socket, which cannot be read again.
	pipe *pipeWatch
	// extras are the command's other inputs.
	extras []extraInput

	mu  sync.Mutex
	try int // the only one that may read
}

// MarkInput notes where the command's inputs stand, for Rewind. Call it before the first try.
func MarkInput(spec Spec) (*Input, error) {
	in, err := markStdin(spec.Stdin)
	if err == nil {
		in.extras = markExtraInputs(spec.ExtraFiles)
	}
	return in, err
}

func markStdin(source io.Reader) (*Input, error) {
	in := &Input{source: source}
	if source == nil {
		return in, nil
	}
	if f, ok := source.(*os.File); ok {
		info, err := f.Stat()
		switch {
		case err != nil:
			return nil, fmt.Errorf("the command's input: %w", err)
		case info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0:
			in.pipe = watchPipe(int(f.Fd()))
			return in, nil
		case info.Mode()&fs.ModeCharDevice != 0:
			return in, nil
		}
	}
	seeker, ok := source.(io.Seeker)
	if !ok {
		return nil, errors.New("a retry must read the command's Stdin again, so that must be a file or an io.Seeker")
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, fmt.Errorf("a retry could not read the command's input again: %w", err)
	}
	in.seeker, in.start = seeker, start
	return in, nil
}

// Reader returns the Stdin of the next try.
func (in *Input) Reader() io.Reader {
	if _, isFile := in.source.(*os.File); isFile || in.source == nil {
		return in.source
	}
	return inputOfTry{in, in.try}
}

// An inputOfTry ends at the next rewind, since the goroutine that copies it may outlast its try.
type inputOfTry struct {
	in  *Input
	try int
}

func (r inputOfTry) Read(p []byte) (int, error) {
	r.in.mu.Lock()
	defer r.in.mu.Unlock()
	if r.try != r.in.try {
		return 0, io.EOF
	}
	return r.in.source.Read(p)
}

// Rewind seeks Stdin back to where the first try began. It fails unless the next try will get the same input.
func (in *Input) Rewind() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.try++
	if in.pipe != nil && !in.pipe.untouched() {
		return errors.New("its input is a pipe or a socket, and what it may have read of that is gone; give it a file or " + os.DevNull)
	}
	for _, extra := range in.extras {
		if !extra.untouched() {
			return fmt.Errorf("what it may have read from descriptor %d cannot be read again; give it the path of a file instead, or close that descriptor if it is not meant for the command", extra.fd)
		}
	}
	if in.seeker == nil {
		return nil
	}
	if _, err := in.seeker.Seek(in.start, io.SeekStart); err != nil {
		return fmt.Errorf("its input cannot be read again: %w", err)
	}
	return nil
}

// Close frees what watches the inputs.
func (in *Input) Close() {
	in.pipe.close()
	for _, extra := range in.extras {
		extra.pipe.close()
	}
}
