//go:build unix

package streams

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Outputs are the regular files that a command is given for writing. Unless those are cut
// back, a retry adds its output to the half that a failed try has left. But only what that try
// wrote may go, and others can write to the same file.
type Outputs []markedOutput

type markedOutput struct {
	fd int
	// isStdout says that the file is the command's stdout. All that is written to it during a try
	// then counts as the try's output, even if it was not written through fd.
	isStdout bool
	// began and ended are from before and after the last try.
	began, ended outputState
}

type outputState struct {
	size, offset int64
	written      unix.Timespec
}

func stateOf(fd int) outputState {
	stat, _, _ := inspect(fd)
	return outputState{stat.Size, offsetOf(fd), stat.Mtim}
}

// MarkOutputs notes the state of the command's output files before the first try. It leaves out a file
// that is in append mode, or is also stderr: such a file is a log, and keeps every try's lines.
func MarkOutputs(spec Spec) (outputs Outputs) {
	var stderr unix.Stat_t
	if f, ok := spec.Stderr.(*os.File); ok {
		stderr, _, _ = inspect(int(f.Fd()))
	}
	fds := extraDescriptors(spec.ExtraFiles)
	extras := len(fds)
	if f, ok := spec.Stdout.(*os.File); ok {
		fds = append(fds, int(f.Fd()))
	}
	for i, fd := range fds {
		stat, flags, err := inspect(fd)
		isLog := flags&unix.O_APPEND != 0 || stat.Dev == stderr.Dev && stat.Ino == stderr.Ino
		if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && flags&unix.O_ACCMODE != unix.O_RDONLY && !isLog {
			outputs = append(outputs, markedOutput{fd: fd, isStdout: i == extras, began: stateOf(fd)})
		}
	}
	return outputs
}

// NoteEnd notes the state of each file. Call it right after a try.
func (outputs Outputs) NoteEnd() {
	for i, out := range outputs {
		outputs[i].ended = stateOf(out.fd)
	}
}

// toCut returns the files that the last try wrote to, or an error if more than its output would go.
func (outputs Outputs) toCut() (cut Outputs, err error) {
	for _, out := range outputs {
		switch now := stateOf(out.fd); {
		case out.ended == out.began, !out.isStdout && out.ended.offset == out.began.offset: // the try wrote nothing here
		case now.offset != out.ended.offset: // another process has written through it since: a shared log
		case now != out.ended, !out.isStdout && now.size != max(now.offset, out.began.size):
			return nil, fmt.Errorf("what it wrote to descriptor %d cannot be taken back, since something else has written to that file", out.fd)
		default:
			cut = append(cut, out)
		}
	}
	return cut, nil
}

// Check returns the error that CutBack would, and changes nothing.
func (outputs Outputs) Check() error {
	_, err := outputs.toCut()
	return err
}

// CutBack truncates each file to take back what the last try wrote. Call it right before a retry,
// once no rival's attempt can be writing.
func (outputs Outputs) CutBack() error {
	cut, err := outputs.toCut()
	for _, out := range cut {
		size := min(out.began.size, out.ended.size) // The try may have truncated it.
		_, seekErr := unix.Seek(out.fd, min(out.began.offset, size), io.SeekStart)
		if failure := errors.Join(unix.Ftruncate(out.fd, size), seekErr); failure != nil {
			return fmt.Errorf("take back what the last try wrote to descriptor %d: %w", out.fd, failure)
		}
	}
	for i, out := range outputs {
		outputs[i].began = stateOf(out.fd)
	}
	return err
}
