package versions

import (
	"os"
	"strconv"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
)

func tryLock(f *os.File, alone bool) (bool, error) {
	return winfile.TryLock(windows.Handle(f.Fd()), alone)
}

// stampOf returns a text that changes whenever the file does.
func stampOf(path string) string {
	info, err := os.Lstat(path)
	if err != nil {
		return noStamp
	}
	return strconv.FormatInt(info.Size(), 36) + "." + strconv.FormatInt(info.ModTime().UnixNano(), 36)
}
