//go:build unix

package staged

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A gate is an empty directory in the store, through which the path of a rename's source
// leads. Removing the temporary file is not enough to call a write off: `git stash -u` can
// have it away at that moment, and bring it back. Once the gate is removed, the kernel
// refuses the rename wherever the file has been.
type gate struct {
	// gates is pinned, so that a copy of the store that is put back opens no gate again.
	gates dir
	name  string
}

// AddGate makes the write one that CloseGate calls off. gates is the path, with no links
// in it, of the existing directory that [Gates] names.
func (f *File) AddGate(gates string) error {
	pinned, err := openVolume(gates)
	if err != nil {
		return err
	}
	f.gate = &gate{pinned, f.Temp.gateName()}
	return pinned.fail("mkdir", f.gate.name, unix.Mkdirat(pinned.fd, f.gate.name, 0o700))
}

// Hold has nothing to do where there are gates.
func (*File) Hold() error { return nil }

// CloseGate makes sure that a rename which has not begun never will. Revoke must follow,
// for a rename that is already past the gate.
func (t Temp) CloseGate(store string) error {
	path := filepath.Join(Gates(store), t.gateName())
	err := unix.Rmdir(path)
	// A read-only volume refuses before it looks.
	if _, statErr := os.Lstat(path); err == nil || isMissing(statErr) {
		return nil
	}
	return dir{}.fail("rmdir", path, err)
}

func (t Temp) gateName() string {
	return strings.TrimSuffix(strings.TrimPrefix(t.name(), tempPrefix), tempSuffix)
}

// source returns a directory and a path from it, which lead to the absolute path only
// while the gate is there.
func (g *gate) source(path string) (int, string) {
	if g == nil {
		return unix.AT_FDCWD, path
	}
	return g.gates.fd, g.name + strings.Repeat("/..", strings.Count(g.gates.path, "/")+1) + path
}

func (g *gate) close() {
	g.gates.rmdir(g.name)
	g.gates.close()
}
