package attempt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// planPublication returns the call with Options.Publish made canonical, and with a
// workspace root from which a rename reaches it. It creates nothing.
func (c call) planPublication() (call, error) {
	if c.Publish == "" {
		return c, nil
	}
	path, err := canonicalTarget(c.Publish)
	if err == nil {
		c.WorkspaceRoot, err = c.workspaceRootFor(path)
	}
	if err == nil {
		err = checkNotAround(path)
	}
	if err != nil {
		return c, fmt.Errorf("%w: cannot publish to %s: %w", ErrInvalidInput, c.Publish, err)
	}
	c.Publish = path
	return c, nil
}

// canonicalTarget follows links, as a shell's redirection does: a link stays, and what it
// leads to is replaced.
func canonicalTarget(given string) (string, error) {
	const maxPath = 1023 // what macOS allows
	path, err := realpath.ExpandHome(given)
	if err == nil {
		path, err = realpath.Of(path)
	}
	if err == nil {
		err = attemptid.CheckPath(path, maxPath)
	}
	if err == nil {
		_, err = publish.Inspect(path)
	}
	return path, err
}

// checkNotAround refuses a path that has the current directory in it. That is what "./$name"
// becomes when the variable is not set, and a purge would then delete the caller's project.
func checkNotAround(path string) error {
	if here, err := realpath.Of("."); err == nil && contains(path, here) {
		return fmt.Errorf("the current directory %s would be replaced with it; if you mean that, start from outside it", here)
	}
	return nil
}

// workspaceRootFor prefers the root that the call would have had anyway. If that is the
// store's, and is on another mount or cannot give the output its group, it takes a hidden
// directory beside the path.
func (c call) workspaceRootFor(path string) (string, error) {
	root, err := c.workspaceRoot()
	if err != nil {
		return "", fmt.Errorf("workspace root: %w", err)
	}
	switch {
	case contains(path, c.dir):
		return "", fmt.Errorf("the store %s would be replaced with it", c.dir)
	case contains(path, root):
		return "", fmt.Errorf("the workspace root %s would be replaced with it", root)
	case contains(c.dir, path):
		return "", errors.New("it is inside the store")
	}
	reaches, err := renameReaches(root, path)
	if err == nil && c.WorkspaceRoot == "" && (!reaches || publish.NeedsWorkspaceBeside(path)) {
		root = filepath.Join(filepath.Dir(path), ".fencepost-workspaces-"+strconv.Itoa(os.Geteuid()))
		reaches, err = renameReaches(root, path)
	}
	switch {
	case err != nil:
		return "", err
	case root == path:
		return "", errors.New("that name is needed for the workspaces")
	case !reaches:
		return "", fmt.Errorf("the workspace root %s is on another file system or mount, and no rename leads from there to it", root)
	}
	return root, nil
}

// renameReaches reports whether a workspace under root, which need not exist, is on the
// mount of path's directory.
func renameReaches(root, path string) (bool, error) {
	place, err := realpath.Resolve(root)
	if err != nil {
		return false, fmt.Errorf("workspace root %s: %w", root, err)
	}
	return pin.SameMount(place.Dir(), filepath.Dir(path))
}

// contains reports whether inner is outer, or lies under it. Both are canonical, and need
// not exist. A bind mount or another case can give one directory two such paths.
func contains(outer, inner string) bool {
	above, err := os.Stat(outer)
	for ; inner != outer; inner = filepath.Dir(inner) {
		if info, innerErr := os.Stat(inner); err == nil && innerErr == nil && os.SameFile(above, info) {
			return true
		} else if inner == filepath.Dir(inner) {
			return false
		}
	}
	return true
}

// target is the record of what an attempt that starts now is to publish, or nil.
func (j job) target() (*journal.Target, error) {
	if j.Publish == "" {
		return nil, nil
	}
	old, err := publish.Inspect(j.Publish)
	var survey publish.Survey
	if err == nil {
		survey, err = publish.SurveyOf(j.Publish)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot publish to %s: %w", j.Publish, err)
	}
	return &journal.Target{Path: j.Publish, Replaces: old, Stamp: survey.Stamp, Boot: bootclock.System().Boot, DespiteLeftovers: j.Linger == 0}, nil
}

// prepareOutput sees to it that the output gets the access that it would get at its path.
func (j job) prepareOutput(workspace string) error {
	if j.Publish == "" {
		return nil
	}
	if err := (publish.Publication{Workspace: workspace, Path: j.Publish}).Prepare(); err != nil {
		dir := filepath.Dir(j.Publish)
		return fmt.Errorf("the output cannot be given the access that files get in %s: %w; use a new workspace root in that directory", dir, err)
	}
	return nil
}

// output returns where the command is to create its result, or "" if none is published.
func (j job) output(workspace string) string {
	if j.Publish == "" {
		return ""
	}
	return publish.Publication{Workspace: workspace, Path: j.Publish}.Output()
}
