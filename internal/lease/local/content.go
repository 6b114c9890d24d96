package local

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"syscall"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// copyAndHash copies until from or ctx ends, and returns the size and the SHA-256 of what it copied.
// Hashing takes about as long as writing, so another goroutine does that meanwhile.
func copyAndHash(ctx context.Context, to io.Writer, from io.Reader) (size int64, sum string, err error) {
	const buffers, smallest, largest = 4, 16 << 10, 512 << 10
	free, filled, hashed := make(chan []byte, buffers), make(chan []byte, buffers), make(chan string)
	for range buffers {
		free <- nil
	}
	go func() {
		hash := sha256.New()
		for part := range filled {
			hash.Write(part)
			free <- part[:0]
		}
		hashed <- hex.EncodeToString(hash.Sum(nil))
	}()
	defer func() {
		close(filled)
		sum = <-hashed
	}()
	for ctx.Err() == nil {
		want := int(min(max(size, smallest), largest)) // A small file does not pay for large buffers.
		part := slices.Grow(<-free, want)[:want]
		n, readErr := from.Read(part)
		filled <- part[:n]
		size += int64(n)
		if n > 0 {
			if _, err := to.Write(part[:n]); err != nil {
				return size, sum, err
			}
		}
		if readErr == io.EOF { //nolint:errorlint,nolintlint // An error that only wraps it is a failure.
			return size, sum, nil
		} else if readErr != nil {
			return size, sum, readErr
		}
	}
	return size, sum, ctx.Err()
}

var errEmptyPipe = errors.New("the input ended with nothing in it, as when a command that feeds a pipe fails, so the file is unchanged; " +
	"to empty it, write from " + os.DevNull)

// checkEmptyInput is called when content had no bytes. It refuses to empty the file at path if
// content is a stream, because whatever fed the stream has most likely failed.
func checkEmptyInput(content io.Reader, path string) error {
	if old, err := os.Lstat(path); !isStream(content) || errors.Is(err, fs.ErrNotExist) || err == nil && old.Size() == 0 {
		return nil
	}
	return service.Invalid(errEmptyPipe)
}

// isStream reports whether content is a pipe, a socket or a terminal. Each of them ends in the same
// way whether the other side has finished or has died.
func isStream(content io.Reader) bool {
	f, isFile := content.(fs.File)
	if !isFile {
		_, isSocket := content.(syscall.Conn)
		return isSocket
	}
	info, err := f.Stat()
	if err != nil {
		return true
	}
	null, _ := os.Stat(os.DevNull)
	// Windows does not tell one device from another.
	isNull := info.Mode()&fs.ModeCharDevice != 0 && (runtime.GOOS == "windows" || os.SameFile(info, null))
	return !info.Mode().IsRegular() && !isNull
}
