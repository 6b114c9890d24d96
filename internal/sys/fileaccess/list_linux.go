package fileaccess

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const errNoAttribute = unix.ENODATA

// defaultList is the extended attribute with the list that a directory gives to new entries.
const defaultList = "system.posix_acl_default"

// groupBit is what the mode of a directory must have for new entries to get its group.
const groupBit = unix.S_ISGID

// Linux keeps access lists among the extended attributes, and none apart from them.
func separateList(string) ([]byte, error) { return nil, nil }
func setSeparateList(int, []byte) error   { return nil }

// listPassedOn returns the access list that a directory gives to new entries, or nil.
func listPassedOn(dir string) ([]byte, error) {
	list, err := readSized(func(buf []byte) (int, error) { return unix.Lgetxattr(dir, defaultList, buf) })
	if isAbsent(err) {
		return nil, nil
	}
	return list, err
}

// setListPassedOn takes what listPassedOn returned. It does not change who may use the directory.
func setListPassedOn(dir int, list []byte) error {
	if list != nil {
		return setAttribute(dir, defaultList, list)
	}
	if err := dropAttribute(dir, defaultList); err != nil {
		return fmt.Errorf("drop the default access list: %w", err)
	}
	return nil
}
