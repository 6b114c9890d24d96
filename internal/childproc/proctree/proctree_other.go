//go:build !linux

package proctree

import (
	"errors"
	"syscall"
)

var errNotLinux = errors.New("only Linux has it")

// CheckSubreaper returns an error: no process can adopt orphans here.
func CheckSubreaper() error { return errNotLinux }

// CheckLimitMark returns an error: there is no limit on file locks to put a mark in.
func CheckLimitMark() error { return errNotLinux }

// CheckPidfd returns an error: there are no pidfds.
func CheckPidfd() error { return errNotLinux }

// CheckProc returns an error: there is no /proc.
func CheckProc() error { return errNotLinux }

// CheckNamespaceEnded returns an error: there are no PID namespaces.
func (Marks) CheckNamespaceEnded(Process) error { return errNotLinux }

// IsWriting is false: only on Linux are another process's open files looked at.
func (Process) IsWriting(string) bool { return false }

// RemoveTempDir has nothing to remove: only a sandbox has such a directory.
func (Marks) RemoveTempDir() error { return nil }

// CheckCgroup returns an error: there are no control groups.
func CheckCgroup() error { return errNotLinux }

// WithCgroup returns m, and the error of CheckCgroup.
func (m Marks) WithCgroup() (Marks, error) { return m, errNotLinux }

// StartInCgroup only calls fork.
func (Marks) StartInCgroup(_ *syscall.SysProcAttr, fork func() error) error { return fork() }

// CgroupIsEmpty is false: no tree has a control group.
func (Marks) CgroupIsEmpty() bool { return false }

// RemoveCgroup has nothing to remove.
func (Marks) RemoveCgroup() {}

// LeaveCgroup has nothing to leave.
func (Marks) LeaveCgroup() {}

// AnswerCopyRequests does nothing, since no keeper can copy connections.
func AnswerCopyRequests(func()) {}

// AskKeepersToCopy does nothing, for the same reason.
func AskKeepersToCopy([]Process) {}

// Handles is false: only on Linux are another process's handlers looked at.
func (Process) Handles(syscall.Signal) bool { return false }

// WhileFrozen only calls do.
func (Process) WhileFrozen(do func()) { do() }
