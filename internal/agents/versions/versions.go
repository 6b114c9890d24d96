// Package versions saves the contents of files that coding agents touch, so that whatever destroys
// one, it can be brought back, and its author can be told. docs/versions.md has the rules, and
// docs/formats.md the files.
//
// A content is stored first, then the notices of a loss, then the line in the file's history, and
// last the file's stamp in a watch list. Each step is atomic, and a process that is killed between
// two leaves the rest to whoever looks at the file next. Nothing is synced, as the edits themselves
// are not. Whatever a power failure damages fails its checksum, and is never restored.
package versions

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// The limits.
const (
	MaxFile  = 16 << 20
	MaxBytes = 512 << 20
	MaxAge   = 14 * 24 * time.Hour
)

const (
	dirName = "versions"

	contentDir = "content"
	historyDir = "history"
	watchDir   = "watch"
	noticeDir  = "notices"
	usageFile  = "usage"
	prunedFile = "pruned"
)

var (
	// ErrTooLarge marks a file of more than MaxFile bytes.
	ErrTooLarge = fmt.Errorf("it is too large to save: the limit is %d MiB", MaxFile>>20)
	// ErrDamaged marks a version that is not as it was saved.
	ErrDamaged = errors.New("damaged")
	// ErrNoVersion means that no version is what the caller asked for.
	ErrNoVersion = errors.New("no saved version")
)

// A Store is one user's saved versions, within a project's store.
type Store struct {
	private  storedir.Private
	register holders.Register
	maxBytes int64
}

// In returns this user's versions in a store. It creates nothing.
func In(store string) Store {
	return Store{storedir.PrivateIn(store, dirName), holders.In(store), MaxBytes}
}

// store returns the directory of the project's store.
func (s Store) store() string { return filepath.Dir(s.private.Dir) }

// isInProject reports whether a file outside git belongs to the store's project.
func (s Store) isInProject(path string) bool { return realpath.Within(filepath.Dir(s.store()), path) }

func (s Store) path(names ...string) string {
	return filepath.Join(append([]string{s.private.Dir}, names...)...)
}

// files returns the paths in one of the store's directories, which need not exist yet.
func (s Store) files(dir string) (paths []string, _ error) {
	entries, err := os.ReadDir(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		paths = append(paths, s.path(dir, entry.Name()))
	}
	return paths, err
}

// create opens a file for writing, and makes it and its directories if need be.
func (s Store) create(path string, flags int) (*os.File, error) {
	flags |= os.O_RDWR | os.O_CREATE
	f, _, err := storedir.OpenRegular(path, flags)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.private.Ensure(filepath.Dir(path)); err == nil {
			f, _, err = storedir.OpenRegular(path, flags)
		}
	}
	if err == nil {
		s.private.Adopt(path)
	}
	return f, err
}

// hold locks the whole store. Those who save share the lock, and pruning has it alone, so that it
// removes no content that a history is about to name. The usage file is returned, and closing it
// ends the hold.
func (s Store) hold(alone bool, patience time.Duration) (*os.File, error) {
	flags := os.O_APPEND
	if alone {
		flags = 0 // Windows cannot shorten a file that is open for appending.
	}
	f, err := s.create(s.path(usageFile), flags)
	if err != nil {
		return nil, err
	}
	if err = lock(f, alone, patience); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// lockPatience is how long to wait for another process, which may be frozen.
const lockPatience = 8 * time.Second

func lock(f *os.File, alone bool, patience time.Duration) error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if locked, err := tryLock(f, alone); locked || err != nil {
			return err
		} else if time.Since(start) >= patience {
			return fmt.Errorf("another process keeps %s locked", f.Name())
		}
	}
}

// Digest is the name under which a content is saved.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// nameOf turns any text into a file's name.
func nameOf(text string) string { return Digest([]byte(text))[:32] }
