package history

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/storedir"
)

const (
	// MaxSize bounds the bytes in a Dir. Processes that append at the same moment can
	// exceed it by a frame each.
	MaxSize = 4 << 20

	keptFiles      = 4
	unfinishedSize = 256 << 10
	fileSize       = (MaxSize - unfinishedSize) / keptFiles
	draftPrefix    = "new-"
)

// A Dir is the path of a store's history. It holds files with rising numbers for names.
type Dir string

// In returns the history of the store at that path.
func In(store string) Dir { return Dir(filepath.Join(store, "history")) }

func (d Dir) path(number int) string { return filepath.Join(string(d), strconv.Itoa(number)) }

// list returns the files' numbers, lowest first, and the drafts.
func (d Dir) list() (numbers []int, drafts []fs.DirEntry, err error) {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		if n, err := strconv.ParseUint(entry.Name(), 10, 30); err == nil && strconv.Itoa(int(n)) == entry.Name() {
			numbers = append(numbers, int(n))
		} else if strings.HasPrefix(entry.Name(), draftPrefix) {
			drafts = append(drafts, entry)
		}
	}
	slices.Sort(numbers)
	return numbers, drafts, err
}

var errNotRegular = errors.New("not a regular file")

// open opens a regular file and returns its size. It follows no link, and waits for no pipe.
func open(path string, flags int) (*os.File, int64, error) {
	f, err := os.OpenFile(path, flags|safely, 0o600)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errNotRegular
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

// isAbsent reports whether err means that there is no history at a path.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

// readFrom returns what a file holds from an offset on.
func readFrom(path string, offset int64) ([]byte, error) {
	f, size, err := open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data := make([]byte, max(min(size, MaxSize)-offset, 0))
	n, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// Keep adds the events of a segment that is about to be deleted. Several processes may
// do so for one segment: a [Reader] drops the repeats.
func (d Dir) Keep(s Segment) error {
	if len(s.Events) == 0 {
		return nil
	}
	if _, err := os.Stat(filepath.Dir(string(d))); err != nil {
		return err // the store was deleted, and must not be created again here
	}
	if err := storedir.EnsureSubdir(string(d)); err != nil {
		return err
	}
	numbers, drafts, err := d.list()
	if err != nil {
		return err
	}
	for _, draft := range drafts {
		if info, err := draft.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(string(d), draft.Name()))
		}
	}
	unfinishedErr := d.updateUnfinished(s)
	for frame := range frames(s.Name, s.Boot, len(s.Events), func(i int) backend.Event { return s.dated(s.Events[i]) }) {
		if numbers, err = d.add(numbers, frame); err != nil {
			break
		}
	}
	return errors.Join(unfinishedErr, err)
}

// add appends a frame to the newest file or, if that is full or cannot be opened, to
// a new one that takes the place of the oldest. It returns the numbers that are left.
func (d Dir) add(numbers []int, frame []byte) ([]int, error) {
	newest := 0
	if len(numbers) > 0 {
		newest = numbers[len(numbers)-1]
		if f, size, err := open(d.path(newest), os.O_WRONLY|os.O_APPEND); err == nil && size+int64(len(frame)) <= fileSize {
			return numbers, writeAndClose(f, frame)
		} else if err == nil {
			_ = f.Close()
		}
	}
	f, _, err := open(d.path(newest+1), os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return numbers, err
	}
	storedir.Share(f.Name())
	for numbers = append(numbers, newest+1); len(numbers) > keptFiles; numbers = numbers[1:] {
		_ = os.Remove(d.path(numbers[0]))
	}
	return numbers, writeAndClose(f, frame)
}

func writeAndClose(f *os.File, data []byte) error {
	_, err := f.Write(data)
	return errors.Join(err, f.Close())
}
