// Package resolve turns the locks and paths that a caller names into keys.
package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

const (
	// MaxResources is the most resources that one call may name.
	MaxResources = 1000
	maxPath      = 4 << 10
)

// A Resource is a lock or a path, as a caller names it.
type Resource struct {
	Kind   resource.Kind
	Target string
}

// Keys resolves a list of resources, and drops repeats. With links, a path
// that ends in a symbolic link also yields the link's own key.
func Keys(resources []Resource, links bool) ([]resource.Key, error) {
	if len(resources) > MaxResources {
		return nil, fmt.Errorf("%w: there are %d resources; the limit is %d", resource.ErrInvalid, len(resources), MaxResources)
	}
	keys := make([]resource.Key, 0, len(resources))
	seen := map[[2]string]bool{}
	add := func(key resource.Key) {
		if id := [2]string{string(key.Kind), key.Name}; !seen[id] {
			seen[id] = true
			keys = append(keys, key)
		}
	}
	for _, r := range resources {
		var key resource.Key
		var err error
		switch r.Kind {
		case resource.KindLock:
			key, err = resource.Lock(r.Target)
		case resource.KindFile:
			key, err = File(r.Target)
		default:
			err = fmt.Errorf("%w: the resource kind is %q; it must be %q or %q", resource.ErrInvalid, r.Kind, resource.KindLock, resource.KindFile)
		}
		if err != nil {
			return nil, err
		}
		add(key)
		if links && r.Kind == resource.KindFile && key.Label != r.Target {
			if link, ok := linkKey(r.Target); ok {
				add(link)
			}
		}
	}
	return keys, nil
}

// File returns the key of a path that a caller wants to claim, check or write. It is
// Path, but refuses one that does not exist and looks like a slip for another.
func File(path string) (resource.Key, error) {
	key, place, err := locate(path)
	if err != nil {
		return key, err
	}
	if cause := mistakeIn(path, place); cause != "" {
		return resource.Key{}, fmt.Errorf("%w: %q does not exist, and %s", resource.ErrInvalid, path, cause)
	}
	return key, nil
}

// Path returns the key of a path, which need not exist. Symbolic links are followed,
// dangling ones too, so the key names the file that a write would reach. A leading
// "~/" is the home directory.
func Path(path string) (resource.Key, error) {
	key, _, err := locate(path)
	return key, err
}

func locate(path string) (key resource.Key, p realpath.Place, err error) {
	switch {
	case path == "":
		return key, p, fmt.Errorf("%w: the path is empty", resource.ErrInvalid)
	case len(path) > maxPath:
		return key, p, fmt.Errorf("%w: the path has %d bytes; the limit is %d", resource.ErrInvalid, len(path), maxPath)
	case strings.ContainsRune(path, 0):
		return key, p, fmt.Errorf("%w: the path %q contains a NUL", resource.ErrInvalid, path)
	}
	if path, err = realpath.ExpandHome(path); err != nil {
		return key, p, err
	}
	p, err = realpath.Resolve(path)
	if errors.Is(err, realpath.ErrNotAFile) {
		err = fmt.Errorf("%w: %w", resource.ErrInvalid, err)
	}
	if err != nil {
		return key, p, fmt.Errorf("resolve %q: %w", path, err)
	}
	key = resource.File(filepath.Join(p.Existing, filepath.Join(p.Missing...)), foldsCase(p))
	if len(p.Missing) == 0 && !p.IsDir {
		key.Inode, key.Linked = resource.Inode{Dev: p.Dev, Ino: p.Ino}, p.Links > 1
	}
	return key, p, nil
}

// linkKey returns the key of the link itself, if path ends in one. A claim needs
// that as well as File's key, or replacing the link would free the path.
func linkKey(path string) (resource.Key, bool) {
	path, err := realpath.ExpandHome(path)
	if err != nil {
		return resource.Key{}, false
	}
	path = strings.TrimRight(filepath.FromSlash(path), string(filepath.Separator))
	// Windows calls a junction irregular.
	if info, err := os.Lstat(path); err != nil || info.Mode()&(fs.ModeSymlink|fs.ModeIrregular) == 0 {
		return resource.Key{}, false
	}
	dir, name := filepath.Split(path)
	parent, err := Path(cmp.Or(dir, "."))
	return resource.File(filepath.Join(parent.Label, name), parent.Folded), err == nil
}
