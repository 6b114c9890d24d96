//go:build unix

package staged

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/fileaccess"
)

// IsReadOnly reports whether the file at path is marked read-only, or is not this
// user's to write in place.
func IsReadOnly(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.Mode()&0o222 == 0 || errors.Is(unix.Access(path, unix.W_OK), unix.EACCES))
}

// copyAccess gives f the access of the file that it replaces, if there is one.
func (d dir) copyAccess(name string, f *os.File) (ownerChanged bool, _ error) {
	var old, own unix.Stat_t
	if replaces, err := d.replaces(name, &old); !replaces {
		return false, err
	}
	access, err := fileaccess.Read(d.fd, filepath.Join(d.path, name), &old)
	if err == nil {
		err = access.Apply(f)
	}
	if err == nil {
		err = d.fail("stat", name, unix.Fstat(int(f.Fd()), &own))
	}
	return own.Uid != old.Uid, err
}
