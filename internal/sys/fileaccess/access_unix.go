//go:build unix

package fileaccess

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// accessList is the extended attribute in which Linux keeps a file's access list.
const accessList = "system.posix_acl_access"

// An Access says who may do what with a file.
type Access struct {
	uid, gid   int
	mode       fs.FileMode
	list       []byte // nil if the mode says it all
	attributes map[string][]byte
	separate   []byte // the access list of macOS, which the mode is no part of
}

// Read returns the access of the file at path, which is in the open directory dir and
// has the status st.
func Read(dir int, path string, st *unix.Stat_t) (Access, error) {
	attributes, err := attributesOf(dir, path)
	if err != nil {
		return Access{}, err
	}
	separate, err := separateList(path)
	a := Access{int(st.Uid), int(st.Gid), modeOf(st), attributes[accessList], attributes, separate}
	delete(attributes, accessList)
	return a, err
}

// modeOf drops a file's set-user-ID and set-group-ID bits, as a write in place does.
func modeOf(st *unix.Stat_t) fs.FileMode {
	mode := fs.FileMode(st.Mode).Perm()
	if st.Mode&unix.S_IFMT == unix.S_IFDIR && st.Mode&unix.S_ISGID != 0 {
		mode |= fs.ModeSetgid
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR && st.Mode&unix.S_ISVTX != 0 {
		mode |= fs.ModeSticky
	}
	return mode
}

// Within is for a replacement that has a mode of its own. Its owner keeps what that mode
// gives, and everybody else gets only what both allow.
func (a Access) Within(replacement *unix.Stat_t) Access {
	mode := modeOf(replacement)
	a.mode = a.mode&^0o777 | mode&(fs.ModeSticky|0o700) | mode&a.mode&0o077
	a.list = slices.Clone(a.list)
	for _, entry := range entriesOf(a.list) {
		switch binary.LittleEndian.Uint16(entry) {
		case owner:
			entry[2] = byte(mode >> 6 & 0o7)
		case mask:
			entry[2] &= byte(mode >> 3 & 0o7)
		case everyone:
			entry[2] &= byte(mode & 0o7)
		}
	}
	return a
}

// Apply gives f the access. No step lets in anyone whom the old file keeps out, provided
// that they cannot reach f to begin with.
func (a Access) Apply(f *os.File) error {
	fd := int(f.Fd())
	// Setting an attribute takes write permission, which the file may be about to lose.
	for _, attribute := range slices.Sorted(maps.Keys(a.attributes)) {
		if err := setAttribute(fd, attribute, a.attributes[attribute]); err != nil {
			return err
		}
	}

	if err := setSeparateList(fd, a.separate); err != nil {
		return err
	}

	if f.Chown(a.uid, a.gid) != nil {
		_ = f.Chown(-1, a.gid)
	}
	var now unix.Stat_t
	if err := unix.Fstat(fd, &now); err != nil {
		return &fs.PathError{Op: "stat", Path: f.Name(), Err: err}
	}
	mode, list := a.mode, a.list
	if int(now.Gid) != a.gid {
		mode, list = modeForAnotherGroup(mode), listForAnotherGroup(list)
	}
	if list != nil {
		// The list sets the permissions too, but not a directory's other bits.
		if err := setAttribute(fd, accessList, list); err != nil || mode == mode.Perm() {
			return err
		}
		info, err := f.Stat()
		if err != nil {
			return err
		}
		return f.Chmod(mode&^0o777 | info.Mode().Perm())
	}
	// The directory's default list gave f entries, which the mode would bring to life.
	if err := dropAttribute(fd, accessList); err != nil {
		return fmt.Errorf("drop the directory's default access list: %w", err)
	}
	if err := f.Chmod(mode); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// modeForAnotherGroup narrows a mode for a file whose group changes. Users then move
// between "group" and "others", in both directions, so each gets what both had.
func modeForAnotherGroup(mode fs.FileMode) fs.FileMode {
	both := mode >> 3 & mode & 0o7
	return mode&^0o077 | both<<3 | both
}

// These are the tags of an access list's entries.
const owner, ownGroup, namedGroup, mask, everyone = 0x01, 0x04, 0x08, 0x10, 0x20

// entriesOf splits an access list. That is a version of four bytes, and then entries of a
// tag, permissions and an id.
func entriesOf(list []byte) [][]byte {
	const headerSize, entrySize = 4, 8
	entries := slices.Collect(slices.Chunk(list[min(headerSize, len(list)):], entrySize))
	return slices.DeleteFunc(entries, func(entry []byte) bool { return len(entry) < entrySize })
}

// listForAnotherGroup is modeForAnotherGroup for an access list.
func listForAnotherGroup(list []byte) []byte {
	list = slices.Clone(list)
	entries := entriesOf(list)
	both, named := byte(0o7), byte(0o7)
	for _, entry := range entries {
		switch binary.LittleEndian.Uint16(entry) {
		case ownGroup, mask, everyone:
			both &= entry[2]
		case namedGroup:
			named &= entry[2]
		}
	}
	for _, entry := range entries {
		switch binary.LittleEndian.Uint16(entry) {
		case ownGroup: // a member may also be in a named group that is allowed less
			entry[2] = both & named
		case everyone:
			entry[2] = both
		}
	}
	return list
}
