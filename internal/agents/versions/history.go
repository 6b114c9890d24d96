package versions

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// How says what gave a file its content.
type How string

// The ways.
const (
	// Found is a content that no agent is known to have written.
	Found    How = "found"
	Edit     How = "edit"
	Command  How = "command"
	Restored How = "restore"
)

// A record is one line of a file's history. The zero record stands for a damaged line.
type record struct {
	path string
	// tree is the top of the working tree that the file was in, or "".
	tree string
	at   time.Time
	// digest is "" if the file was missing.
	digest, gitID string
	bytes         int64
	mode          fs.FileMode
	how           How
	// by is the id of the holder that wrote it, if that is known.
	by string
	// from is the id of the version that was restored.
	from string
	// destroys says that the version before this one is lost.
	destroys bool
}

// idPrefix is how much of an id is the start of its history's name.
const idPrefix = 4

func (r record) id() string {
	return nameOf(r.path)[:idPrefix] + nameOf(r.path + strconv.FormatInt(r.at.UnixNano(), 10) + r.digest)[:8]
}

func (r record) damaged() bool { return r.path == "" }

func (r record) line() line {
	return line{
		strconv.FormatInt(r.at.UnixNano(), 10), r.digest, r.gitID, strconv.FormatInt(r.bytes, 10), strconv.FormatUint(uint64(r.mode), 8),
		string(r.how), r.by, r.from, strconv.FormatBool(r.destroys), r.tree, r.path,
	}
}

func recordOf(l line) record {
	if len(l) != 11 {
		return record{}
	}
	// The line has passed its checksum.
	at, _ := strconv.ParseInt(l[0], 10, 64)
	size, _ := strconv.ParseInt(l[3], 10, 64)
	mode, _ := strconv.ParseUint(l[4], 8, 32)
	return record{
		at: time.Unix(0, at), digest: l[1], gitID: l[2], bytes: size, mode: fs.FileMode(mode),
		how: How(l[5]), by: l[6], from: l[7], destroys: l[8] == "true", tree: l[9], path: l[10],
	}
}

// A history is the records of one file, oldest first.
type history []record

func (s Store) historyPath(path string) string { return s.path(historyDir, nameOf(path)) }

func readHistory(file string) (history, error) {
	lines, err := readLines(file)
	return historyOf(lines), err
}

func historyOf(lines []line) history {
	h := make(history, len(lines))
	for i, l := range lines {
		h[i] = recordOf(l)
	}
	return h
}

// last returns the newest record that is sound, or the zero record.
func (h history) last() record {
	for _, r := range slices.Backward(h) {
		if !r.damaged() {
			return r
		}
	}
	return record{}
}

// isLost reports whether something replaced the version at an index unseen.
func (h history) isLost(i int) bool { return i+1 < len(h) && h[i+1].destroys }

// lastBytes is more than all but the longest paths need for a line, and recentBytes is enough for the steps that are looked at.
const (
	lastBytes   = 4 << 10
	recentBytes = 24 << 10
)

// recent returns the records in the last bytes of a file's history, or more if those have none, and the history's size.
func (s Store) recent(path string, bytes int64) (history, int64, error) {
	f, size, err := storedir.OpenRegular(s.historyPath(path), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	defer func() { _ = f.Close() }()
	for offset := max(0, size-bytes); ; offset = 0 {
		tail, err := readFrom(f, offset, size)
		// The first line may be a part of one. It then counts as damaged, and so tells nothing of what came before.
		if h := historyOf(decodeLines(tail)); err != nil || len(h) > 1 || offset == 0 {
			return h, size, err
		}
	}
}

// lastRecord returns the record at the end of a file's history, or the zero record, and the history's size.
func (s Store) lastRecord(path string) (record, int64, error) {
	h, size, err := s.recent(path, lastBytes)
	if len(h) == 0 {
		return record{}, size, err
	}
	return h[len(h)-1], size, err
}

// histories returns the histories whose names have a prefix, by the paths of their own files.
func (s Store) histories(prefix string) (map[string]history, error) {
	files, err := s.files(historyDir)
	if err != nil {
		return nil, err
	}
	all := map[string]history{}
	for _, file := range files {
		if strings.HasPrefix(filepath.Base(file), prefix) {
			if all[file], err = readHistory(file); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

// beneath returns the history of a file, or those of the files beneath a directory. "" stands for all.
func (s Store) beneath(path string) (found []history, _ error) {
	own, err := readHistory(s.historyPath(path))
	if info, statErr := os.Lstat(path); err != nil || len(own) > 0 && (statErr != nil || !info.IsDir()) {
		return []history{own}, err
	}
	all, err := s.histories("")
	for _, h := range all {
		if path == "" || realpath.Within(path, h.last().path) {
			found = append(found, h)
		}
	}
	slices.SortFunc(found, func(a, b history) int { return cmp.Compare(a.last().path, b.last().path) })
	return found, err
}

// A Version is one saved content of a file.
type Version struct {
	ID    string    `json:"id" jsonschema:"The version's id."`
	Path  string    `json:"path" jsonschema:"The file's absolute path."`
	At    time.Time `json:"at" jsonschema:"When it was saved."`
	By    string    `json:"by" jsonschema:"The id of the holder that wrote it, or empty if that is not known."`
	How   How       `json:"how" jsonschema:"What wrote it: edit, command, restore, or found if that is not known."`
	Bytes int64     `json:"bytes" jsonschema:"Its size."`
	Lost  bool      `json:"lost,omitempty" jsonschema:"True if something replaced it unseen."`
}

func (h history) version(i int) Version {
	r := h[i]
	return Version{ID: r.id(), Path: r.path, At: r.at.UTC(), By: r.by, How: r.how, Bytes: r.bytes, Lost: h.isLost(i)}
}

// Log lists the versions of a file, of the files beneath a directory, or with "" of all, newest
// first. It also counts the lines that are too damaged to list.
func (s Store) Log(path string) (list []Version, damaged int, _ error) {
	histories, err := s.beneath(path)
	list = []Version{}
	for _, h := range histories {
		for i, r := range slices.Backward(h) {
			if r.damaged() {
				damaged++
			} else if r.digest != "" {
				list = append(list, h.version(i))
			}
		}
	}
	if len(histories) > 1 { // One history is in order even if the clock was set back.
		slices.SortStableFunc(list, func(a, b Version) int { return b.At.Compare(a.At) })
	}
	return list, damaged, err
}

func (h history) index(id string) int {
	return slices.IndexFunc(h, func(r record) bool { return r.digest != "" && r.id() == id })
}

// Show returns a version's content.
func (s Store) Show(id string) ([]byte, error) {
	histories, err := s.histories(id[:min(len(id), idPrefix)])
	for _, h := range histories {
		if i := h.index(id); i >= 0 {
			return s.contentOf(h[i])
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("%w has the id %.40q; `fencepost log` has the ids, of 12 characters each", ErrNoVersion, id))
}

func (s Store) contentOf(r record) ([]byte, error) {
	content, err := s.load(r.digest)
	if err != nil {
		return nil, fmt.Errorf("version %s of %q is %w", r.id(), r.path, err)
	}
	return content, nil
}
