package storedir

// Which store a directory has depends on what lies around it, and that can change, as when a job
// runs `git init` or a repository becomes a submodule. This file finds the stores that the
// directory may have had before, since a lease or a job may still be in one.

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// servedDir, in a store, has an empty file for each subdirectory that used the store.
const servedDir = "served"

// formerStores lists the used stores at or above start, other than chosen. top is where the search
// found chosen. A store at or below top counts, because the search would have found it before top
// had a store. A store above top is most often another project's, so it counts only if it has a
// record of serving top.
func formerStores(chosen, start, top string) []string {
	var stores []string
	for dir := range upward(start) {
		for _, store := range storesAt(dir, start) {
			if isUsed(store) && (realpath.Within(top, dir) || hasServed(store, top)) {
				stores = append(stores, store)
			}
		}
	}
	return distinct(chosen, stores)
}

// storesAt returns the places where dir can have kept a store.
func storesAt(dir, start string) (stores []string) {
	if gitDir, _ := gitDirOf(dir, start); gitDir != "" {
		if common, err := outermost(gitDir); err == nil && common != gitDir {
			stores = append(stores, filepath.Join(common, nameInGit))
		}
		stores = append(stores, filepath.Join(gitDir, nameInGit))
	}
	if store := filepath.Join(dir, nameInTree); !isUntrusted(store, start) {
		stores = append(stores, store)
	}
	return stores
}

// distinct drops chosen from stores, and every second name for one store.
func distinct(chosen string, stores []string) []string {
	kept := []string{chosen}
	for _, store := range stores {
		if !slices.ContainsFunc(kept, func(other string) bool { return sameDir(store, other) }) {
			kept = append(kept, store)
		}
	}
	return kept[1:]
}

// isUsed reports whether a lease or an attempt may ever have been kept in store.
func isUsed(store string) bool {
	return isDir(store) && (!IsMissing(filepath.Join(store, "log")) || !IsMissing(filepath.Join(store, "attempts")))
}

// servedFile returns the file in store which records that dir has used it. The name comes from
// dir's path relative to the store, so it stays valid if the project moves.
func servedFile(store, dir string) string {
	if resolved, err := realpath.Of(store); err == nil {
		store = resolved
	}
	if rel, err := filepath.Rel(store, dir); err == nil {
		dir = rel
	}
	sum := sha256.Sum256([]byte(filepath.ToSlash(dir)))
	return filepath.Join(store, servedDir, hex.EncodeToString(sum[:16]))
}

func hasServed(store, dir string) bool { return isFile(servedFile(store, dir)) }

// remember records that the directory uses this store, so that a later search can find it as a
// former store. It reports no error, because where these files cannot be made, the lease or the
// attempt fails with a better one.
func (c Choice) remember() {
	if c.start == "" {
		return
	}
	if c.linkPath != "" {
		c.link()
	}
	// A search that starts in an attempt's workspace, inside the store, is not recorded. Each
	// workspace is used only once, so the records would pile up.
	if !realpath.Within(c.Dir, c.start) {
		c.recordServed()
	}
	for _, former := range c.Former {
		if hasServed(former, c.top) && c.hasLeases != nil && !c.hasLeases(former) && !hasOpenAttempt(former, "") {
			_ = os.Remove(servedFile(former, c.top)) // the move to this store is complete
		}
	}
}

// link puts a symbolic link where the repository would keep its store, so that every directory and
// worktree of the repository finds the store that was in use before the repository appeared.
func (c Choice) link() {
	if target, err := filepath.Rel(filepath.Dir(c.linkPath), c.Dir); err == nil {
		_ = os.Symlink(target, c.linkPath)
	}
}

func (c Choice) recordServed() {
	for dir := range upward(c.start) {
		if dir == c.top {
			return
		}
		file := servedFile(c.Dir, dir)
		if isFile(file) {
			continue
		}
		if EnsureSubdir(filepath.Dir(file)) != nil {
			return
		}
		f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			_ = f.Close()
			Share(file)
		} else if !errors.Is(err, fs.ErrExist) {
			return
		}
	}
}
