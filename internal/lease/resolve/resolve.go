// Package resolve turns the locks and paths that a caller names into the keys that the lease rules
// compare. For a path it follows links, and finds out whether the volume ignores case.
package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

const (
	// MaxResources is the most resources that one call may name.
	MaxResources = 1000
	maxPath      = 4 << 10
)

// A Resource is a lock or a path, as a caller names it.
type Resource struct {
	Kind   rules.Kind
	Target string
}

// Keys resolves a list of resources, and drops repeats. With links, a path
// that ends in a symbolic link also yields the link's own key.
func Keys(resources []Resource, links bool) ([]rules.Key, error) {
	if len(resources) > MaxResources {
		return nil, fmt.Errorf("%w: there are %d resources; the limit is %d", rules.ErrInvalid, len(resources), MaxResources)
	}
	keys := make([]rules.Key, 0, len(resources))
	seen := map[[2]string]bool{}
	add := func(key rules.Key) {
		if id := [2]string{string(key.Kind), key.Name}; !seen[id] {
			seen[id] = true
			keys = append(keys, key)
		}
	}
	for _, r := range resources {
		var key rules.Key
		var err error
		switch r.Kind {
		case rules.KindLock:
			key, err = rules.LockKey(r.Target)
		case rules.KindFile:
			key, err = File(r.Target)
		default:
			err = fmt.Errorf("%w: the resource kind is %q; it must be %q or %q", rules.ErrInvalid, r.Kind, rules.KindLock, rules.KindFile)
		}
		if err != nil {
			return nil, err
		}
		add(key)
		if links && r.Kind == rules.KindFile && key.Label != r.Target {
			if link, ok := linkKey(r.Target); ok {
				add(link)
			}
		}
	}
	return keys, nil
}

// File returns the key of a path that a caller wants to claim, check or write. It is like Path, but
// refuses a path that does not exist and looks like a mistake for another.
func File(path string) (rules.Key, error) {
	key, place, err := locate(path)
	if err != nil {
		return key, err
	}
	if cause := mistakeIn(path, place); cause != "" {
		return rules.Key{}, fmt.Errorf("%w: %q does not exist, and %s", rules.ErrInvalid, path, cause)
	}
	return key, nil
}

// Path returns the key of a path, which need not exist. Symbolic links are followed,
// dangling ones too, so the key names the file that a write would reach. A leading
// "~/" is the home directory.
func Path(path string) (rules.Key, error) {
	key, _, err := locate(path)
	return key, err
}

func locate(path string) (key rules.Key, p realpath.Place, err error) {
	switch {
	case path == "":
		return key, p, fmt.Errorf("%w: the path is empty", rules.ErrInvalid)
	case len(path) > maxPath:
		return key, p, fmt.Errorf("%w: the path has %d bytes; the limit is %d", rules.ErrInvalid, len(path), maxPath)
	case strings.ContainsRune(path, 0):
		return key, p, fmt.Errorf("%w: the path %q contains a NUL", rules.ErrInvalid, path)
	}
	if path, err = realpath.ExpandHome(path); err != nil {
		return key, p, err
	}
	p, err = realpath.Resolve(path)
	if errors.Is(err, realpath.ErrNotAFile) {
		err = fmt.Errorf("%w: %w", rules.ErrInvalid, err)
	}
	if err != nil {
		return key, p, fmt.Errorf("resolve %q: %w", path, err)
	}
	key = rules.FileKey(filepath.Join(p.Existing, filepath.Join(p.Missing...)), foldsCase(p))
	if len(p.Missing) == 0 && !p.IsDir {
		key.Inode, key.Linked = rules.Inode{Dev: p.Dev, Ino: p.Ino}, p.Links > 1
	}
	return key, p, nil
}

// linkKey returns the key of the link itself, if path ends in one. A claim needs
// that as well as File's key, or replacing the link would free the path.
func linkKey(path string) (rules.Key, bool) {
	path, err := realpath.ExpandHome(path)
	if err != nil {
		return rules.Key{}, false
	}
	path = strings.TrimRight(filepath.FromSlash(path), string(filepath.Separator))
	// Windows calls a junction irregular.
	if info, err := os.Lstat(path); err != nil || info.Mode()&(fs.ModeSymlink|fs.ModeIrregular) == 0 {
		return rules.Key{}, false
	}
	dir, name := filepath.Split(path)
	parent, err := Path(cmp.Or(dir, "."))
	return rules.FileKey(filepath.Join(parent.Label, name), parent.Folded), err == nil
}

// mistakeIn says why a path that does not exist is probably not what its user meant, or
// returns "". A lease on such a path would be granted while the real file is held.
func mistakeIn(path string, p realpath.Place) string {
	if len(p.Missing) == 0 {
		return ""
	}
	missing := strings.Join(p.Missing, "/")
	switch {
	case isURL(path, p.Missing[0]):
		return "looks like a URL; give a plain path"
	case strings.Contains(missing, "*"):
		return "paths are literal, not patterns; claim its directory instead"
	}
	for _, name := range p.Missing {
		// A name that came from the target of a dangling link is not the caller's mistake.
		if cause := strayAround(name); cause != "" && strings.Contains(path, name) {
			return fmt.Sprintf("the name %q %s; remove that, or create the file first", name, cause)
		}
	}
	// A name may really have these in it, so they count as mistakes only if the path exists without
	// them.
	firstLine, _, _ := strings.Cut(strings.ReplaceAll(missing, "\r", "\n"), "\n")
	for _, guess := range [...]struct{ meant, cause string }{
		{firstLine, "has several lines"},
		{strings.Trim(missing, `"'`), "has quotes around it"},
		{strings.TrimFunc(missing, isInvisible), "begins or ends with an invisible character"},
		{strings.ReplaceAll(missing, `\`, "/"), "has backslashes for slashes"},
	} {
		if guess.meant == missing || guess.meant == "" {
			continue
		}
		meant := filepath.Join(p.Existing, guess.meant)
		// A command joins even a quoted absolute path to its directory.
		if guess.meant[0] == '/' {
			meant = guess.meant
		}
		if _, err := os.Lstat(meant); err == nil {
			return fmt.Sprintf("%s; did you mean %q?", guess.cause, meant)
		}
	}
	return ""
}

// isURL reports whether path is a URL, even one that has been joined to a directory.
func isURL(path, firstMissing string) bool {
	if strings.EqualFold(firstMissing, "file:") {
		return true
	}
	before, _, found := strings.Cut(path, "://")
	scheme := strings.ToLower(before[strings.LastIndexAny(before, `/\`)+1:])
	// One letter is a Windows drive.
	return found && len(scheme) > 1 && strings.Trim(scheme, "abcdefghijklmnopqrstuvwxyz0123456789+-.") == ""
}

// strayAround describes white space at either end of a name, such as a careless split of a list of
// files leaves. It returns "" if there is none.
func strayAround(name string) string {
	if r, _ := utf8.DecodeLastRuneInString(name); strayName(r) != "" {
		return "ends with " + strayName(r)
	}
	if r, _ := utf8.DecodeRuneInString(name); strayName(r) != "" {
		return "begins with " + strayName(r)
	}
	return ""
}

func strayName(r rune) string {
	switch {
	case r == '\r':
		return "a carriage return"
	case r == '\n':
		return "a newline"
	case r == '\t':
		return "a tab"
	case r == '\ufeff':
		return "a byte order mark"
	case unicode.IsSpace(r):
		return "a space"
	}
	return ""
}

func isInvisible(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }
