//go:build unix

package staged

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A permit is an empty directory in the store. A write names its temporary file by a path that
// leads through the permit, so once that is removed, the kernel refuses the rename. Removing the
// temporary file alone would not be enough: `git stash -u` can have moved it away at that moment,
// and bring it back.
type permit struct {
	// permits is held open. If the store is restored from a copy that has the permit, the write
	// still goes through the old directory, which lacks it.
	permits dir
	name    string
}

// AddPermit creates the write's permit. permits is the path, with no links in it, of the existing
// directory that [PermitDir] names.
func (f *File) AddPermit(permits string) error {
	pinned, err := openVolume(permits)
	if err != nil {
		return err
	}
	f.permit = &permit{pinned, f.Temp.permitName()}
	return pinned.fail("mkdir", f.permit.name, unix.Mkdirat(pinned.fd, f.permit.name, 0o700))
}

// Hold is needed only on Windows.
func (*File) Hold() error { return nil }

// RevokePermit makes sure that a rename which has not begun never will. The caller must then call
// Revoke, for a rename whose path the kernel has already followed through the permit.
func (t Temp) RevokePermit(store string) error {
	path := filepath.Join(PermitDir(store), t.permitName())
	err := unix.Rmdir(path)
	// A read-only volume refuses before it looks.
	if _, statErr := os.Lstat(path); err == nil || isMissing(statErr) {
		return nil
	}
	return dir{}.fail("rmdir", path, err)
}

func (t Temp) permitName() string {
	return strings.TrimSuffix(strings.TrimPrefix(t.name(), tempPrefix), tempSuffix)
}

// source returns a directory and a path from it, which lead to the absolute path only
// while the permit is there.
func (g *permit) source(path string) (int, string) {
	if g == nil {
		return unix.AT_FDCWD, path
	}
	return g.permits.fd, g.name + strings.Repeat("/..", strings.Count(g.permits.path, "/")+1) + path
}

func (g *permit) close() {
	g.permits.rmdir(g.name)
	g.permits.close()
}
