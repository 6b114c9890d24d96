package setup

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/internal/lease/staged"
)

// Taking out Fencepost's entries also takes out what that leaves empty, since nothing in a config
// shows whether an empty list, or the file itself, was there before. In the few cases where it was,
// init keeps the original in git's directory.

// originalOf returns where the original is kept of a file that removal would leave as stripped.
func (j *job) originalOf(path, stripped string) string {
	return filepath.Join(j.gitDir, "fencepost-originals", fmt.Sprintf("%x", sha256.Sum256([]byte(path+"\x00"+stripped))))
}

// keepOriginal keeps before, unless undoing the edit would bring that back from after.
func (j *job) keepOriginal(path, before, after string, e editor) error {
	bare, _ := e.undo(before)
	stripped, err := e.undo(after)
	if j.gitDir == "" || j.dryRun || err != nil || bare != before || stripped == before && before != "" {
		return nil //nolint:nilerr // what cannot be undone needs no original
	}
	kept := j.originalOf(path, stripped)
	if err := os.MkdirAll(filepath.Dir(kept), 0o700); err != nil { // a config can have secrets
		return err
	}
	return staged.Replace(kept, before)
}

// original returns the text that a file had before init, if it has not changed in other ways.
func (j *job) original(path, stripped string) (text string, found bool) {
	if j.gitDir == "" {
		return "", false
	}
	text, found, err := readFile(j.originalOf(path, stripped))
	return text, found && err == nil
}

func (j *job) dropOriginal(path, stripped string) {
	kept := j.originalOf(path, stripped)
	_ = os.Remove(kept)
	_ = os.Remove(filepath.Dir(kept)) // unless it has others
}
