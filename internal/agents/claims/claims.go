// Package claims says what the leases that agents' hooks take mean to everyone else: which files they
// hold, and when a rival may end one.
package claims

import (
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
)

// Reason is that of a hook's claim. It tells those from the claims that an agent makes on purpose.
const Reason = "editing it until its turn ends"

// OverrideVariable, set to 1, lets a command reach the files that others hold.
const OverrideVariable = "FENCEPOST_OVERRIDE"

// IsOverridden reports whether this process has that variable.
func IsOverridden() bool { return os.Getenv(OverrideVariable) == "1" }

// InheritedToken returns the token of the `fencepost run` that this process is under, or 0.
func InheritedToken() service.Token {
	token, _ := strconv.ParseInt(os.Getenv("FENCEPOST_TOKEN"), 10, 64)
	return service.Token(token)
}

// An agent may edit a file under another's claim on a directory, if the file is in a working tree of
// its own there, or the agent was started under that claim. The store would refuse a claim on such a
// file. So wherever that could happen, agents keep one another out with an edit lock, which is a lock
// named after the file.
const editLockPrefix = "editing:"

// EditLock returns the lock for a file, unless its path is too long for a lock's name.
func EditLock(key rules.Key) (rules.Key, bool) {
	lock, err := rules.LockKey(editLockPrefix + key.Label)
	return lock, err == nil
}

// PathOf returns the path in the label of a file or of an edit lock.
func PathOf(label string) string { return strings.TrimPrefix(label, editLockPrefix) }

// KeysOf resolves the paths, and leaves out any that cannot be resolved.
func KeysOf(paths []string) (keys []rules.Key) {
	for _, path := range paths {
		if key, err := resolve.Path(path); err == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// Files yields the files that a lease holds, directly or through their edit locks.
func Files(l *service.Lease) iter.Seq[rules.Key] {
	return func(yield func(rules.Key) bool) {
		for _, key := range l.Keys {
			if path := PathOf(key.Label); path != key.Label && key.Kind == rules.KindLock {
				key, _ = resolve.Path(path) // After a failure it is no file.
			}
			if key.Kind == rules.KindFile && !yield(key) {
				return
			}
		}
	}
}

// HasFile reports whether test passes for one of a lease's files.
func HasFile(l *service.Lease, test func(rules.Key) bool) bool {
	for key := range Files(l) {
		if test(key) {
			return true
		}
	}
	return false
}

// IsAround reports whether held is a directory of the main working tree that contains the nested
// working tree. A claim on it is not meant for the nested one.
func IsAround(held rules.Key, tree storedir.Worktree) bool {
	return tree.IsNested() && held.Label != tree.Root &&
		rules.Covers(held, rules.FileKey(tree.Root, held.Folded)) && rules.Covers(rules.FileKey(tree.Main, held.Folded), held)
}

// Silence is how long a holder may go without a hook, and with no call under way, before a rival
// gets its files. Not every agent reports that its user has stopped it.
const Silence = time.Minute

// A Rival wants files that others may hold in a store.
type Rival struct {
	// Holder is its id, or "", and Owner its name.
	Holder, Owner string
	Leases        *service.Store
	Register      holders.Register
}

// IsAbandoned reports whether a hook made a lease for a holder that has since fallen silent.
func IsAbandoned(r holders.Register, l *service.Lease) bool {
	if l.Why != Reason {
		return false
	}
	e, found := r.Find(l.Holder)
	return found && e.IsSilentFor(Silence)
}

// Take ends a lease if it is abandoned, leaves its holder a note, and reports whether it did.
func (r Rival) Take(l *service.Lease) bool {
	if holders.Includes(l.Holder, r.Holder) || !IsAbandoned(r.Register, l) ||
		r.Leases.Break(context.Background(), l.Token, r.Owner, "its holder was silent for a minute") != nil {
		return false
	}
	e, _ := r.Register.Find(l.Holder)
	for key := range Files(l) {
		// Without the note, the holder still hears of a change when it next edits the file.
		_ = e.LeaveNote(key.Label, fmt.Sprintf("your claim on %.300q ended after a minute without a call, and %.300q has taken the file. Read it again before you edit it.", key.Label, r.Owner))
	}
	return true
}

// TakeWhileWaiting is Take for each lease that has one of the files, or a file beneath it. It returns
// after a first look, and looks again each second while a hook's claim is in the way of a caller
// that waits for some time. The paths are absolute.
func (r Rival) TakeWhileWaiting(paths []string, wait time.Duration) {
	if len(paths) > 0 && r.Register.Exists() {
		r.TakeFiles(KeysOf(paths), wait)
	}
}

// TakeFiles is TakeWhileWaiting for paths that are resolved.
func (r Rival) TakeFiles(files []rules.Key, wait time.Duration) {
	leases, _, _ := r.Leases.Status(context.Background()) // The claim that follows reports a failure.
	remaining := false
	for i := range leases {
		if l := &leases[i]; l.Why == Reason && !holders.Includes(l.Holder, r.Holder) && HasFile(l, func(held rules.Key) bool {
			return slices.ContainsFunc(files, func(key rules.Key) bool { return rules.Overlaps(key, held) })
		}) {
			remaining = !r.Take(l) || remaining
		}
	}
	if remaining && wait > time.Second {
		time.AfterFunc(time.Second, func() { r.TakeFiles(files, wait-time.Second) })
	}
}
