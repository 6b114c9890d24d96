//go:build !linux

package holders

import "os"

func replace(draft, path string) error { return os.Rename(draft, path) }
