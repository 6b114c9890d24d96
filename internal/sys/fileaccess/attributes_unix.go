//go:build unix

package fileaccess

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// isAboutContent marks the attributes that vouch for the old content, or give it
// privileges. A write in place loses them too.
func isAboutContent(attribute string) bool {
	return attribute == "security.capability" || attribute == "security.ima" || attribute == "security.evm" ||
		strings.HasPrefix(attribute, "com.apple.cs.")
}

// mayDrop reports whether a write can go on without an attribute that it failed to
// copy: one that keeps nobody out, and that this user was never going to be allowed.
func mayDrop(attribute string, err error) bool {
	guards := strings.HasPrefix(attribute, "system.") || strings.HasPrefix(attribute, "security.")
	return !guards && (errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported))
}

func isAbsent(err error) bool {
	return errors.Is(err, errNoAttribute) || errors.Is(err, errors.ErrUnsupported)
}

// attributesOf returns the extended attributes that a replacement of the file should have.
func attributesOf(dir int, path string) (map[string][]byte, error) {
	// A file that cannot be opened still shows its access list to anyone who asks by path.
	list := func(buf []byte) (int, error) { return unix.Llistxattr(path, buf) }
	get := func(attribute string, buf []byte) (int, error) { return unix.Lgetxattr(path, attribute, buf) }
	if fd, err := pin.OpenAt(dir, filepath.Base(path), unix.O_RDONLY); err == nil {
		defer func() { _ = unix.Close(fd) }()
		list = func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) }
		get = func(attribute string, buf []byte) (int, error) { return unix.Fgetxattr(fd, attribute, buf) }
	}

	names, err := readSized(list)
	if err != nil && !isAbsent(err) {
		return nil, &fs.PathError{Op: "list the extended attributes of", Path: path, Err: err}
	}
	attributes := map[string][]byte{}
	for attribute := range strings.SplitSeq(string(names), "\x00") {
		if attribute == "" || isAboutContent(attribute) {
			continue
		}
		value, err := readSized(func(buf []byte) (int, error) { return get(attribute, buf) })
		if err == nil {
			attributes[attribute] = value
		} else if !isAbsent(err) && !mayDrop(attribute, err) {
			return nil, fmt.Errorf("read the extended attribute %q: %w", attribute, err)
		}
	}
	return attributes, nil
}

// readSized calls read once for the size and once for the bytes, and again if they grew.
func readSized(read func(buf []byte) (int, error)) ([]byte, error) {
	for {
		size, err := read(nil)
		if err != nil || size == 0 {
			return nil, err
		}
		buf := make([]byte, size)
		size, err = read(buf)
		if err == nil {
			return buf[:size], nil
		}
		if !errors.Is(err, unix.ERANGE) {
			return nil, err
		}
	}
}

func setAttribute(fd int, attribute string, value []byte) error {
	err := unix.Fsetxattr(fd, attribute, value, 0)
	if err == nil || mayDrop(attribute, err) {
		return nil
	}
	// The system may refuse to set a label that it has already given the new file.
	if has, getErr := readSized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, attribute, buf) }); getErr == nil && bytes.Equal(has, value) {
		return nil
	}
	return fmt.Errorf("carry over the extended attribute %q: %w", attribute, err)
}

func dropAttribute(fd int, attribute string) error {
	if _, err := unix.Fgetxattr(fd, attribute, nil); isAbsent(err) {
		return nil
	}
	if err := unix.Fremovexattr(fd, attribute); !isAbsent(err) {
		return err
	}
	return nil
}
