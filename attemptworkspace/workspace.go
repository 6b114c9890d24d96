// Package attemptworkspace gives an attempt one fresh, private directory that is
// bound to its fence.
//
// Only a live holder of the fence can [Provision] the directory, so a fenced
// attempt never gets one. Once the attempt is fenced, [Dispose] removes the
// directory if it is still the same one and empty, and otherwise leaves it for a
// person to look at. Nothing here deletes recursively or follows a link.
//
// # What a workspace does not promise
//
//   - It is known only by its name and its inode. A directory that is deleted
//     and made again under that name may get the same inode, and then passes.
//   - A check and the step after it are not atomic. Nothing may rename or replace
//     a workspace while a call runs.
//   - It does not confine a worker, which can write wherever its user can.
//
// On Windows every call that would touch a file returns an error that matches
// [errors.ErrUnsupported].
package attemptworkspace

import (
	"errors"

	"github.com/fencepost/fencepost/attemptfence"
)

// Provision creates the directory <root>/<run id>.<epoch>.<nonce> with mode 0700,
// and returns its ref once it is durable.
//
// The hold must pass [CheckHold]. The root must be reached through no symbolic
// link, belong to this user and be writable by no other. An existing directory
// is never adopted: the error is ErrExists.
func Provision(root string, fence attemptfence.Identity, hold *attemptfence.Hold) (Ref, error) {
	return provision(root, fence, hold)
}

// Check returns nil if ref is the workspace of fence, and its path still leads,
// through a trusted root and no link, to the pinned directory, which this user
// owns and no other can enter. The ref of another fence is ErrInvalidInput.
func Check(ref Ref, fence attemptfence.Identity) error {
	return check(ref, fence)
}

// IsEmpty reports whether the workspace has no entries. It reads only the pinned
// directory: anything else at the path is ErrUnavailable.
func IsEmpty(ref Ref) (bool, error) {
	return isEmpty(ref)
}

// Dispose removes the workspace if it is the pinned directory and is empty. Call
// it only after the attempt is fenced. It is safe to repeat.
//
// An I/O failure is an error, never a verdict, and comes with the zero Disposal.
func Dispose(ref Ref) (Disposal, error) {
	return dispose(ref)
}

// A DisposalState is the verdict of [Dispose].
type DisposalState string

const (
	// Removed means that this call removed the empty workspace.
	Removed DisposalState = "removed"
	// Absent means that nothing is at the workspace's path.
	Absent DisposalState = "absent"
	// Quarantined means that something is there, and was left exactly as it is.
	Quarantined DisposalState = "quarantined"
)

// A Disposal says what became of a workspace. The zero Disposal has no verdict.
type Disposal struct {
	State DisposalState
	// Durable is set with Removed, unless the file system cannot sync a directory.
	Durable bool
	// Path and Reason are set with Quarantined.
	Path, Reason string
}

// CheckHold returns nil only if this process holds exactly this fence right now,
// and the fence's file is still the pinned one.
//
// A hold on another fence, or a nil, zero or copied one, is ErrInvalidInput. A
// released hold or an unusable fence file is ErrNotHeld.
func CheckHold(fence attemptfence.Identity, hold *attemptfence.Hold) error {
	const op = "check hold"
	if err := supported(op, fence.Path()); err != nil {
		return err
	}
	return checkHold(op, fence.Path(), fence, hold)
}

func checkHold(op, path string, fence attemptfence.Identity, hold *attemptfence.Hold) error {
	fail := func(code Code, cause error) error { return &Error{Op: op, Path: path, Code: code, Err: cause} }
	held, genuine := hold.Identity()
	if !genuine {
		return fail(ErrInvalidInput, errors.New("the hold is nil, zero or a copy"))
	}
	if held != fence {
		return fail(ErrInvalidInput, errors.New("the hold is on another fence"))
	}
	if err := hold.Err(); err != nil {
		return fail(ErrNotHeld, err)
	}
	// ErrInUse comes only after the path has been checked against the pin.
	probe, err := attemptfence.TryAcquire(fence)
	switch {
	case errors.Is(err, attemptfence.ErrInUse):
		return nil
	case err == nil:
		return fail(ErrNotHeld, errors.Join(errors.New("the hold ended during the check"), probe.Release()))
	case errors.Is(err, attemptfence.ErrStorage):
		return fail(ErrUnavailable, err)
	}
	return fail(ErrNotHeld, err)
}
