package staged

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/dirsync"
	"github.com/fencepost/fencepost/internal/sys/winfile"
)

// A dir is a directory held open without FILE_SHARE_DELETE. Nobody can rename or
// replace it meanwhile, so its path keeps leading to it.
type dir struct {
	handle windows.Handle
	path   string
}

func openVolume(path string) (dir, error) { return dir{}.child(path) }

func (d dir) child(name string) (dir, error) {
	path := filepath.Join(d.path, name)
	h, err := winfile.Open(path, windows.FILE_TRAVERSE|windows.FILE_READ_ATTRIBUTES, windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE,
		windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS|windows.FILE_FLAG_OPEN_REPARSE_POINT)
	if err != nil {
		return dir{}, err
	}
	// Lstat calls neither a junction nor a symbolic link a directory.
	info, err := os.Lstat(path)
	if err == nil && !info.IsDir() {
		err = &fs.PathError{Op: "open", Path: path, Err: windows.ERROR_DIRECTORY}
	}
	if err != nil {
		_ = windows.CloseHandle(h)
		return dir{}, err
	}
	return dir{h, path}, nil
}

// createTemp creates a file. If it is to replace the one named like, it has that one's
// access list from the start.
func (d dir) createTemp(name, like string) (*os.File, error) {
	if like != "" {
		if info, err := os.Lstat(filepath.Join(d.path, like)); err == nil && info.Mode()&(fs.ModeDir|fs.ModeSymlink) != 0 {
			return nil, ErrNotRegular
		}
	}
	security, err := d.securityOf(like, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return nil, err
	}
	return winfile.Create(filepath.Join(d.path, name), security)
}

func (d dir) openToRead(name string) (*os.File, error) {
	path := filepath.Join(d.path, name)
	h, err := winfile.Open(path, windows.GENERIC_READ, winfile.ShareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_OPEN_REPARSE_POINT)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(h), path), nil
}

func (dir) nameTemp(*os.File, string) error { return nil }
func (d dir) mkdir(name string) error       { return os.Mkdir(filepath.Join(d.path, name), 0o777) }
func (d dir) rmdir(name string)             { _ = windows.Rmdir(filepath.Join(d.path, name)) }
func (d dir) unlink(name string)            { _ = remove(filepath.Join(d.path, name)) }
func (d dir) close()                        { _ = windows.CloseHandle(d.handle) }
func (d dir) sync() error                   { return dirsync.Sync(d.path) }

func (d dir) renameHere(held *permit, _, name string) error {
	return whileBusy(func() error { return winfile.Rename(held.handle, filepath.Join(d.path, name)) })
}

// remove shares the file with nobody. A writer frozen inside its rename has the
// file open, and could finish after a shared delete, so then remove fails.
func remove(path string) error {
	err := whileBusy(func() error {
		h, err := winfile.Open(path, windows.DELETE, 0, windows.OPEN_EXISTING, windows.FILE_FLAG_DELETE_ON_CLOSE|windows.FILE_FLAG_OPEN_REPARSE_POINT)
		if err != nil {
			return err
		}
		return windows.CloseHandle(h)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// whileBusy retries for a moment, since scanners and indexers open every new file.
func whileBusy(op func() error) error {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		err := op()
		busy := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED) || errors.Is(err, windows.ERROR_DELETE_PENDING)
		if !busy || time.Since(start) > 500*time.Millisecond {
			return err
		}
	}
}

func inodeOf(path string) (uint64, error) {
	h, err := winfile.Open(path, 0, winfile.ShareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS)
	if err != nil {
		return 0, err
	}
	defer func() { _ = windows.CloseHandle(h) }()
	var info windows.ByHandleFileInformation
	err = windows.GetFileInformationByHandle(h, &info)
	return winfile.Index(&info), err
}

// On Windows a permit is a handle by which the temporary file is renamed. While that is open
// nobody can move or remove the file, so a rival cannot miss it: Revoke fails instead.
type permit struct{ handle windows.Handle }

// AddPermit has nothing to do on Windows.
func (*File) AddPermit(string) error { return nil }

// RevokePermit has nothing to do on Windows.
func (Temp) RevokePermit(string) error { return nil }

// Hold keeps the temporary file in its place until Commit. Call it before the last check
// that the write may land.
func (f *File) Hold() error {
	if f.permit != nil {
		return nil
	}
	err := whileBusy(func() error {
		h, err := winfile.OpenToRename(f.Temp.Path())
		if err == nil {
			f.permit = &permit{h}
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return ErrRevoked
	}
	return err
}

func (g *permit) close() { _ = windows.CloseHandle(g.handle) }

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
