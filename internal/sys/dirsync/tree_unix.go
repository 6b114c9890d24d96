//go:build unix

package dirsync

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// SyncTree makes root durable, with every file and directory under it. It follows no link.
func SyncTree(root string) error {
	var files, dirs []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		} else if err == nil && entry.Type().IsRegular() {
			files = append(files, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	// To sync the whole volume also waits for what others have written, which only pays for many files.
	const many = 500
	if len(files) >= many && canSyncVolume(dirs) {
		return syncVolume(root, files)
	}
	return onEach(append(files, dirs...), func(fd int, path string) error {
		f := os.NewFile(uintptr(fd), path)
		return cmp.Or(f.Sync(), f.Close())
	})
}

// onEach opens the paths, and gives each descriptor to use, which closes it. It does several at once: a
// file system commits the syncs that wait together in one write.
func onEach(paths []string, use func(fd int, path string) error) error {
	const atOnce = 16
	var group errgroup.Group
	for some := range slices.Chunk(paths, len(paths)/atOnce+1) {
		group.Go(func() error {
			for _, path := range some {
				fd, err := pin.Open(path, unix.O_RDONLY)
				if err == nil {
					err = use(fd, path)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
