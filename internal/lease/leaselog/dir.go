package leaselog

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// A Dir is the directory of segments. Tests stand in for it to stop a process,
// fail a call or cut the power between any two steps.
type Dir interface {
	Path() string
	// List returns no names and no error if the directory does not exist.
	List() ([]string, error)
	// Open never creates the file.
	Open(name string) (File, error)
	// Create makes an empty file under a name that is not in use.
	Create(name string) error
	// CreateRoot makes the directory, durably, and an empty file, unless they exist.
	CreateRoot(name string) error
	Remove(name string) error
	Sync() error
}

// A File is an open segment.
type File interface {
	io.ReaderAt
	io.Closer
	// Append writes once, at the end, with no other append in between. An error
	// means that the last byte was not written.
	Append(frame []byte) error
	// Stat returns the file's size, and whether its path still leads to it.
	Stat() (size int64, named bool, err error)
	Sync() error
}

type osDir struct {
	path  string
	local bool // the volume has passed storedir.CheckVolume
}

func (d *osDir) Path() string { return d.path }

func (d *osDir) List() ([]string, error) {
	f, err := openDir(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	if err := d.checkVolume(); err != nil {
		return nil, err
	}
	return f.Readdirnames(0)
}

func (d *osDir) checkVolume() (err error) {
	if !d.local {
		err = storedir.CheckVolume(d.path)
		d.local = err == nil
	}
	return err
}

func (d *osDir) Open(name string) (File, error) { return openSegment(filepath.Join(d.path, name)) }

func (d *osDir) Create(name string) error {
	path := filepath.Join(d.path, name)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	storedir.Share(path)
	return f.Close()
}

func (d *osDir) CreateRoot(name string) error {
	if err := d.checkVolume(); err != nil {
		return err
	}
	if err := storedir.EnsureSubdir(d.path); err != nil {
		return err
	}
	store := filepath.Dir(d.path)
	if err := dirsync.Sync(store); err != nil {
		return err
	}
	// The store's parent is the user's, and need not be readable.
	if err := dirsync.Sync(filepath.Dir(store)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := d.Create(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (d *osDir) Remove(name string) error { return os.Remove(filepath.Join(d.path, name)) }

func (d *osDir) Sync() error { return dirsync.Sync(d.path) }
