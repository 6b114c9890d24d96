// Package staged replaces a file in a way that another process can call off.
//
// The content goes into a temporary file, which is then renamed onto the target. Whoever removes
// the temporary file first makes the kernel refuse that rename, however long the writer has been
// frozen. The file may have been moved away at that moment and come back later, so on Unix the
// rename also needs a permit: a directory in the store, which the other process removes too.
package staged

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// ErrRevoked means that the write was called off before its rename.
var ErrRevoked = errors.New("the temporary file was removed, as by a later write, or its directory moved")

// ErrNotRegular means that the target is a directory, a device or the like.
var ErrNotRegular = errors.New("it is not a regular file")

const tempPrefix, tempSuffix = ".fencepost-", ".tmp"

// A Temp says where a temporary file is. The file's name is made from the ID, so even a damaged
// record cannot make Revoke delete an ordinary file.
type Temp struct {
	Dir    string
	DirIno uint64
	ID     uint64
}

func (t Temp) name() string { return fmt.Sprintf("%s%016x%s", tempPrefix, t.ID, tempSuffix) }

// The ID of a conditional write starts with conditionalMark, since the lease log has no field for
// that. Any other write gets such an ID by chance once in 16 million times, and then merely waits
// for earlier writes when it need not.
const (
	conditionalMark  = 0x696673
	conditionalShift = 40
)

func newID(conditional bool) uint64 {
	if conditional {
		return conditionalMark<<conditionalShift | rand.Uint64N(1<<conditionalShift)
	}
	return rand.Uint64()
}

// Conditional reports whether the write depends on the content that it replaces.
func (t Temp) Conditional() bool { return t.ID>>conditionalShift == conditionalMark }

// Path returns the temporary file's path.
func (t Temp) Path() string { return filepath.Join(t.Dir, t.name()) }

// PermitDir returns the directory in which a store has the permits of its writes in flight.
func PermitDir(store string) string { return filepath.Join(store, "writes") }

// IsTempName reports whether name looks like a temporary file's.
func IsTempName(name string) bool {
	return strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// Revoke makes sure that the rename has either happened or never will.
func (t Temp) Revoke() error {
	if !filepath.IsAbs(t.Dir) {
		return fmt.Errorf("%q is not an absolute path", t.Dir)
	}
	return remove(t.Path())
}

// RevokeIn is Revoke for a process that may see the writer's directory at another path, dir. It
// first checks that dir is that directory, since a file that is missing from any other proves
// nothing.
func (t Temp) RevokeIn(dir string) error {
	if ino, err := inodeOf(dir); err != nil || ino != t.DirIno {
		return fmt.Errorf("cannot find %q from here", t.Dir)
	}
	t.Dir = dir
	return t.Revoke()
}

// A File is new content on its way to a target.
type File struct {
	Temp Temp
	// OwnerChanged is set by Finish if the target has an owner that this user cannot give to a file.
	OwnerChanged bool

	content *os.File
	unsent  int      // the bytes since the disk was last told to begin
	permit  *permit  // nil if the write has none
	dirs    []dir    // pinned, from the root to the deepest that exists
	missing []string // the directories still to be made
	base    string
}

// Create starts to replace target, an absolute path with no links in it. It opens each directory on
// the way without following links, and keeps it open, so a directory that is swapped for a link
// cannot send the write elsewhere. The caller must call Close.
func Create(target string, conditional bool) (_ *File, err error) {
	volume := filepath.VolumeName(target) + string(filepath.Separator)
	names := strings.Split(strings.TrimPrefix(target, volume), string(filepath.Separator))
	f := &File{base: names[len(names)-1], missing: names[:len(names)-1]}
	if f.base == "" {
		return nil, ErrNotRegular
	}
	defer func() {
		if err != nil {
			f.Close()
		}
	}()
	next, err := openVolume(volume)
	for err == nil {
		f.dirs = append(f.dirs, next)
		if len(f.missing) == 0 {
			break
		}
		if next, err = next.child(f.missing[0]); err == nil {
			f.missing = f.missing[1:]
		}
	}
	if err != nil && (len(f.dirs) == 0 || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}

	// Missing parents are made only by Commit, so that a refused write leaves none behind.
	parent := f.parent()
	f.Temp = Temp{Dir: parent.path, ID: newID(conditional)}
	if f.Temp.DirIno, err = inodeOf(parent.path); err != nil {
		return nil, err
	}
	if f.content, err = parent.createTemp(f.Temp.name(), f.replaced()); err != nil {
		return nil, err
	}
	return f, nil
}

// Replace gives target that content in one durable step, for a writer that nobody has to
// call off. It takes a path as Create does.
func Replace(target, content string) error { return ReplaceOrCreate(target, []byte(content), 0) }

// ReplaceOrCreate is Replace, with the permissions that a new file gets, or 0 for the usual ones.
func ReplaceOrCreate(target string, content []byte, mode fs.FileMode) error {
	f, err := Create(target, false)
	if err != nil {
		return err
	}
	defer f.Close()
	if mode != 0 {
		_ = f.content.Chmod(mode) // Some volumes have no modes. Finish copies those of a file that exists.
	}
	if _, err := f.Write(content); err != nil {
		return err
	}
	if err := f.Finish(); err != nil {
		return err
	}
	if err := f.Commit(); err != nil {
		return err
	}
	return f.Sync()
}

func (f *File) parent() dir { return f.dirs[len(f.dirs)-1] }

// replaced returns the target's name in parent, or "" if it lies deeper.
func (f *File) replaced() string {
	if len(f.missing) > 0 {
		return ""
	}
	return f.base
}

// OpenTarget opens what Commit would replace. Like Commit, it follows no link.
func (f *File) OpenTarget() (*os.File, error) {
	parent := f.parent()
	for _, name := range f.missing { // another writer may have made them since
		next, err := parent.child(name)
		if err != nil {
			return nil, err
		}
		defer next.close()
		parent = next
	}
	target, err := parent.openToRead(f.base)
	if err != nil {
		return nil, err
	}
	info, err := target.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = ErrNotRegular
	}
	if err != nil {
		_ = target.Close()
		return nil, err
	}
	return target, nil
}

