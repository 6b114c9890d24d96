package storedir

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"unicode"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// ErrBadPath marks a store's path that cannot be what its author meant.
var ErrBadPath = errors.New("cannot be a store")

// named chooses the store at path, as a user wrote it. A relative path starts at
// base, or at the current directory if that is empty. Nothing is created.
func named(path, base string) (Choice, error) {
	refuse := func(why string) (Choice, error) { return Choice{}, fmt.Errorf("%q %w: %s", path, ErrBadPath, why) }
	if path == "" || strings.ContainsRune(path, 0) {
		return refuse("it is not a path")
	}
	if scheme, _, ok := strings.Cut(strings.TrimSpace(path), "://"); ok && isScheme(scheme) {
		// The rest of a URL may have a password in it.
		return Choice{}, fmt.Errorf("%q %w: %s", scheme+"://...", ErrBadPath, notServed(scheme))
	}
	expanded, err := realpath.ExpandHome(path)
	if err != nil {
		return refuse(err.Error())
	}
	dir, err := absolute(under(base, expanded))
	if err != nil {
		return Choice{}, err
	}
	if why := mistakeInPath(path); why != "" && IsMissing(dir) {
		return refuse(why)
	}
	for missing := range upward(dir) {
		if !IsMissing(missing) {
			break
		}
		if why := mistakeInName(filepath.Base(missing)); why != "" {
			return refuse(why)
		}
	}
	c := Choice{Dir: dir, Rule: ByFlag}
	if expanded != path {
		// The first release took "~" for a directory of that name, which may still hold its data.
		if literal, err := absolute(under(base, path)); err == nil && isUsed(literal) {
			c.Former = distinct(dir, []string{literal})
		}
	}
	return c, nil
}

// mistakeInPath says why a whole path, as it was written, is probably not what its author meant, or
// returns "".
func mistakeInPath(path string) string {
	switch first, last := path[0], path[len(path)-1]; {
	case lacksScheme(path):
		return "it looks like HOST:PORT/PREFIX, and there is no such directory; put etcd:// before it"
	case first == last && (first == '"' || first == '\''):
		return "it has quotes around it, and there is no such directory"
	case strings.Trim(path, " \t") != path:
		return "it has white space around it, and there is no such directory"
	}
	return ""
}

// lacksScheme reports whether path looks like an etcd URL without its etcd://. If it were taken for
// a directory, each host would have a store of its own.
func lacksScheme(path string) bool {
	members, prefix, _ := strings.Cut(path, "/")
	colon := strings.LastIndexByte(members, ':')
	port := members[colon+1:]
	return prefix != "" && colon > 0 && (len(port) == 4 || len(port) == 5) && strings.Trim(port, "0123456789") == ""
}

// under is filepath.Join for a path that may be absolute, and cleans nothing.
func under(base, path string) string {
	if base == "" || filepath.VolumeName(path) != "" || strings.HasPrefix(filepath.ToSlash(path), "/") {
		return path
	}
	return base + string(filepath.Separator) + path
}

// mistakeInName says why no directory should be made under this name, or returns "". Each of these
// names would mean another place to a caller that starts elsewhere, or whose shell expands it, so
// the two would not share a store.
func mistakeInName(name string) string {
	scheme, isURL := strings.CutSuffix(name, ":") // what cleaning or joining leaves of scheme://
	switch {
	case isURL && isScheme(strings.TrimSpace(scheme)):
		return notServed(strings.TrimSpace(scheme))
	case strings.HasPrefix(name, "$"), name[0] == '%' && (len(name) == 2 || name[len(name)-1] == '%'): // %h is systemd's
		return fmt.Sprintf("%q looks like a variable that nothing expanded, and there is no such directory", name)
	case strings.HasPrefix(name, "~"):
		return fmt.Sprintf(`only a leading "~/" is the home directory, and there is no directory %q`, name)
	case strings.ContainsAny(name, "\r\n"):
		return "it has a line ending in it, and there is no such directory"
	}
	return ""
}

// IsEtcd reports whether a store's name is the URL of one on etcd.
func IsEtcd(name string) bool {
	scheme, _, ok := strings.Cut(strings.ToLower(strings.TrimSpace(name)), "://")
	return ok && (scheme == "etcd" || scheme == "etcds")
}

func notServed(scheme string) string {
	if IsEtcd(scheme + "://") {
		return scheme + ":// is not served here; it has only named locks and attempts, through the command and package etcdstore, while files, history, hooks and the MCP server need a directory on this machine"
	}
	return scheme + ":// is not served; a store is a directory on this machine"
}

func isScheme(s string) bool {
	if s == "" || len(s) == 1 && runtime.GOOS == "windows" { // a drive
		return false
	}
	return unicode.IsLetter(rune(s[0])) && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("+-.", r)
	})
}
