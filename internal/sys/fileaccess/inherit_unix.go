//go:build unix

package fileaccess

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Imitate makes dir give to what is created in it the access list and the group that the
// models, which are directories, would. Each comes from the first model that passes one on.
// Who may use dir itself does not change.
func Imitate(dir *os.File, models ...string) (err error) {
	var list []byte
	for _, model := range models {
		if list, err = listPassedOn(model); err != nil {
			return &fs.PathError{Op: "read the default access list of", Path: model, Err: err}
		} else if list != nil {
			break
		}
	}
	if err := setListPassedOn(int(dir.Fd()), list); err != nil {
		return err
	}
	for _, model := range models {
		gid, passes := groupPassedOn(model)
		if err = passOnGroup(dir, gid, passes); passes && err == nil {
			break
		}
	}
	return err
}

// PassesOnForeignGroup reports whether what is created in dir gets a group that this user
// cannot give to a file in any other way.
func PassesOnForeignGroup(dir string) bool {
	const unmapped = 65534 // how a user namespace shows a group from outside it
	gid, passes := groupPassedOn(dir)
	groups, _ := os.Getgroups()
	return passes && gid != os.Getegid() && !slices.Contains(groups, gid) && (os.Geteuid() != 0 || gid == unmapped)
}

func groupPassedOn(dir string) (gid int, passes bool) {
	var st unix.Stat_t
	err := unix.Lstat(dir, &st)
	return int(st.Gid), err == nil && st.Mode&groupBit == groupBit
}

// passOnGroup makes dir pass on that group, or none. It changes only what it must, since a
// chmod by someone outside the group would clear the bit.
func passOnGroup(dir *os.File, gid int, passes bool) error {
	var st unix.Stat_t
	err := unix.Fstat(int(dir.Fd()), &st)
	if err == nil && passes && int(st.Gid) != gid {
		err = dir.Chown(-1, gid)
	}
	mode := st.Mode &^ groupBit
	if passes {
		mode |= groupBit
	}
	if err == nil && mode != st.Mode {
		err = unix.Fchmod(int(dir.Fd()), uint32(mode&^unix.S_IFMT)) //nolint:unconvert,nolintlint // Mode is narrower on macOS.
	}
	if err != nil {
		return fmt.Errorf("pass on the group %d: %w", gid, err)
	}
	return nil
}
