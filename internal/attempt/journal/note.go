package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

// A note is a file that belongs to no attempt. Like a record it is written once, and has two
// lines: the format and a checksum, then JSON.
const noteFormat = "attempt-note/1"

func noteHeader(body []byte) string {
	return fmt.Sprintf("%s %08x", noteFormat, crc32.ChecksumIEEE(body))
}

// writeNote makes a note appear whole, under each of the names that is free. The caller syncs dir.
func writeNote[T Success | Binding](dir string, note T, names ...string) error {
	body, err := json.Marshal(note)
	if err != nil {
		return err
	}
	body = append(body, '\n')
	temp := draft.Name(filepath.Join(dir, ".note-"))
	return draft.Place(temp, fmt.Appendf(nil, "%s\n%s", noteHeader(body), body), draft.Options{Sync: true}, func() error {
		storedir.Share(temp) // Root may collect for a user, who must be able to read it.
		for _, name := range names {
			if err := os.Link(temp, filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		return nil
	})
}

// readNote returns nil for a note that does not exist.
func readNote[T Success | Binding](path string) (*T, error) {
	data, err := readRecord(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, &RecordError{path, err}
	}
	note := new(T)
	header, body, _ := bytes.Cut(data, []byte("\n"))
	if string(header) != noteHeader(body) || json.Unmarshal(body, note) != nil {
		return nil, &RecordError{path, errors.New("it is damaged, or from a later version")}
	}
	return note, nil
}
