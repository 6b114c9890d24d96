package staged

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
)

// IsReadOnly reports whether the file at path could not be written in place.
func IsReadOnly(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o200 == 0
}

// securityOf returns those parts of a file's security, or nil if there is no such file or
// its volume has no access lists.
func (d dir) securityOf(name string, parts windows.SECURITY_INFORMATION) (*windows.SECURITY_DESCRIPTOR, error) {
	var volume uint32
	if name == "" || windows.GetVolumeInformationByHandle(d.handle, nil, 0, nil, nil, &volume, nil, 0) == nil && volume&windows.FILE_PERSISTENT_ACLS == 0 {
		return nil, nil
	}
	var security *windows.SECURITY_DESCRIPTOR
	err := whileBusy(func() error {
		h, err := winfile.Open(filepath.Join(d.path, name), windows.READ_CONTROL, winfile.ShareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_OPEN_REPARSE_POINT)
		if err != nil {
			return err
		}
		defer func() { _ = windows.CloseHandle(h) }()
		security, err = windows.GetSecurityInfo(h, windows.SE_FILE_OBJECT, parts)
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the access list: %w", err)
	}
	return security, nil
}

// copyAccess gives f the access list of the file that it replaces, if there is one, and the
// owner if this user may.
func (d dir) copyAccess(name string, f *os.File) (ownerChanged bool, _ error) {
	old, err := d.securityOf(name, windows.DACL_SECURITY_INFORMATION|windows.OWNER_SECURITY_INFORMATION)
	if old == nil {
		return false, err
	}
	// Without this request, Windows would forget that the list follows its directory's.
	if control, _, _ := old.Control(); control&windows.SE_DACL_AUTO_INHERITED != 0 {
		_ = old.SetControl(windows.SE_DACL_AUTO_INHERIT_REQ, windows.SE_DACL_AUTO_INHERIT_REQ)
	}
	h := windows.Handle(f.Fd())
	if err := windows.SetKernelObjectSecurity(h, windows.DACL_SECURITY_INFORMATION, old); err != nil {
		return false, fmt.Errorf("carry over the access list: %w", err)
	}
	own, err := windows.GetSecurityInfo(h, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err != nil {
		return false, fmt.Errorf("read the owner: %w", err)
	}
	was, _, _ := old.Owner()
	if is, _, _ := own.Owner(); was == nil || is != nil && is.Equals(was) {
		return false, nil
	}
	return setOwner(f.Name(), old) != nil, nil
}

// setOwner opens the file again, since not everyone who may create one may give it away.
func setOwner(path string, from *windows.SECURITY_DESCRIPTOR) error {
	h, err := winfile.Open(path, windows.WRITE_OWNER, winfile.ShareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_OPEN_REPARSE_POINT)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(h) }()
	return windows.SetKernelObjectSecurity(h, windows.OWNER_SECURITY_INFORMATION, from)
}
