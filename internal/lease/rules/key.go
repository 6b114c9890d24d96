package rules

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unicode"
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

func (k *Key) hasInode() bool { return k.Inode != Inode{} }

// An Inode identifies a file under all of its names.
type Inode struct {
	Dev uint64 `json:"dev,string"`
	Ino uint64 `json:"ino,string"`
}

// LockKey returns the key of a named lock: trimmed, lower-cased and in NFC.
func LockKey(name string) (Key, error) {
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

// FileKey returns the key of a path that is absolute and free of links. folded says
// that its volume ignores case.
func FileKey(resolved string, folded bool) Key {
	key := Key{Kind: KindFile, Name: asUTF8(canonical(resolved)), Label: resolved, Folded: folded}
	if folded {
		key.Name = FoldCase(key.Name)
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
	// A deleted file's inode number is given to a new file, so equal numbers count only if the file
	// was seen with a second link.
	if (a.Linked || b.Linked) && a.hasInode() && a.Inode == b.Inode {
		return true
	}
	x, y := a.Name, b.Name
	if a.Folded != b.Folded {
		x, y = FoldCase(x), FoldCase(y)
	}
	return contains(x, y) || contains(y, x)
}

// Covers reports whether a lease on the key a gives authority over all of b. A lease on a hard link
// to b does not, because another lease may hold the directory that b lies in.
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

// FoldCase maps the spellings that a case-insensitive volume takes for one name to
// one string. It avoids x/text/cases, whose tables every command would load.
func FoldCase(name string) string {
	if isASCII(name) {
		return strings.ToLower(name)
	}
	var folded strings.Builder
	for _, r := range norm.NFD.String(name) {
		switch r = unicode.ToLower(unicode.ToUpper(r)); {
		case r == 'ß':
			folded.WriteString("ss")
		case r >= 'ﬀ' && r <= 'ﬗ':
			folded.WriteString(norm.NFKD.String(string(r)))
		case r >= 0x200c && r <= 0x200f, r >= 0x202a && r <= 0x202e, r >= 0x206a && r <= 0x206f, r == 0xfeff:
			// HFS+ ignores these invisible marks.
		default:
			folded.WriteRune(r)
		}
	}
	return norm.NFC.String(folded.String())
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// asUTF8 spells each stray byte as a NUL, which no path holds, and two hex
// digits. JSON would turn them all into one replacement character.
func asUTF8(path string) string {
	if utf8.ValidString(path) {
		return path
	}
	var out []byte
	for path != "" {
		r, n := utf8.DecodeRuneInString(path)
		if r == utf8.RuneError && n == 1 {
			out = fmt.Appendf(out, "\x00%02x", path[0])
		} else {
			out = append(out, path[:n]...)
		}
		path = path[n:]
	}
	return string(out)
}
