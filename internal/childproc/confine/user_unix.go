//go:build unix

package confine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"syscall"
)

// CredentialIn returns the user that attr names, or nil. ok is false if attr asks for anything else.
func CredentialIn(attr syscall.SysProcAttr) (_ *Credential, ok bool) {
	user := attr.Credential
	attr.Credential = nil
	if ok = reflect.ValueOf(attr).IsZero(); user == nil {
		return nil, ok
	}
	return &Credential{user.Uid, user.Gid, user.Groups, user.NoSetGroups}, ok
}

// Attr returns the attributes that start a process as the user, or as ourselves if c is nil.
func (c *Credential) Attr() *syscall.SysProcAttr {
	if c == nil {
		return &syscall.SysProcAttr{}
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: c.UID, Gid: c.GID, Groups: c.Groups, NoSetGroups: c.KeepGroups}}
}

// CheckAccess returns an error if the user may not enter a directory. Only the kernel knows all
// of its rules, so a child of that user tries to, and then fails to execute an empty path.
func (c *Credential) CheckAccess(dir string) error {
	_, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Dir: dir, Sys: c.Attr()})
	if errors.Is(err, syscall.EACCES) {
		return fmt.Errorf("user %d cannot enter %s: %w", c.UID, dir, fs.ErrPermission)
	}
	return nil
}

// CheckWrite returns an error unless the user may reach a file, and its mode lets that user write to it.
func (c *Credential) CheckWrite(path string) error {
	path, err := filepath.EvalSymlinks(path)
	var stat syscall.Stat_t
	if err = cmp.Or(err, syscall.Stat(path, &stat), c.CheckAccess(filepath.Dir(path))); err != nil {
		return err
	}
	bits := stat.Mode
	if stat.Uid == c.UID {
		bits >>= 6
	} else if stat.Gid == c.GID || slices.Contains(c.Groups, stat.Gid) {
		bits >>= 3
	}
	if bits&0o2 == 0 && c.UID != 0 && int(c.UID) != os.Geteuid() {
		return fmt.Errorf("user %d cannot write to %s: %w", c.UID, path, fs.ErrPermission)
	}
	return nil
}
