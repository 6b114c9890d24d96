package trees

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/process"
	"github.com/fencepost/fencepost/internal/termtext"
)

const (
	dirName       = "trees"
	draftSuffix   = ".new"
	rosterSuffix  = ".roster"
	waiverSuffix  = ".broken"
	serversSuffix = ".servers"
)

// ErrNoTree means that a record is missing, or that no tree can be running under it. Its file can
// be removed.
var ErrNoTree = errors.New("no tree is on record")

// A File is where a store keeps one token's record.
type File struct {
	Store string
	Token rules.Token
	// draft is set for a record that is being written, or whose writer died.
	draft bool
}

// Path returns the file's path.
func (f File) Path() string {
	name := strconv.FormatInt(int64(f.Token), 10)
	if f.draft {
		name += draftSuffix
	}
	return filepath.Join(f.Store, dirName, name)
}

// List returns the files of some stores.
func List(stores ...string) (files []File, _ error) {
	for _, store := range stores {
		entries, err := os.ReadDir(filepath.Join(store, dirName))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("look for an earlier holder's command: %w", err)
		}
		for _, entry := range entries {
			name, draft := strings.CutSuffix(entry.Name(), draftSuffix)
			if token, err := strconv.ParseInt(name, 10, 64); err == nil {
				files = append(files, File{store, rules.Token(token), draft})
			}
		}
	}
	return files, nil
}

// Write records a tree. The record appears whole and with its final permissions, so a reader never
// finds one half written. It is not synced, since a power failure ends the tree too.
func (f File) Write(granted rules.Scope, marks proctree.Marks) error {
	draft := File{f.Store, f.Token, true}.Path()
	line, err := Record{format, f.Store, marks, granted.Keys, &granted, inodeOf(f.Store), keeperToRecord()}.encode()
	if err == nil {
		err = storedir.EnsureSubdir(filepath.Dir(draft))
	}
	if err == nil {
		err = storedir.ReplaceFile(draft, f.Path(), line)
	}
	if err != nil {
		return fmt.Errorf("record the command's processes: %w", err)
	}
	return nil
}

// Read returns the record. After any error but ErrNoTree, the tree may be running.
func (f File) Read() (Record, error) {
	if f.draft {
		return Record{}, ErrNoTree // a keeper starts nothing before its record is in place
	}
	info, err := os.Lstat(f.Path())
	var line []byte
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("its record is not a regular file")
	} else if err == nil {
		line, err = os.ReadFile(f.Path())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Record{}, ErrNoTree
	} else if err != nil {
		return Record{}, err
	}
	record, err := decode(line)
	if errors.Is(err, errCutShort) && time.Since(info.ModTime()) > bootclock.System().Now() {
		return Record{}, ErrNoTree // it is older than this boot: a power failure cut it short
	}
	record.Marks = WithRoster(record.Marks, f.Path())
	return record, err
}

// Remove deletes the file, if it is there.
func (f File) Remove() error { return Remove(f.Path()) }

// Waive leaves an empty file beside the record, which lets a claim go on even if it cannot stop the
// tree. `fencepost break` calls it.
func (f File) Waive() error {
	if err := os.WriteFile(f.Path()+waiverSuffix, nil, 0o600); err != nil {
		return fmt.Errorf("give up on the command of token %d: %w", f.Token, err)
	}
	return nil
}

// IsWaived reports whether Waive has been called.
func (f File) IsWaived() bool {
	_, err := os.Lstat(f.Path() + waiverSuffix)
	return err == nil
}

// NoteServers leaves a text beside the record, which says what the keeper of a tree that is gone waits for.
func (f File) NoteServers(text string) error {
	return storedir.ReplaceFile(f.Path()+serversSuffix+draftSuffix, f.Path()+serversSuffix, []byte(text))
}

