// Package draft makes a file appear whole. The content is written under a temporary name, as a
// draft, and the finished draft is then renamed or linked to its real name. A reader, or a process
// that comes after a crash, therefore finds all of the content or none.
//
// The new name survives a power failure only once the caller has synced its directory.
package draft

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
)

// Options say how a draft is written.
type Options struct {
	// Sync makes the content durable before the file gets its name.
	Sync bool
	// Overwrite is for a name that only one writer can have at a time. It reuses a draft
	// that an earlier writer left there.
	Overwrite bool
	// Prepare, if set, is called on the new file while it is still empty, as to set its permissions.
	Prepare func(*os.File) error
}

// Name returns a path for a draft: prefix, and a random ending.
func Name(prefix string) string {
	return fmt.Sprintf("%s%016x%016x", prefix, rand.Uint64(), rand.Uint64())
}

// Create writes a private file at name, and closes it. If it fails after it has opened the file,
// it removes that.
func Create(name string, data []byte, opts Options) error {
	ifTaken := os.O_EXCL
	if opts.Overwrite {
		ifTaken = os.O_TRUNC
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|ifTaken, 0o600)
	if err != nil {
		return err
	}
	if opts.Prepare != nil {
		err = opts.Prepare(f)
	}
	if err == nil {
		_, err = f.Write(data)
	}
	if err == nil && opts.Sync {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(name)
	}
	return err
}

// Replace writes a draft at name, and renames it onto path.
func Replace(name, path string, data []byte, opts Options) error {
	if err := Create(name, data, opts); err != nil {
		return err
	}
	err := os.Rename(name, path)
	if err != nil {
		_ = os.Remove(name)
	}
	return err
}

// Place writes a draft at name, calls place to link it to its real names, and removes the draft's
// own name. Unlike a rename, a link fails rather than replace a file.
func Place(name string, data []byte, opts Options, place func() error) error {
	if err := Create(name, data, opts); err != nil {
		return err
	}
	defer func() { _ = os.Remove(name) }()
	return place()
}
