package pin

// mountOf names the mount of an open file. macOS has no bind mounts.
func mountOf(fd int) (uint64, error) {
	info, err := Fstat(fd)
	return info.Dev, err
}

// Refresh does nothing: macOS has no call that drops what it remembers of a file.
func Refresh(string) {}
