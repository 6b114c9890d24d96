package storedir

import (
	"os"
	"path/filepath"
)

// IsCopy reports whether a record found in the directory here was copied from
// origin, where it says that it was written. What it names then belongs to the
// original. A directory that was moved, or is mounted twice, is no copy.
func IsCopy(here, origin string) bool {
	if here == origin {
		return false
	}
	ours, ourErr := os.Stat(here)
	theirs, theirErr := os.Stat(origin)
	return ourErr == nil && theirErr == nil && !os.SameFile(ours, theirs) && !IsSecondMount(here, origin)
}

// IsSecondMount reports whether two directories that look different are one, of which
// at least one path goes through a file system such as bindfs. Locks taken through one
// are not seen through the other. It tells by creating a file in here for a moment.
func IsSecondMount(here, there string) bool {
	ours, ourErr := os.Stat(here)
	theirs, theirErr := os.Stat(there)
	if ourErr != nil || theirErr != nil || os.SameFile(ours, theirs) {
		return false
	}
	probe, err := os.CreateTemp(here, ".probe")
	if err != nil {
		return false
	}
	_ = probe.Close()
	defer func() { _ = os.Remove(probe.Name()) }()
	_, err = os.Lstat(filepath.Join(there, filepath.Base(probe.Name())))
	return err == nil
}
