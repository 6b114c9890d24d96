//go:build unix

package publish

import (
	"fmt"
	"hash/fnv"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// SurveyOf looks at path and all under it, and follows no link. It passes over what is
// missing, and what this user may not see.
func SurveyOf(path string) (Survey, error) {
	var s Survey
	stamp := fnv.New128a()
	err := filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil {
			err = pin.Retry(func() error { return unix.Lstat(path, &st) })
		}
		if pin.Refused(err) {
			return nil
		} else if err != nil {
			return err
		}
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			s.Bytes += st.Size
		}
		if written := time.Unix(st.Mtim.Unix()); written.After(s.Written) && written.Before(time.Now()) {
			s.Written = written
		}
		if changed := time.Unix(st.Ctim.Unix()); changed.After(s.Changed) {
			s.Changed = changed
		}
		// Unlike the time of modification, the time of change cannot be set back.
		_, err = fmt.Fprintln(stamp, st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano())
		return err
	})
	if err != nil {
		return Survey{}, fmt.Errorf("look at %s: %w", path, err)
	}
	s.Stamp = fmt.Sprintf("%x", stamp.Sum(nil))
	return s, nil
}
