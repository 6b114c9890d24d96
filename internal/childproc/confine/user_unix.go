//go:build unix

package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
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
