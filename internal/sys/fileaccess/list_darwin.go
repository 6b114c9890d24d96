package fileaccess

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const errNoAttribute = unix.ENOATTR

// groupBit is 0 since on macOS every directory gives its group to new entries.
const groupBit = 0

// macOS keeps an access list apart from the extended attributes, as a kauth_filesec
// (bsd/sys/kauth.h): a magic number, two ids, a count, flags, and then the entries. An entry
// is an id, flags and rights. Here a list is only the entries.
const (
	listMagic  = 0x012cc16d
	countAt    = 36
	headerSize = 44

	entrySize    = 24
	entryFlagsAt = 16
	mostEntries  = 128

	forFiles, forDirectories, onlyInherit = 1 << 5, 1 << 6, 1 << 8

	// referenceSize is that of an attrreference, an offset and a length, which comes before the list.
	referenceSize = 8
)

var wantList = unix.Attrlist{Bitmapcount: unix.ATTR_BIT_MAP_COUNT, Commonattr: unix.ATTR_CMN_EXTENDED_SECURITY}

// separateList returns the access list of a file, or nil.
func separateList(path string) ([]byte, error) {
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return nil, err
	}
	return readList(func(buf []byte) syscall.Errno {
		_, _, errno := syscall.Syscall6(syscall.SYS_GETATTRLIST, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&wantList)),
			uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), unix.FSOPT_NOFOLLOW, 0)
		return errno
	})
}

func listOf(fd int) ([]byte, error) {
	return readList(func(buf []byte) syscall.Errno { return callWithList(syscall.SYS_FGETATTRLIST, fd, buf) })
}

func callWithList(number uintptr, fd int, buf []byte) syscall.Errno {
	_, _, errno := syscall.Syscall6(number, uintptr(fd), uintptr(unsafe.Pointer(&wantList)), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), 0, 0)
	return errno
}

// readList takes apart the kernel's answer, which is its own length, a reference and the list.
func readList(get func(buf []byte) syscall.Errno) ([]byte, error) {
	const referenceAt = 4
	buf := make([]byte, referenceAt+referenceSize+headerSize+mostEntries*entrySize)
	if errno := get(buf); errno == unix.EINVAL || errno == unix.ENOTSUP {
		return nil, nil // The volume has no access lists.
	} else if errno != 0 {
		return nil, fmt.Errorf("read the access list: %w", errno)
	}
	start := referenceAt + int(binary.NativeEndian.Uint32(buf[referenceAt:]))
	end := start + int(binary.NativeEndian.Uint32(buf[referenceAt+4:]))
	switch {
	case end > len(buf):
		return nil, errors.New("the access list is not in the expected form")
	case end <= start+headerSize:
		return nil, nil
	}
	return buf[start+headerSize : end], nil
}

// setSeparateList gives a file exactly that list, or fails.
func setSeparateList(fd int, list []byte) error {
	if has, err := listOf(fd); err != nil || bytes.Equal(has, list) {
		return err
	}
	buf := slices.Concat(make([]byte, referenceSize+headerSize), list)
	binary.NativeEndian.PutUint32(buf, referenceSize)
	binary.NativeEndian.PutUint32(buf[4:], uint32(headerSize+len(list)))
	binary.NativeEndian.PutUint32(buf[referenceSize:], listMagic)
	binary.NativeEndian.PutUint32(buf[referenceSize+countAt:], uint32(len(list)/entrySize))
	if errno := callWithList(syscall.SYS_FSETATTRLIST, fd, buf); errno != 0 {
		return fmt.Errorf("carry over the access list: %w", errno)
	}
	if has, err := listOf(fd); err != nil || bytes.Equal(has, list) {
		return err
	}
	return errors.New("the volume did not keep the access list as it was given")
}

// listPassedOn returns the entries that a directory gives to what is created in it, or nil.
// They are marked so that they say nothing of the directory that has them.
func listPassedOn(dir string) (passed []byte, _ error) {
	list, err := separateList(dir)
	for ; len(list) >= entrySize; list = list[entrySize:] {
		if flags := binary.NativeEndian.Uint32(list[entryFlagsAt:]); flags&(forFiles|forDirectories) != 0 {
			binary.NativeEndian.PutUint32(list[entryFlagsAt:], flags|onlyInherit)
			passed = append(passed, list[:entrySize]...)
		}
	}
	return passed, err
}

func setListPassedOn(dir int, list []byte) error { return setSeparateList(dir, list) }
