// Package realpath gives a path, which need not exist, its one canonical spelling.
package realpath

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ErrNotAFile marks a Windows path that has no place in a directory.
var ErrNotAFile = errors.New("it names a device or a stream, not a file")

// maxLinks bounds the symbolic links followed for one path, as kernels do.
const maxLinks = 40

// A Place is a path split at its deepest existing ancestor.
type Place struct {
	Existing string // absolute and free of links
	Missing  []string
	// These describe Existing.
	IsDir           bool
	Dev, Ino, Links uint64
}

// Of makes path absolute and follows every link in it, dangling ones too.
func Of(path string) (string, error) {
	p, err := Resolve(path)
	return filepath.Join(p.Existing, filepath.Join(p.Missing...)), err
}

// Dir returns the deepest directory of p that exists.
func (p Place) Dir() string {
	if p.IsDir {
		return p.Existing
	}
	return filepath.Dir(p.Existing)
}

// ExpandHome puts the home directory in place of a leading "~/" or a lone "~". A
// shell does not do that inside quotes or after "--flag=", and nothing does it in a
// crontab's variables or a client's configuration. Any other path comes back as it is.
func ExpandHome(path string) (string, error) {
	if path == "" || path[0] != '~' || len(path) > 1 && !os.IsPathSeparator(path[1]) {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err == nil && !filepath.IsAbs(home) {
		err = fmt.Errorf("the home directory, %q, is not an absolute path", home)
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell where %q is: %w", path, err)
	}
	return home + path[1:], nil
}

// Within reports whether path is dir or lies beneath it. Both must be free of links.
func Within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
