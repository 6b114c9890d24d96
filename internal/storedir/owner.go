package storedir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// ForGroup reports whether dir is set up for a group to share, as with mode 2770.
func ForGroup(dir string) bool {
	const bits = fs.ModeDir | fs.ModeSetgid | 0o030
	info, err := os.Stat(dir)
	return err == nil && info.Mode()&bits == bits
}

// IsOwnOrMissing reports whether a path in a directory that anyone can write to is this
// user's, or is still free.
func IsOwnOrMissing(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && ownerOf(info) == os.Geteuid() || os.IsNotExist(err)
}

// An OwnerError means that only another user may run or settle these attempts. A fence can be used
// only by its owner, so not even root can do it instead.
type OwnerError struct {
	Path string
	UID  int
	// otherwise is what can be done without becoming that user.
	otherwise string
}

func (e *OwnerError) Error() string {
	who, login := "user "+strconv.Itoa(e.UID), "'#"+strconv.Itoa(e.UID)+"'"
	if name := userName(e.UID); name != "" {
		who, login = fmt.Sprintf("%s (%s)", name, who), name
	}
	return fmt.Sprintf("%s belongs to %s; run this as its owner, as with `sudo -u %s`%s", e.Path, who, login, e.otherwise)
}

// userName returns "" for a user who is not in /etc/passwd. Package os/user would
// know more, but links the C library, which slows every start.
func userName(uid int) string {
	passwd, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] == strconv.Itoa(uid) {
			return fields[0]
		}
	}
	return ""
}

// CheckRunOwner returns an *OwnerError if a run is another user's, or would lie in a
// journal that is.
func CheckRunOwner(store, runID string) error {
	journal := filepath.Join(store, "attempts")
	path, otherwise := filepath.Join(journal, runID), ""
	info, err := os.Stat(path)
	if err != nil && (!ForGroup(store) || !ForGroup(journal)) {
		path, otherwise = journal, ", or use another store"
		if ForGroup(store) {
			otherwise = ", or have that user open it to the group with `chmod 2770`"
		}
		info, err = os.Stat(path)
	}
	if err == nil && ownerOf(info) != os.Geteuid() {
		return &OwnerError{path, ownerOf(info), otherwise}
	}
	return nil
}

// CheckJournalMaker returns an *OwnerError if this process is root, and would create the journal in
// a store that belongs to another user, or that Ensure would give to one. That user could then run
// no attempt there.
func CheckJournalMaker(store string) error {
	if os.Geteuid() != 0 || ForGroup(store) || isDir(filepath.Join(store, "attempts")) {
		return nil
	}
	path := store
	for !isDir(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if ownerOf(info) == 0 || info.Mode()&fs.ModeSticky != 0 {
		return nil
	}
	return &OwnerError{path, ownerOf(info), ", since root's attempts would lock that user out; or name a store of root's own in " + Variable}
}
