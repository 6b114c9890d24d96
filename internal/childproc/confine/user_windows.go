package confine

import (
	"errors"
	"syscall"
)

// No command runs as another user on Windows.

// CredentialIn refuses every attr.
func CredentialIn(syscall.SysProcAttr) (_ *Credential, ok bool) { return nil, false }

// Attr returns no attributes.
func (*Credential) Attr() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

// CheckAccess is not supported.
func (*Credential) CheckAccess(string) error { return errors.ErrUnsupported }

// CheckWrite has no user to check.
func (*Credential) CheckWrite(string) error { return nil }
