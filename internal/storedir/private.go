package storedir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// A Private is a directory in a store that only one user can enter, however the store is shared.
// Root uses that of the store's owner, who could otherwise neither read nor remove what root leaves.
type Private struct {
	Dir string
	// owner is the user whose it is.
	owner int
}

// PrivateIn returns this user's directory with a name. For any user but the store's owner, the name
// ends with that user's id. It creates nothing.
func PrivateIn(store, name string) Private {
	p := Private{filepath.Join(store, name), os.Geteuid()}
	info, err := os.Stat(store)
	if err != nil {
		info, err = os.Stat(filepath.Dir(store)) // A store that root creates goes to this one's owner.
	}
	switch {
	case err != nil || ownerOf(info) == p.owner:
	case p.owner == 0:
		p.owner = ownerOf(info)
	case !IsMissing(store):
		p.Dir += "-" + strconv.Itoa(p.owner)
	}
	return p
}

// Ensure creates the directory, and dir, which is the same or a child of it.
func (p Private) Ensure(dir string) error {
	if err := Ensure(filepath.Dir(p.Dir)); err != nil {
		return err
	}
	if err := makeDir(p.Dir, giveAway); err != nil {
		return err
	}
	if info, err := os.Lstat(p.Dir); err != nil || !info.IsDir() || ownerOf(info) != p.owner && ownerOf(info) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory of this user's", p.Dir)
	}
	return makeDir(dir, giveAway)
}

// Adopt gives a new file in the directory to its owner.
func (p Private) Adopt(path string) {
	if p.owner != os.Geteuid() {
		giveAway(path)
	}
}

// MayHave reports whether a copy of a file would show the directory's owner nothing that the file's
// mode hides.
func (p Private) MayHave(file fs.FileInfo) bool {
	return p.owner == os.Geteuid() || p.owner == ownerOf(file) || file.Mode()&0o004 != 0
}