// Servers returns the text of NoteServers, or "". It is only for messages.
func (f File) Servers() string {
	const longest = 4 << 10
	if info, err := os.Lstat(f.Path() + serversSuffix); err != nil || !info.Mode().IsRegular() || info.Size() > longest {
		return ""
	}
	text, _ := os.ReadFile(f.Path() + serversSuffix)
	return termtext.Escape(string(text))
}

// Survivors returns the processes that are left of the tree whose record is r. No processes and no
// error is proof that the tree is gone.
func (f File) Survivors(r Record) ([]proctree.Process, error) {
	if r.Keeper.Dead() || r.Marks.BootIsOver() {
		return nil, nil
	}
	alive, err := r.Marks.Survivors()
	if errors.Is(err, proctree.ErrOutOfSight) && f.containerHasEnded(r) {
		return nil, nil
	}
	return alive, err
}

func keeperToRecord() (keeper process.Identity) {
	if proctree.EndsWithKeeper {
		keeper, _ = process.Find(os.Getpid())
	}
	return keeper
}

// WithRoster returns the marks of the tree whose record is at path, with the path of the file in
// which a keeper on macOS lists the tree's processes.
func WithRoster(marks proctree.Marks, path string) proctree.Marks {
	return marks.WithRoster(path + rosterSuffix)
}

// Remove deletes the record at path, and the files beside it, if they are there.
func Remove(path string) error {
	_ = os.Remove(path + waiverSuffix)
	_ = os.Remove(path + serversSuffix)
	_ = os.Remove(path + serversSuffix + draftSuffix)
	if !proctree.FollowsDescendants {
		_ = os.Remove(path + rosterSuffix) // without a record it means nothing
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// IsCopied reports whether the record came here in a copy of another store, to
// which its tree then belongs. A store that was moved, or is mounted twice, is no copy.
func (f File) IsCopied(r Record) (bool, error) {
	if !storedir.IsCopy(f.Store, r.Store) {
		return false, nil
	}
	// The store at the old path may be the original, or a new one made after a move.
	if r.Granted != nil {
		return r.StoreInode == inodeOf(r.Store), nil
	}
	if _, err := os.Lstat(File{Store: r.Store, Token: f.Token}.Path()); err != nil {
		return false, fmt.Errorf("it started under the store at %s, and nothing shows whether this store was moved from there or copied", r.Store)
	}
	return true, nil
}

// IsFromAnotherMount reports whether the record's keeper has this same store through
// another file system, such as bindfs.
func (f File) IsFromAnotherMount(r Record) bool {
	return storedir.IsSecondMount(filepath.Join(f.Store, dirName), filepath.Join(r.Store, dirName))
}

func inodeOf(store string) (inode rules.Inode) {
	inode.Dev, inode.Ino = storedir.Inode(store)
	return inode
}

// When a container is killed, its keeper dies too and leaves its record behind, and a scan from the
// next container cannot show that the tree has gone. But the kernel kills every process of a
// container when process 1 dies. So a wrapper that is process 1 keeps a lock file here, named by
// its tree's id, and an unlocked file proves that the tree is gone.
const initsDir = "inits"

func inits(store string) presence.Dir { return presence.Dir(filepath.Join(store, initsDir)) }

// TieToContainer takes that lock, if this process is process 1. The lock is held until the process
// ends, and a later wrapper removes the file. A failure is ignored, since it costs only this one
// proof.
func TieToContainer(store string, marks proctree.Marks) {
	if os.Getpid() != 1 {
		return
	}
	inits(store).Sweep(func(id uint64) error {
		files, err := List(store)
		if slices.ContainsFunc(files, func(f File) bool { r, _ := f.Read(); return r.Marks.ID == id }) {
			return errors.New("a record still needs this proof")
		}
		return err
	})
	_ = inits(store).LockFile(marks.ID).Lock()
}

// containerHasEnded reports whether that lock is free. It says no in a copy of the store, because a
// copied lock file is never locked.
func (f File) containerHasEnded(r Record) bool {
	life, _ := inits(f.Store).Probe(r.Marks.ID, nil)
	return life == presence.Dead && r.StoreInode == inodeOf(f.Store)
}
