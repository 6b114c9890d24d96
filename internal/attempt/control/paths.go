package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// choosePaths makes Publish and WorkspaceRoot canonical, and chooses a root if none was given. It
// creates nothing.
func (s *Spec) choosePaths(j journal.Journal) (err error) {
	rootIsOurs := s.WorkspaceRoot == ""
	if rootIsOurs && s.otherUser() != nil { // The store is closed to that user.
		s.WorkspaceRoot = "/var/tmp/" + ownRootName()
	}
	if s.WorkspaceRoot == "" {
		s.WorkspaceRoot = j.Workspaces()
	} else if s.WorkspaceRoot, err = canonical(s.WorkspaceRoot); err != nil {
		return fmt.Errorf("%w: workspace root: %w", report.ErrInvalidInput, err)
	}
	if given := s.Publish; given != "" {
		if err := s.planPublication(j.Store(), rootIsOurs); err != nil {
			return fmt.Errorf("%w: cannot publish to %s: %w", report.ErrInvalidInput, given, err)
		}
	}
	if rootIsOurs {
		pin.MakePrivate(s.WorkspaceRoot)
	}
	return s.admitUser(rootIsOurs)
}

// ownRootName returns the name for a workspace root that we make outside the store.
func ownRootName() string { return "fencepost-workspaces-" + strconv.Itoa(os.Geteuid()) }

// otherUser returns the user that the command runs as, or nil if that is this process's own.
func (s *Spec) otherUser() *confine.Credential {
	if user := s.Command.Credential; user != nil && int(user.UID) != os.Geteuid() {
		return user
	}
	return nil
}

// rootMode lets another user's command pass through a root to its own workspace, and see no other.
func (s *Spec) rootMode() fs.FileMode {
	if s.otherUser() != nil {
		return 0o711
	}
	return 0o700
}

// admitUser sees to it that a command which runs as another user can reach its workspace.
func (s *Spec) admitUser(rootIsOurs bool) error {
	user := s.otherUser()
	if user == nil {
		return nil
	}
	// An earlier attempt that ran as ourselves may have made the root with mode 0700.
	if info, err := os.Lstat(s.WorkspaceRoot); err == nil && rootIsOurs && pin.CheckDir(s.WorkspaceRoot) == nil {
		_ = os.Chmod(s.WorkspaceRoot, info.Mode()|s.rootMode())
	}
	if err := user.CheckAccess(s.WorkspaceRoot); err != nil {
		return fmt.Errorf("%w: %w; give a workspace root that it can reach", report.ErrInvalidInput, err)
	}
	return nil
}

// canonical follows links, as a shell's redirection does.
func canonical(given string) (string, error) {
	path, err := realpath.ExpandHome(given)
	if err != nil {
		return "", err
	}
	return realpath.Of(path)
}

// planPublication checks that the output can be renamed from the workspace to s.Publish. If the default root is
// on another mount, or cannot give the output the right group, it picks a hidden root beside that path.
func (s *Spec) planPublication(store string, rootIsOurs bool) error {
	const maxPath = 1023 // as on macOS
	path, err := canonical(s.Publish)
	if err == nil {
		err = attemptid.CheckPath(path, maxPath)
	}
	if err == nil {
		_, err = publish.Inspect(path)
	}
	root := s.WorkspaceRoot
	switch {
	case err != nil:
		return err
	case contains(path, store):
		return fmt.Errorf("the store %s would be replaced with it", store)
	case contains(path, root):
		return fmt.Errorf("the workspace root %s would be replaced with it", root)
	case contains(store, path):
		return errors.New("it is inside the store")
	}
	reaches, err := renameReaches(root, path)
	// With another user, too, a root beside the path is better if that user can reach it. The default root
	// is then in /var/tmp, which systems clean, and the workspace is where the replaced result is kept.
	user := s.otherUser()
	if err == nil && rootIsOurs && (!reaches || publish.NeedsWorkspaceBeside(path) || user != nil && user.CheckAccess(filepath.Dir(path)) == nil) {
		root = filepath.Join(filepath.Dir(path), "."+ownRootName())
		reaches, err = renameReaches(root, path)
	}
	switch here, hereErr := realpath.Of("."); {
	case err != nil:
		return err
	case root == path:
		return errors.New("that name is needed for the workspaces")
	case !reaches:
		return fmt.Errorf("the workspace root %s is on another file system or mount, and no rename leads from there to it", root)
	case hereErr == nil && contains(path, here):
		// "./$name" leads here if the variable is not set. The project would become the old result,
		// which a purge deletes.
		return fmt.Errorf("the current directory %s would be replaced with it; if you mean that, start from outside it", here)
	}
	s.Publish, s.WorkspaceRoot = path, root
	return nil
}

// renameReaches reports whether root, which need not exist, is on the mount of path's directory.
func renameReaches(root, path string) (bool, error) {
	place, err := realpath.Resolve(root)
	if err != nil {
		return false, fmt.Errorf("workspace root %s: %w", root, err)
	}
	return pin.SameMount(place.Dir(), filepath.Dir(path))
}

// contains reports whether inner is outer, or lies under it. Both are canonical, and need not
// exist. A bind mount or a volume that folds case can give one directory two such paths.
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

// checkPaths finds what would stop an attempt half-way, before anything is created.
func checkPaths(run journal.Run, root string) error {
	const maxFencePath, maxRoot = 448, 800
	if err := attemptid.CheckPath(run.Attempt(attemptfence.MaxEpoch).FencePath(), maxFencePath); err != nil {
		return fmt.Errorf("%w: the fence's %w; use another store or a shorter run id", report.ErrInvalidInput, err)
	}
	err := attemptid.CheckPath(root, maxRoot)
	if err == nil {
		err = pin.CheckDir(root)
	}
	switch {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return nil
	case root == run.Journal().Workspaces():
		return fmt.Errorf("store: %w", err)
	}
	return fmt.Errorf("%w: workspace root: %w", report.ErrInvalidInput, err)
}

// ensureRoot makes what is missing of a workspace root, durably.
func ensureRoot(root string, mode fs.FileMode) error {
	if _, err := os.Lstat(root); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(root)
	if err := ensureRoot(parent, mode); err != nil {
		return err
	}
	if err := os.Mkdir(root, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := os.Lstat(root); err == nil && info.IsDir() && info.Mode()&mode != mode { // The umask took some away.
		if err := os.Chmod(root, info.Mode()|mode); err != nil {
			return err
		}
	}
	return dirsync.Sync(parent)
}
