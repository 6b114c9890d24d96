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
	paths := []string{run.Dir()}
	for _, root := range slices.Compact(slices.Sorted(slices.Values(append(roots, run.Journal().Workspaces())))) {
		paths = append(paths, d.workspacesIn(root)[run.ID]...)
	}
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil {
			_, device := roomOf(info)
			bytes += sizeOf(path, info, device)
		}
	}
	return bytes
}

func (d *disk) workspacesIn(root string) map[string][]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if byRun, ok := d.workspaces[root]; ok {
		return byRun
	} else if d.workspaces == nil {
		d.workspaces = map[string]map[string][]string{}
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
