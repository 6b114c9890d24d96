package journal

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/storedir"
)

// An attempt that is not settled has the empty file .open/RUN.EPOCH in the journal, so that those which run
// can be found without reading every run. It is not synced, since nothing runs after a power failure. So a
// recovery must not go by it. A journal that a group shares has no such index.

func (j Journal) indexDir() string { return filepath.Join(j.dir, ".open") }

func (a Attempt) indexName() string { return a.RunID + "." + strconv.Itoa(a.Epoch) }

// MayRun returns the sorted ids of the runs that may have a process.
func (j Journal) MayRun() ([]string, error) {
	names, err := os.ReadDir(j.indexDir())
	if err != nil || j.forGroup() {
		return j.Runs()
	}
	var ids []string
	for _, name := range names {
		if a, ok := j.indexed(name.Name()); ok {
			ids = append(ids, a.RunID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (j Journal) indexed(name string) (Attempt, bool) {
	dot := strings.LastIndexByte(name, '.')
	epoch, err := strconv.Atoi(name[dot+1:])
	return j.Run(name[:max(dot, 0)]).Attempt(epoch), err == nil && dot > 0
}

func (a Attempt) lacksProof() bool {
	return !storedir.IsMissing(a.Dir) && storedir.IsMissing(filepath.Join(a.Dir, Proof{}.name())) && storedir.IsMissing(filepath.Join(a.Dir, Abandoned{}.name()))
}

func (a Attempt) addToIndex() error {
	j := a.Journal()
	if j.forGroup() {
		return nil
	}
	path := filepath.Join(j.indexDir(), a.indexName())
	err := os.WriteFile(path, nil, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = j.createIndex(); err == nil {
			err = os.WriteFile(path, nil, 0o600)
		}
	}
	return err
}

func (a Attempt) removeFromIndex() {
	_ = os.Remove(filepath.Join(a.Journal().indexDir(), a.indexName()))
}

// createIndex makes the index appear whole, with the attempts that are open already.
func (j Journal) createIndex() error {
	ids, err := j.Runs()
	draft := j.indexDir() + "-" + rand.Text()
	defer func() { _ = removeFlat(draft) }()
	if err = errors.Join(err, os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	for _, id := range ids {
		if latest, _ := j.Run(id).Latest(); latest > 0 && j.Run(id).Attempt(latest).lacksProof() && err == nil {
			err = os.WriteFile(filepath.Join(draft, j.Run(id).Attempt(latest).indexName()), nil, 0o600)
		}
	}
	if err == nil {
		err = os.Rename(draft, j.indexDir())
	}
	if !storedir.IsMissing(j.indexDir()) { // A rival may have been first.
		return nil
	}
	return err
}

// TidyIndex removes what a kill has left: entries of attempts that are settled or gone, and drafts of the index.
func (j Journal) TidyIndex() {
	if storedir.IsMissing(j.indexDir()) { // A draft may yet become it.
		return
	}
	names, _ := list(j.dir)
	for _, name := range names {
		if path := filepath.Join(j.dir, name); strings.HasPrefix(path, j.indexDir()+"-") {
			_ = removeFlat(path)
		}
	}
	names, _ = list(j.indexDir())
	for _, name := range names {
		if a, ok := j.indexed(name); ok && !a.lacksProof() {
			a.removeFromIndex()
		}
	}
}
