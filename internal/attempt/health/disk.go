package health

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attemptid"
)

// A disk measures runs. It lists each root of workspaces once.
type disk struct {
	mu sync.Mutex
	// workspaces has their paths by root, and then by run id.
	workspaces map[string]map[string][]string
}

// usedBy returns the room that a run's directory takes, and its workspaces in the store or in one of the roots.
func (d *disk) usedBy(run journal.Run, roots []string) (bytes int64) {
	bytes = sizeOfRun(run)
	for _, root := range slices.Compact(slices.Sorted(slices.Values(append(roots, run.Journal().Workspaces())))) {
		for _, path := range d.workspacesIn(root)[run.ID] {
			bytes += sizeAt(path)
		}
	}
	return bytes
}

// mostLogs is how many of a run's logs are measured. A run that keeps the default number has fewer.
const mostLogs = 128

// sizeOfRun takes the records of all settled attempts to be as large as those of one. In a long
// history, it also takes each log that it measures to stand for its neighbours.
func sizeOfRun(run journal.Run) (bytes int64) {
	epochs, _ := run.Epochs()
	if len(epochs) < 3 {
		return sizeAt(run.Dir())
	}
	last, sample := run.Attempt(epochs[len(epochs)-1]), run.Attempt(epochs[len(epochs)-2])
	records := sizeAt(sample.Dir) - sizeAt(sample.LogPath())
	for alike := range slices.Chunk(epochs[:len(epochs)-1], len(epochs)/mostLogs+1) {
		bytes += int64(len(alike)) * (records + sizeAt(run.Attempt(alike[0]).LogPath()))
	}
	return bytes + sizeAt(last.Dir) + sizeAt(filepath.Join(run.Dir(), "once"))
}

func sizeAt(path string) int64 {
	info, err := os.Lstat(path)
	if err != nil {
		return 0
	}
	_, device := roomOf(info)
	return sizeOf(path, info, device)
}

func (d *disk) workspacesIn(root string) map[string][]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if byRun, ok := d.workspaces[root]; ok {
		return byRun
	}
	byRun := map[string][]string{}
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if id, epoch := attemptid.SplitWorkspaceName(entry.Name()); epoch > 0 {
			byRun[id] = append(byRun[id], filepath.Join(root, entry.Name()))
		}
	}
	d.workspaces[root] = byRun
	return byRun
}

// sizeOf follows no link, stays on one device, and leaves out what it cannot read. It opens only
// directories: to close a fence's file would end this process's hold on it.
func sizeOf(path string, info fs.FileInfo, device uint64) int64 {
	bytes, on := roomOf(info)
	if on != device {
		return 0
	} else if !info.IsDir() {
		return bytes
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += sizeOf(path+string(filepath.Separator)+entry.Name(), info, device)
		}
	}
	return bytes
}
