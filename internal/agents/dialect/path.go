package dialect

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/agents/repo"
)

// Each agent has its own way from the path that its model gives to the file that it opens. A hook
// must go the same way, or it claims one file while the agent changes another.

// A locator returns the file that an agent in dir opens for a path, which is not empty.
type locator func(dir, path string) string

// isRooted also holds for a path that lacks only its drive.
func isRooted(path string) bool {
	return filepath.IsAbs(path) || path != "" && os.IsPathSeparator(path[0])
}

// cleaned reads a path as text: link/.. is the directory that holds the link, and ~ is a name like
// any other.
func cleaned(dir, path string) string {
	if isRooted(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// cleanedIfRelative leaves an absolute path to the system, which follows a link before its "..".
func cleanedIfRelative(dir, path string) string {
	if isRooted(path) {
		return path
	}
	return cleaned(dir, path)
}

// asGiven is for Claude Code, which sends hooks the path that it has arrived at, and for Cursor,
// whose way is not known.
func asGiven(_, path string) string { return path }

// geminiFile is the file that Gemini reads or writes.
func geminiFile(dir, path string) string { return unescaped(cleaned(dir, withoutMention(dir, path))) }

// geminiEdited is the file in which Gemini replaces text. If a relative path leads nowhere, it
// takes a file nearby whose path ends in the same way.
func geminiEdited(dir, path string) string {
	if isRooted(path) {
		return geminiFile(dir, path)
	}
	path = withoutMention(dir, path)
	direct := unescaped(filepath.Join(dir, path))
	if exists(direct) {
		return unescaped(direct) // Gemini does decode it twice.
	} else if found := search(dir, path); found != "" {
		return unescaped(found)
	}
	return direct
}

// withoutMention drops NULs, and the @ with which users mention a file unless it is part of a name.
func withoutMention(dir, path string) string {
	path = strings.ReplaceAll(path, "\x00", "")
	rest, mentioned := strings.CutPrefix(path, "@")
	bare := strings.TrimLeft(rest, `/\`)
	if !mentioned || bare == "" || exists(cleaned(dir, path)) {
		return path
	}
	first, _, _ := strings.Cut(strings.ReplaceAll(rest, `\`, "/"), "/")
	if first != "" && exists(cleaned(dir, "@"+first)) {
		return path
	}
	return bare
}

// unescaped decodes a path as JavaScript's decodeURIComponent does, if that can be done.
func unescaped(path string) string {
	if text, err := url.PathUnescape(path); err == nil && utf8.ValidString(text) {
		return filepath.Clean(text)
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// searchedDirs is how many directories Gemini lists before it gives up.
const searchedDirs = 50

// search returns the first file under root whose path has the ending, or "". Like Gemini, it goes
// level by level and skips what is ignored. Gemini fails if it finds a second, but it may stop
// sooner, since it counts some ignored directories too. So only the first can be edited.
func search(root, ending string) string {
	name, ending := filepath.Base(ending), strings.ReplaceAll(ending, `\`, "/")
	for level, left := []string{root}, searchedDirs; len(level) > 0; level = level[:min(len(level), left)] {
		var files, dirs []string
		for _, dir := range level {
			entries, _ := os.ReadDir(dir) // Gemini skips what it cannot read.
			for _, entry := range entries {
				path := filepath.Join(dir, entry.Name())
				switch {
				case entry.Name() == ".git":
				case entry.IsDir():
					dirs = append(dirs, path)
				case entry.Name() == name && entry.Type().IsRegular() && strings.HasSuffix(strings.ReplaceAll(path, `\`, "/"), ending):
					files = append(files, path)
				}
			}
		}
		// Gemini heeds .geminiignore, and not the user's global patterns. Outside a repository no path counts as ignored.
		ignored := repo.Repo{Dir: root}.ExcludedAmong(slices.Concat(files, dirs), filepath.Join(root, ".geminiignore"))
		isIgnored := func(path string) bool { return ignored[path] }
		if files = slices.DeleteFunc(files, isIgnored); len(files) > 0 {
			return files[0]
		}
		level, left = slices.DeleteFunc(dirs, isIgnored), left-len(level)
	}
	return ""
}