// Write adds to the content.
func (f *File) Write(p []byte) (int, error) {
	const batch = 4 << 20
	if f.unsent += len(p); f.unsent > batch { // The disk works while the rest is copied and hashed.
		f.unsent = 0
		dirsync.StartWriting(f.content)
	}
	return f.content.Write(p)
}

// Finish makes the content durable, under the name that Temp gives. It takes the
// target's permissions only now, since they may have changed during a long copy.
func (f *File) Finish() (err error) {
	if f.OwnerChanged, err = f.parent().copyAccess(f.replaced(), f.content); err != nil {
		return err
	}
	if err := f.content.Sync(); err != nil {
		return err
	}
	return errors.Join(f.parent().nameTemp(f.content, f.Temp.name()), f.content.Close())
}

// Commit makes the missing parents and renames the content onto the target. If
// it fails, it takes the parents away again.
func (f *File) Commit() (err error) {
	first := len(f.dirs) - 1
	var made []int // indexes into f.missing
	defer func() {
		for i := len(made) - 1; err != nil && i >= 0; i-- {
			f.unpin(first + made[i] + 1)
			f.parent().rmdir(f.missing[made[i]])
		}
	}()
	for i, name := range f.missing {
		if _, err := os.Lstat(f.Temp.Path()); errors.Is(err, fs.ErrNotExist) {
			return ErrRevoked
		}
		if err := f.parent().mkdir(name); err == nil {
			made = append(made, i)
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
		next, err := f.parent().child(name)
		if err != nil {
			return err
		}
		f.dirs = append(f.dirs, next)
	}
	// The rename names its source by path, as Revoke does, and not through a pinned directory. So
	// if the directory is moved and Revoke finds nothing to remove, the rename finds nothing
	// either.
	if err := f.Hold(); err != nil {
		return err
	}
	defer f.dropPermit()
	return f.parent().renameHere(f.permit, f.Temp.Path(), f.base)
}

func (f *File) dropPermit() {
	if f.permit != nil {
		f.permit.close()
		f.permit = nil
	}
}

// Sync makes a committed write durable.
func (f *File) Sync() error {
	for _, d := range f.dirs[len(f.dirs)-1-len(f.missing):] {
		if err := d.sync(); err != nil {
			return err
		}
	}
	return nil
}

// Close removes the temporary file if it is still there.
func (f *File) Close() {
	f.dropPermit()
	if f.content != nil {
		_ = f.content.Close()
		for _, d := range f.dirs {
			if d.path == f.Temp.Dir {
				d.unlink(f.Temp.name())
			}
		}
	}
	f.unpin(0)
}

func (f *File) unpin(keep int) {
	for _, d := range f.dirs[keep:] {
		d.close()
	}
	f.dirs = f.dirs[:keep]
}
