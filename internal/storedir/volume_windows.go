package storedir

import (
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
