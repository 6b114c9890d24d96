//go:build unix

package health

import (
	"io/fs"
	"syscall"
)

func roomOf(info fs.FileInfo) (bytes int64, device uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Blocks * 512, uint64(stat.Dev) //nolint:unconvert,nolintlint // Dev is narrower on macOS.
}
