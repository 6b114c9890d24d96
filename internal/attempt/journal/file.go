package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

// A record's file is two lines: the format and a checksum, then JSON.
const (
	format = "attempt-journal/1"
	// guardedFormat marks an identity record that an earlier release must refuse, as it does any
	// unknown format. Otherwise that release would publish without checking the stamp, overlook
	// what is in the control group or in a covered server, or leave the workspace with the other user.
	guardedFormat = "attempt-journal/2"
	maxRecord     = 64 << 10
)

// A RecordError names a record that cannot be believed.
type RecordError struct {
	Path string
	Err  error
}

func (e *RecordError) Error() string { return fmt.Sprintf("journal record %s: %v", e.Path, e.Err) }
func (e *RecordError) Unwrap() error { return e.Err }

var errDamaged = errors.New("it is damaged")

// header returns a record's first line. The checksum also covers the run, the epoch and the
// record's name, so a proof that is copied to another attempt reads as damaged there.
func (a Attempt) header(version, name string, body []byte) string {
	sum := crc32.ChecksumIEEE(fmt.Appendf(nil, "%s/%d/%s\n%s", a.RunID, a.Epoch, name, body))
	return fmt.Sprintf("%s %08x", version, sum)
}

func formatOf(value record) string {
	id, _ := value.(Identity)
	if s := id.Setup; s != nil && (s.Publish != nil && s.Publish.Stamp != "" || s.Marks.Cgroup != proctree.Cgroup{} || s.User != nil || s.About != nil && len(s.About.Covers) > 0) {
		return guardedFormat
	}
	return format
}

// publish makes a record appear whole and durable, or returns ErrTaken. place
// gives the finished draft its name. On a full volume it uses the room that was set aside.
func publish(a Attempt, value record, place func(draft, path string) error) error {
	err := placeRecord(a, value, place)
	for IsFull(err) && a.MakeRoom() {
		err = placeRecord(a, value, place)
	}
	// Rivals that write the same record may have used that room up for their drafts, and a killed
	// one never gives it back. So delete their drafts. A rival that lives finds its own gone, and
	// tries again here.
	const mostTries = 4
	for try := 0; try < mostTries && (IsFull(err) || lostItsDraft(err)); try++ {
		if IsFull(err) {
			a.removeDrafts(value.name())
		}
		err = placeRecord(a, value, place)
	}
	if err != nil {
		return err
	}
	return a.Sync()
}

func draftPrefix(name string) string { return "." + name + "-" }

func lostItsDraft(err error) bool {
	link, ok := errors.AsType[*os.LinkError](err)
	return ok && errors.Is(link, fs.ErrNotExist)
}

func (a Attempt) removeDrafts(name string) {
	entries, _ := os.ReadDir(a.Dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix(name)) {
			_ = os.Remove(filepath.Join(a.Dir, entry.Name()))
		}
	}
}

func placeRecord(a Attempt, value record, place func(draft, path string) error) error {
	name := value.name()
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// Another user's record would be unreadable to the attempt's owner.
	if err := pin.CheckDir(a.Dir); err != nil {
		return err
	}
	body = append(body, '\n')
	data := fmt.Appendf(nil, "%s\n%s", a.header(formatOf(value), name, body), body)
	if len(data) > maxRecord { // it would read as damaged
		return fmt.Errorf("the %s record would have %d bytes, and may have %d", name, len(data), maxRecord)
	}
	temp := draft.Name(filepath.Join(a.Dir, draftPrefix(name)))
	err = draft.Place(temp, data, draft.Options{Sync: true}, func() error { return place(temp, filepath.Join(a.Dir, name)) })
	if errors.Is(err, fs.ErrExist) {
		return ErrTaken
	}
	return err
}

// load returns nil for a record that does not exist.
func load[T record](a Attempt) (*T, error) {
	value := new(T)
	name := (*value).name()
	path := filepath.Join(a.Dir, name)
	data, err := readRecord(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = decode(a, data, value)
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err != nil {
		return nil, &RecordError{path, err}
	}
	return value, nil
}

func decode[T record](a Attempt, data []byte, value *T) error {
	head, body, _ := bytes.Cut(data, []byte("\n"))
	version, _, _ := strings.Cut(string(head), " ")
	err := errDamaged
	if string(head) == a.header(version, (*value).name(), body) {
		err = json.Unmarshal(body, value)
	}
	switch {
	case version == formatOf(*value):
		return err
	case version != format && strings.HasPrefix(version, "attempt-journal/"):
		return fmt.Errorf("its format %.40q is unknown to this version", version)
	}
	return errDamaged
}

func readRecord(path string) ([]byte, error) {
	// A FIFO in a record's place must not hang us, and a link that leads nowhere
	// must not pass for no record.
	if info, err := os.Lstat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errDamaged
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, maxRecord))
}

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
