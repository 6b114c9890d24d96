// Package waitwrite writes to a stream that other processes share.
package waitwrite

import (
	"errors"
	"io"
	"syscall"
	"time"
)

// To returns a writer that waits for a slow reader, even if w's descriptor has been made
// non-blocking. Any process that shares a pipe or a terminal can do that at any time, as Node
// does, and package os then fails with EAGAIN.
func To(w io.Writer) io.Writer { return writer{w} }

type writer struct{ to io.Writer }

func (w writer) Write(p []byte) (total int, err error) {
	for pause := time.Duration(0); ; time.Sleep(pause) {
		n, err := w.to.Write(p[total:])
		if total += n; !errors.Is(err, syscall.EAGAIN) {
			return total, err
		}
		if pause = min(2*pause+50*time.Microsecond, 20*time.Millisecond); n > 0 {
			pause = 0
		}
	}
}
