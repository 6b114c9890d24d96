//go:build unix

package publish

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/fileaccess"
)

// Prepare makes the workspace give its entries the group and the access list that they
// would get at the path. The kernel then applies its own rules to all that the command
// creates, which no later pass over the output could do. Call it before the command starts.
func (p Publication) Prepare() error {
	workspace, err := pin.OpenDir(p.Workspace)
	if err != nil {
		return err
	}
	defer func() { _ = workspace.Close() }()
	models := []string{filepath.Dir(p.Path)}
	if old, err := describe(p.Path); err == nil && old.kind == directory {
		models = []string{p.Path, filepath.Dir(p.Path)}
	}
	return fileaccess.Imitate(workspace, models...)
}

// NeedsWorkspaceBeside reports whether Prepare works only on a workspace that is itself
// made under the directory of path.
func NeedsWorkspaceBeside(path string) bool {
	return fileaccess.PassesOnForeignGroup(filepath.Dir(path))
}

// inheritAccess gives the output, whose name is from, the owner of the old result at p.Path. It
// also takes away any permission for others that the old result lacks, and syncs the change.
func (p Publication) inheritAccess(from string, id ID) error {
	access, _, err := accessOf(p.Path)
	if err != nil {
		return err
	}
	output, err := open(from)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	var own unix.Stat_t
	switch err := unix.Fstat(int(output.Fd()), &own); {
	case err != nil:
		return &fs.PathError{Op: "stat", Path: from, Err: err}
	case own.Ino != id.Ino:
		return fs.ErrNotExist // a rival has made its swap, and this is the old result
	case hasOtherNames(&own):
		return errors.New("the output has got another hard link, whose permissions would change with its own")
	}
	if err := access.Within(&own).Apply(output); err != nil {
		return fmt.Errorf("give the output the permissions of the old result: %w", err)
	}
	return output.Sync()
}

func accessOf(path string) (fileaccess.Access, *unix.Stat_t, error) {
	dir, err := open(filepath.Dir(path))
	if err != nil {
		return fileaccess.Access{}, nil, err
	}
	defer func() { _ = dir.Close() }()
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return fileaccess.Access{}, nil, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	access, err := fileaccess.Read(int(dir.Fd()), path, &st)
	return access, &st, err
}

func hasOtherNames(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink > 1 }

// unshare replaces an output that is a hard link to another file with a copy, so that inheritAccess
// does not change the other file's owner and permissions. Files inside a directory need no copy,
// since inheritAccess leaves them alone.
func (p Publication) unshare() error {
	var st unix.Stat_t
	if err := unix.Lstat(p.Output(), &st); err != nil || !hasOtherNames(&st) {
		return os.NewSyscallError("lstat", err)
	} else if p.User != nil && st.Uid != *p.User {
		return errors.New("the output is a hard link to another user's file")
	}
	draft := filepath.Join(p.Workspace, p.draftPrefix()+rand.Text()) // Tidy removes it.
	err := copyFile(p.Output(), draft)
	if err == nil {
		// Swap, because that fails if a rival has staged the output meanwhile. A rename would
		// create a second one.
		err = swap(draft, p.Output())
	}
	if err != nil {
		return fmt.Errorf("the output is a hard link, and cannot be replaced with a copy: %w", err)
	}
	return nil
}

func (p Publication) draftPrefix() string { return filepath.Base(p.staging()) + ".copy-" }

// removeDrafts removes what unshare has left, in this process or in one that died.
func (p Publication) removeDrafts() error {
	entries, err := os.ReadDir(p.Workspace)
	for _, entry := range entries {
		if err == nil && strings.HasPrefix(entry.Name(), p.draftPrefix()) {
			err = os.Remove(filepath.Join(p.Workspace, entry.Name()))
		}
	}
	if pin.Refused(err) {
		return nil
	}
	return err
}

func copyFile(from, to string) error {
	access, st, err := accessOf(from)
	if err != nil {
		return err
	}
	source, err := open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(copied, source); err == nil {
		err = errors.Join(os.Chtimes(to, time.Time{}, time.Unix(st.Mtim.Unix())), access.Apply(copied), copied.Sync())
	} else {
		_ = copied.Truncate(0) // It may have filled the volume.
	}
	return errors.Join(err, copied.Close())
}
