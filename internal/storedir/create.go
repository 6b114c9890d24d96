package storedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/internal/sys/draft"
)

// Ensure creates the store, mode 0700, unless it exists, and hides it from git.
// Whatever root creates goes to the owner of the directory that it is made in.
func Ensure(dir string) error {
	if err := makeDirs(dir); err != nil {
		return fmt.Errorf("create the store: %w", err)
	}
	ignore := filepath.Join(dir, ".gitignore")
	if _, err := os.Lstat(ignore); err == nil || holdsOtherFiles(dir) {
		return nil
	}
	f, err := os.OpenFile(ignore, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("create the store: %w", err)
	}
	giveAway(ignore)
	_, err = f.WriteString("*\n")
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(ignore) // so that the next call tries again
		return fmt.Errorf("create the store: %w", err)
	}
	return nil
}

// holdsOtherFiles reports whether dir has anything that is not a store's. It then gets no
// .gitignore, so that a mistaken `--store .` does not hide a whole project from git.
func holdsOtherFiles(dir string) bool {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		switch entry.Name() {
		case "log", "live", "attempts", "workspaces", "generated", "forgotten", "trees", "inits", "agents", "versions", "writes", servedDir:
		default:
			return true
		}
	}
	return false
}

// makeDirs is like os.MkdirAll, but when root runs it each new directory goes to its parent's owner.
func makeDirs(dir string) error {
	if isDir(dir) {
		return nil
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := makeDirs(parent); err != nil {
			return err
		}
	}
	return makeDir(dir, giveAway)
}

// makeDir creates a private directory and passes it to prepare, unless it exists. If other users
// need to get in, it prepares the directory under a temporary name and then renames it. So they
// never find it closed to them, even if this process is killed in between.
func makeDir(dir string, prepare func(path string)) error {
	if parent := filepath.Dir(dir); servesOthers(parent) {
		if temp, err := os.MkdirTemp(parent, ".fencepost-new"); err == nil {
			prepare(temp)
			if renameNew(temp, dir) == nil {
				return nil
			}
			_ = os.Remove(temp)
		}
	}
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		prepare(dir)
	} else if isDir(dir) {
		return nil
	}
	return err
}

// EnsureSubdir creates dir, a direct child of a store, and the store if need be.
func EnsureSubdir(dir string) error {
	if isDir(dir) {
		return nil
	}
	if err := Ensure(filepath.Dir(dir)); err != nil {
		return err
	}
	return makeDir(dir, Share)
}

// EnsureInner creates a directory within one of a store's own, which must exist.
func EnsureInner(dir string) error { return makeDir(dir, Share) }

// ReplaceFile gives a file in a store new content in one step, by way of a draft at name, which
// must be this writer's alone. The file appears with the permissions that [Share] gives. It is
// not synced.
func ReplaceFile(name, path string, data []byte) error {
	return draft.Replace(name, path, data, draft.Options{Overwrite: true, Prepare: func(f *os.File) error {
		Share(f.Name())
		return nil
	}})
}

// CheckVolume refuses a store whose other users might not see this process's locks and
// appends. It looks at dir, or at the ancestor in which dir would be made. The refusal
// matches [errors.ErrUnsupported].
func CheckVolume(dir string) error {
	for path := dir; ; path = filepath.Dir(path) {
		kind, err := sharedKind(path)
		switch {
		case errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path:
		case err != nil:
			return &fs.PathError{Op: "inspect the volume of", Path: path, Err: err}
		case kind == "":
			return nil
		case kind == sandboxMount:
			return fmt.Errorf("%s is on %s, where other sandboxes and the host do not see its locks; keep the store on a tmpfs or overlay of the sandbox's own, such as /dev/shm, or share locks through etcd: %w",
				dir, kind, errors.ErrUnsupported)
		default:
			return fmt.Errorf("%s is on %s, where locks prove nothing and appends are not atomic; put the store on a local disk: %w", dir, kind, errors.ErrUnsupported)
		}
	}
}

const sandboxMount = "a gVisor sandbox's mount of a host directory"

// ErrNotRegular means that a path in a store leads to a directory, a pipe or the like.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular opens a regular file in a store, and returns its size. It follows no link, and does
// not block on a named pipe.
func OpenRegular(path string, flags int) (*os.File, int64, error) {
	f, err := os.OpenFile(path, flags|noFollow, 0o600)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = ErrNotRegular
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}
