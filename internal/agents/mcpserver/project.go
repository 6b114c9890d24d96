package mcpserver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A project is the directory that a server is confined to, with its stores.
type project struct {
	// root is resolved once, so that replacing it with a link does not move the boundary.
	root rules.Key
	// where says how the store is found.
	where storedir.Options

	mu     sync.Mutex
	open   local.Pool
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
	p := &project{root: key, where: storedir.Options{Path: store}, open: local.Pool{}}
	if store == "" {
		p.where.Workdir = key.Label
	}
	_, err = p.stores()
	return p, err
}

// locate makes a tool's path absolute, starting at the root, unless it leads out of that.
func (p *project) locate(path string) (string, error) {
	// Taken literally, this would name a file that nobody else means.
	if strings.HasPrefix(path, "file:/") {
		return "", fmt.Errorf("%w: %s is not a plain path; give one relative to the project root, %s", service.ErrInvalidInput, quote(path), quote(p.root.Label))
	}
	full, err := realpath.ExpandHome(path)
	if err != nil {
		return "", service.Invalid(err)
	}
	if full != "" && !filepath.IsAbs(full) {
		// Join would clean the path, and link/.. is not where the link is.
		full = p.root.Label + string(filepath.Separator) + path
	}
	key, err := resolve.File(full)
	if err != nil {
		return "", err
	}
	if !rules.Covers(p.root, key) {
		return "", fmt.Errorf("%w: %s leads outside the project root, %s", service.ErrInvalidInput, quote(path), quote(p.root.Label))
	}
	return full, nil
}

// resources turns arguments into the store's terms, and skips one that was left out.
func (p *project) resources(args []resourceArg) ([]service.Resource, error) {
	var list []service.Resource
	for _, arg := range args {
		switch arg.Kind {
		case rules.KindLock:
			list = append(list, service.Lock(arg.Target))
		case rules.KindFile:
			path, err := p.locate(arg.Target)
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

// stores returns the stores that the command line would use now. It looks each time, because the
// store can change while the server runs, and a server that kept the old one would grant what
// others hold. Claims in a former store stay valid. A store that nobody would find any more is
// closed, which ends its claims.
func (p *project) stores() (service.Project, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return service.Project{}, errEnding
	}
	choice, err := local.Choose(p.where)
	if err != nil {
		return service.Project{}, err
	}
	now := p.open.Project(choice)
	_ = p.open.Close(now.Stores...)
	return now, nil
}

// close ends the server's claims.
func (p *project) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	return p.open.Close()
}

const askForOwnServer = "Tell the user, who can start a server for that project."

// checkProject refuses a file that is guarded by another store than the one that granted the token.
func (u tokenCall) checkProject(outcome string, resources ...service.Resource) error {
	if err := u.stores.CheckUse(u.store, resources...); err != nil {
		return refusal{outcome, err.Error(), askForOwnServer}
	}
	return nil
}

// beginClaim refuses while a new claim could overlap one in another store.
func (c call) beginClaim() error {
	switch err := c.stores.Choice.BeginClaim(service.FilesAmong(c.resources)...); {
	case errors.Is(err, storedir.ErrOutside):
		return refusal{"Not claimed", err.Error(), askForOwnServer}
	case err != nil:
		return refusal{"Not claimed", err.Error(), "Finish and release the claims that you have. If status then still lists some, wait for them or tell the user."}
	}
	return nil
}
