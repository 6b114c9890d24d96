//go:build unix && !linux

package pin

func statUnlinked(string) (Info, bool) { return Info{}, false }
