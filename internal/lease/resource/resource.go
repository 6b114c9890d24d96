// Package resource gives locks and paths their canonical names, and decides
// which of them overlap. It touches no file: package resolve does that.
package resource

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// ErrInvalid marks a name or path that can never be claimed.
var ErrInvalid = errors.New("invalid input")

// A Kind says how a resource's name is read.
type Kind string

// The kinds of resource.
const (
	KindLock Kind = "lock"
	KindFile Kind = "file"
)

const maxName = 1 << 10

// A Key is a resolved resource. It survives a round trip through JSON.
type Key struct {
	Kind Kind `json:"kind"`
	// Name is canonical and valid UTF-8. A file's is absolute, with forward slashes.
	Name string `json:"name"`
	// Label is for display. A file's is its resolved path, as the system spells it.
	Label string `json:"label"`
	// Folded says that the file's volume ignores case, so Name is folded.
	Folded bool `json:"folded,omitempty"`
	// Inode is set for an existing file other than a directory.
	Inode Inode `json:"inode,omitzero"`
	// Linked says that the file had more than one hard link.
	Linked bool `json:"linked,omitempty"`
}

// An Inode identifies a file under all of its names.
type Inode struct {
	Dev uint64 `json:"dev,string"`
	Ino uint64 `json:"ino,string"`
}

// Lock returns the key of a named lock: trimmed, lower-cased and in NFC.
func Lock(name string) (Key, error) {
	label := strings.TrimSpace(name)
	switch {
	case label == "":
		return Key{}, fmt.Errorf("%w: the lock name is empty", ErrInvalid)
	case len(label) > maxName:
		return Key{}, fmt.Errorf("%w: the lock name has %d bytes; the limit is %d", ErrInvalid, len(label), maxName)
	case !utf8.ValidString(label):
		return Key{}, fmt.Errorf("%w: the lock name %q is not UTF-8", ErrInvalid, label)
	}
	canonical := strings.ToLower(label)
	if !isASCII(label) {
		canonical = norm.NFC.String(strings.ToLower(norm.NFC.String(label)))
		canonical = strings.ReplaceAll(canonical, "ς", "σ") // both are the lower case of Σ
	}
	return Key{Kind: KindLock, Name: canonical, Label: label}, nil
}

// File returns the key of a path that is absolute and free of links. folded says
// that its volume ignores case.
func File(resolved string, folded bool) Key {
	key := Key{Kind: KindFile, Name: asUTF8(canonical(resolved)), Label: resolved, Folded: folded}
	if folded {
		key.Name = Fold(key.Name)
	}
	return key
}

// canonical removes the differences in spelling that the system ignores on every volume.
func canonical(path string) string {
	switch runtime.GOOS {
	case "windows":
		return strings.ReplaceAll(path, `\`, "/")
	case "darwin":
		// Through a firmlink, /Users is also under the data volume.
		if rest, ok := strings.CutPrefix(path, "/System/Volumes/Data/"); ok {
			path = "/" + rest
		}
		return norm.NFC.String(path)
	}
	return path
}

// Overlaps reports whether two leases on a and b would conflict: they name one
// lock, one path contains the other, or they are hard links to one file.
func Overlaps(a, b Key) bool {
	if a.Kind != b.Kind {
		return false
	}
	if a.Kind != KindFile {
		return a.Name == b.Name
	}
	// Inode numbers are reused, so they count only once a second link was seen.
	if (a.Linked || b.Linked) && a.hasInode() && a.Inode == b.Inode {
		return true
	}
	x, y := a.Name, b.Name
	if a.Folded != b.Folded {
		x, y = Fold(x), Fold(y)
	}
	return contains(x, y) || contains(y, x)
}

// Covers reports whether a lease on a gives authority over all of b. A hard
// link does not: another lease may hold the directory that it lies in.
func Covers(a, b Key) bool {
	switch {
	case a.Kind != b.Kind:
		return false
	case a.Kind != KindFile:
		return a.Name == b.Name
	case a.Folded == b.Folded:
		return contains(a.Name, b.Name)
	}
	return contains(canonical(a.Label), canonical(b.Label))
}

// contains reports whether path is dir or lies beneath it, by whole components.
func contains(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
