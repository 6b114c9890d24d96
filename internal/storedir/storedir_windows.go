package storedir

import (
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

func sharedKind(path string) (string, error) {
	if _, err := os.Stat(path); err != nil {
		return "", err
	}
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return "", err
	}
	volume := make([]uint16, len(path)+windows.MAX_PATH)
	if err := windows.GetVolumePathName(name, &volume[0], uint32(len(volume))); err != nil {
		return "", err
	}
	if windows.GetDriveType(&volume[0]) == windows.DRIVE_REMOTE {
		return "a network share", nil
	}
	return "", nil
}

// Share has nothing to do on Windows, where a new entry inherits its directory's access list.
func Share(string) {}

func giveAway(string)                 {}
func servesOthers(string) bool        { return false }
func renameNew(from, to string) error { return os.Rename(from, to) }

// isUntrusted is false on Windows, where the search does not look at owners.
func isUntrusted(string, string) bool { return false }

// ownerOf takes every file for the caller's: Windows has no user ids.
func ownerOf(fs.FileInfo) int { return os.Geteuid() }

// noFollow adds nothing on Windows, where no pipe can have a file's name.
const noFollow = 0

// Inode returns zeros. It is needed only to stop a tree from outside, which nobody does on Windows.
func Inode(string) (dev, ino uint64) { return 0, 0 }
