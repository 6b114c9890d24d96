// Package publish puts the output of an attempt in the place of a path, at most once.
//
// Any number of processes may work on one publication, and each may die or be frozen at
// any step. A swap that is repeated undoes itself, and a rename that comes late could
// replace a newer result. So the output waits alone in a staging directory, and its name
// there is the right to move it:
//
//  1. A process reserves it, by renaming it to a name that nobody else will ever use.
//  2. It checks that the name still leads to the output, and not to what a swap left there.
//  3. It renames or swaps that name onto the path.
//
// A rival does not wait, but starts at step 1 itself. The first process then has a name
// that no longer exists, and the kernel refuses its step 3, however late that comes.
// The publication is over once the staging directory has no name left that can be reserved.
package publish

import (
	"errors"
	"path/filepath"
	"time"
)

// ErrNoOutput means that the command created nothing.
var ErrNoOutput = errors.New("the command created no output")

// An ID names a file or a directory, also after a rename or a restart. Its JSON is a
// stored format. It has no device number, since a restart can change that.
type ID struct {
	Ino uint64 `json:"ino,string"`
	// Born tells apart two files that had one inode in turn. It is in nanoseconds since
	// 1970, and 0 where the file system keeps no such time.
	Born int64 `json:"born,string"`
}

// A Publication moves one attempt's output from its Workspace to Path. Both paths are canonical.
type Publication struct {
	Workspace, Path string
	// User is set if the command ran as another user, who must gain none of our rights.
	User *uint32
}

// An Outcome says how a publication ended.
type Outcome struct {
	// Refusal says why the output did not take the path's place. It is nil if it did.
	Refusal error
	// Previous is where the result that was replaced is now, if there was one.
	Previous string
	// OwnerChanged says that the old result had an owner that this user cannot give to the output.
	OwnerChanged bool
}

// Output is what the command is to create. It has the name of the path, since programs
// choose a format by a file's ending.
func (p Publication) Output() string { return filepath.Join(p.Workspace, filepath.Base(p.Path)) }

// A Survey describes a file, or a directory with all that is in it.
type Survey struct {
	// Bytes is the sum of the files' sizes.
	Bytes int64
	// Written is the latest time of modification that is not in the future, and Changed the
	// latest change of any kind.
	Written, Changed time.Time
	// Stamp is a digest that any change alters. It is stored, so the way it is made must stay.
	Stamp string
}

// A Replacement describes an output, and the result whose place it is about to take.
type Replacement struct {
	// OutputBytes is counted only until it is over 1% of the old result's, since no rule asks for more.
	OutputBytes int64
	OldID       ID
	Old         Survey
}

// A Condition is asked just before the output is moved to the path, with nil if nothing
// is there. An error is a reason not to publish.
type Condition func(*Replacement) error
