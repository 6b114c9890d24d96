package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

func (a *app) checkCwd() error {
	if a.cwd == "" {
		return nil
	}
	if info, err := os.Stat(a.cwd); err != nil || !info.IsDir() {
		return usageError{fmt.Errorf("--cwd %q is not a directory", a.cwd)}
	}
	return nil
}

// makeAbsolute applies absolute to each of the paths, in place.
func (a *app) makeAbsolute(paths []string) (err error) {
	for i, path := range paths {
		if paths[i], err = a.absolute(path); err != nil {
			return err
		}
	}
	return nil
}

// absolute expands a leading "~/", and puts a relative path under --cwd. On Unix it
// cleans nothing, since "link/.." is not "." there.
func (a *app) absolute(path string) (string, error) {
	path, err := realpath.ExpandHome(path)
	if err != nil {
		return "", service.Invalid(err)
	} else if path == "" || filepath.IsAbs(path) {
		return path, nil
	}
	if err := a.checkCwd(); err != nil {
		return "", err
	}
	if runtime.GOOS == "windows" {
		if filepath.VolumeName(path) == "" && !os.IsPathSeparator(path[0]) {
			path = filepath.Join(a.cwd, path)
		}
		return filepath.Abs(path)
	}
	if a.cwd != "" {
		path = a.cwd + "/" + path
		if filepath.IsAbs(path) {
			return path, nil
		}
	}
	dir, err := os.Getwd()
	return dir + "/" + path, err
}

// physical makes a path absolute, and resolves the links in as much of it as exists.
func (a *app) physical(path string) (string, error) {
	resolved, err := a.absolute(path)
	if err == nil {
		resolved, err = realpath.Of(resolved)
	}
	if err != nil {
		return "", fmt.Errorf("resolve %q: %w", path, err)
	}
	return resolved, nil
}
