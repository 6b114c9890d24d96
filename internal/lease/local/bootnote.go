package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

// A bootNote says what the log cannot about a boot that has used the store. Its JSON
// is a stored format, in boots/. It is not synced: a note that a power failure loses was
// of a boot that is over.
type bootNote struct {
	Boot    string `json:"boot"`
	Machine string `json:"machine"`
	// Masked says that the boot id was a container's.
	Masked bool `json:"masked"`
	// OwnDisk is false if the store was in a folder that another kernel may share.
	OwnDisk bool `json:"ownDisk"`
	// Started is the date at which the boot's clock read zero.
	Started time.Time `json:"started"`
	Written time.Time `json:"written"`
}

func notePath(store, boot string) string {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(boot))
	return filepath.Join(store, "boots", fmt.Sprintf("%016x", sum.Sum64()))
}

// readNote returns nil and no error if the boot left no whole note.
func readNote(store, boot string) (*bootNote, error) {
	data, err := os.ReadFile(notePath(store, boot))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var note bootNote
	if json.Unmarshal(data, &note) != nil || note.Boot != boot {
		return nil, nil
	}
	return &note, nil
}

func (n bootNote) isOnRecord(store string) bool {
	stored, _ := readNote(store, n.Boot)
	return stored != nil && stored.Started.Sub(n.Started).Abs() < dateSlack
}

func (n bootNote) write(store string) error {
	path := notePath(store, n.Boot)
	n.Written = time.Now().UTC()
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := storedir.EnsureSubdir(dir); err != nil {
		return err
	}
	pruneNotes(dir)
	return storedir.ReplaceFile(draft.Name(filepath.Join(dir, "new-")), path, append(data, '\n'))
}

// pruneNotes keeps the newest files, and any that may be in use by a writer.
func pruneNotes(dir string) {
	const kept = 16
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files[min(kept, len(files)):] {
		_ = os.Remove(filepath.Join(dir, file.Name()))
	}
}

// keptItsDate reports whether the note's file has the date at which it was written.
// If not, the store is a copy, and the dates of its files are those of the copying.
func (n bootNote) keptItsDate(store string) bool {
	info, err := os.Stat(notePath(store, n.Boot))
	return err == nil && info.ModTime().Sub(n.Written).Abs() < dateSlack
}
