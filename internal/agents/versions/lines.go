package versions

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

// Histories, watch lists and notices are files of lines. A line is lineStart, the format's version, a
// checksum and fields, with tabs between them. One that lacks its newline is from a writer that was
// killed, and does not count.
const (
	lineStart   = "\x1e"
	lineVersion = "1"
)

// A line's fields may have any bytes. A line that is damaged, or of an unknown version, has none.
type line []string

func (l line) encode() string {
	fields := make([]string, len(l))
	for i, field := range l {
		quoted := strconv.Quote(field)
		fields[i] = quoted[1 : len(quoted)-1]
	}
	text := strings.Join(fields, "\t")
	return lineStart + lineVersion + "\t" + checksum(text) + "\t" + text + "\n"
}

func checksum(text string) string {
	return strconv.FormatUint(uint64(crc32.Update(0, crc32.IEEETable, []byte(text))), 16)
}

func decodeLine(text string) line {
	rest, known := strings.CutPrefix(text, lineVersion+"\t")
	sum, rest, _ := strings.Cut(rest, "\t")
	if !known || sum != checksum(rest) {
		return nil
	}
	fields := strings.Split(rest, "\t")
	for i, field := range fields {
		if strings.Contains(field, `\`) {
			fields[i], _ = strconv.Unquote(`"` + field + `"`)
		}
	}
	return fields
}

func decodeLines(data []byte) (lines []line) {
	for i, piece := range strings.Split(string(data), lineStart) {
		text, after, whole := strings.Cut(piece, "\n")
		if whole {
			lines = append(lines, decodeLine(text))
		}
		if after != "" || i == 0 && !whole && piece != "" {
			lines = append(lines, nil)
		}
	}
	return lines
}

func encodeLines(lines []line) []byte {
	var data bytes.Buffer
	for _, l := range lines {
		data.WriteString(l.encode())
	}
	return data.Bytes()
}

// readLines takes a missing file for an empty one.
func readLines(path string) ([]line, error) {
	data, err := ReadFile(path, math.MaxInt64)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return decodeLines(data), err
}

// ReadFile reads a regular file, and follows no link. It fails with ErrTooLarge beyond the limit.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, size, err := storedir.OpenRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	if size > limit {
		return nil, ErrTooLarge
	}
	return readFrom(f, 0, size)
}

func readFrom(f *os.File, offset, size int64) ([]byte, error) {
	data := make([]byte, size-offset)
	n, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// change calls do with a file of lines that it has to itself, and that file's size.
func (s Store) change(path string, do func(f *os.File, size int64) error) error {
	f, err := s.create(path, 0)
	if err != nil {
		return err
	}
	var size int64
	if err = lock(f, true, lockPatience); err == nil {
		size, err = f.Seek(0, io.SeekEnd)
	}
	if err == nil {
		err = do(f, size)
	}
	return errors.Join(err, f.Close())
}

func (s Store) appendLines(path string, lines ...line) error {
	return s.change(path, func(f *os.File, _ int64) error {
		_, err := f.Write(encodeLines(lines))
		return err
	})
}

// rewrite replaces a file of lines, or removes it if there are none. The caller holds the store alone.
func (s Store) rewrite(path string, lines []line) error {
	if len(lines) == 0 {
		return os.Remove(path)
	}
	return s.replace(path, encodeLines(lines))
}

// replace gives a file its content in one step. A draft that a kill leaves is among the contents,
// where pruning finds it.
func (s Store) replace(path string, data []byte) error {
	name := draft.Name(s.path(contentDir, "draft-"))
	options := draft.Options{Prepare: func(*os.File) error { s.private.Adopt(name); return nil }}
	err := draft.Replace(name, path, data, options)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.private.Ensure(s.path(contentDir)); err == nil {
			err = draft.Replace(name, path, data, options)
		}
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", path, err)
	}
	return nil
}
