//go:build unix

package attempt

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// markOutputs returns a function that takes out of the command's output files what its tries
// have added. A retry would otherwise add its output to the half that a failed try has left.
// A file that is in append mode, or is also stderr, is a log, and keeps every try's lines.
func markOutputs(cmd *exec.Cmd) (cutBack func() error) {
	type mark struct {
		fd           int
		size, offset int64
	}
	var marks []mark
	var stderr unix.Stat_t
	if f, ok := cmd.Stderr.(*os.File); ok {
		_ = unix.Fstat(int(f.Fd()), &stderr)
	}
	fds := extraDescriptors(cmd.ExtraFiles)
	if f, ok := cmd.Stdout.(*os.File); ok {
		fds = append(fds, int(f.Fd()))
	}
	for _, fd := range fds {
		stat, flags, err := inspect(fd)
		isLog := flags&unix.O_APPEND != 0 || stat.Dev == stderr.Dev && stat.Ino == stderr.Ino
		if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && flags&unix.O_ACCMODE != unix.O_RDONLY && !isLog {
			marks = append(marks, mark{fd, stat.Size, offsetOf(fd)})
		}
	}
	return func() error {
		for _, m := range marks {
			stat, _, err := inspect(m.fd)
			if err == nil && stat.Size > m.size {
				err = unix.Ftruncate(m.fd, m.size)
			}
			_, seekErr := unix.Seek(m.fd, min(m.offset, stat.Size), io.SeekStart)
			if err = errors.Join(err, seekErr); err != nil {
				return fmt.Errorf("what it wrote to descriptor %d cannot be taken back: %w", m.fd, err)
			}
		}
		return nil
	}
}
