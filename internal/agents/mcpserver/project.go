package mcpserver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A project is the directory that a server is confined to, with its stores.
type project struct {
	// root is resolved once, so that replacing it with a link does not move the boundary.
	root resource.Key
	// given is --store, or "".
	given string

	mu     sync.Mutex
	open   map[string]*service.Store // by canonical path
	closed bool
}

func openProject(root, store string) (*project, error) {
	dir, err := realpath.ExpandHome(cmp.Or(root, "."))
	if err != nil {
		return nil, fmt.Errorf("--root: %w", err)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("--root %q is not a directory", root)
	}
	key, err := resolve.Path(dir)
	if err != nil {
		return nil, fmt.Errorf("--root: %w", err)
	}
	// Desktop clients start their servers there.
	if root == "" && filepath.Dir(key.Label) == key.Label {
		return nil, fmt.Errorf("the current directory is %s; give the project's directory as --root DIR", key.Label)
	}
	p := &project{root: key, given: store, open: map[string]*service.Store{}}
	_, err = p.stores()
	return p, err
}

// expand applies a leading "~/" in a tool's path.
func (p *project) expand(path string) (string, error) {
	// Taken literally, this would name a file that nobody else means.
	if strings.HasPrefix(path, "file:/") {
		return "", fmt.Errorf("%w: %s is not a plain path; give one relative to the project root, %s", service.ErrInvalidInput, quote(path), quote(p.root.Label))
	}
	path, err := realpath.ExpandHome(path)
	if err != nil {
		return "", invalidInput(err)
	}
	return path, nil
}

// locate makes a tool's path absolute, starting at dir, unless it leads out of the root.
func (p *project) locate(dir, path string) (string, error) {
	full, err := p.expand(path)
	if err != nil {
		return "", err
	}
	if full != "" && !filepath.IsAbs(full) {
		// Join would clean the path, and link/.. is not where the link is.
		full = dir + string(filepath.Separator) + path
	}
	key, err := resolve.File(full)
	if err != nil {
		return "", err
	}
	if !resource.Covers(p.root, key) {
		return "", fmt.Errorf("%w: %s leads outside the project root, %s", service.ErrInvalidInput, quote(path), quote(p.root.Label))
	}
	return full, nil
}

// resources turns arguments into the store's terms, and skips one that was left out.
func (p *project) resources(dir string, args ...resourceArg) ([]service.Resource, error) {
	var list []service.Resource
	for _, arg := range args {
		switch arg.Kind {
		case resource.KindLock:
			list = append(list, service.Lock(arg.Target))
		case resource.KindFile:
			path, err := p.locate(dir, arg.Target)
			if err != nil {
				return nil, err
			}
			list = append(list, service.File(path))
		}
	}
	return list, nil
}

// quote is %q, clipped, that leaves the backslashes of a Windows path single.
func quote(text string) string { return strings.ReplaceAll(fmt.Sprintf("%.300q", text), `\\`, `\`) }
