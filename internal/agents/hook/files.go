package hook

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/agents/repo"
)

// ignoredFiles lists the ignored files that are in no ignored directory. Such a directory can be made again,
// and a file such as .env often cannot. Of an ignored working tree it lists the uncommitted files.
func ignoredFiles(tree repo.Repo, pathspecs ...string) []string {
	ignored, _ := tree.Uncommitted(repo.Ignored, pathspecs...) // They are not required.
	return expand(slices.DeleteFunc(ignored, func(path string) bool { return isDir(path) && repo.Around(path).Root != path }))
}

// ignoredSettings lists those ignored files that a person may have written. It is for a command that only
// might reach them, which is no reason to save, and from then on watch, all that a build has left.
func ignoredSettings(tree repo.Repo) []string {
	const maxBytes = 256 << 10
	return slices.DeleteFunc(ignoredFiles(tree), func(path string) bool {
		if versionOf(path) == "" || sizeOf(path) > maxBytes || filepath.Ext(path) == ".log" {
			return true
		}
		content, err := os.ReadFile(path)
		return err != nil || !utf8.Valid(content) || slices.Contains(content, 0)
	})
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// expand puts their files in the place of directories.
func expand(paths []string) (files []string) {
	for _, path := range paths {
		if isDir(path) {
			files = append(files, filesBeneath(path, maxDiscarded)...)
		} else {
			files = append(files, path)
		}
	}
	return files
}

// filesBeneath lists a directory's files, but of another working tree in it only the uncommitted ones.
// It stops once they are more than most.
func filesBeneath(dir string, most int) (files []string) {
	// A directory that cannot be read cannot be emptied either.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case len(files) > most:
			return fs.SkipAll
		case err != nil:
		case !entry.IsDir():
			files = append(files, path)
		case entry.Name() == ".git" || entry.Name() == ".fencepost":
			return fs.SkipDir
		case repo.Around(path).Root == path:
			if uncommitted, err := (repo.Repo{Root: path}).Uncommitted(repo.Tracked | repo.Untracked); err == nil {
				files = append(files, expand(uncommitted)...)
				return fs.SkipDir
			}
		}
		return nil
	})
	return files
}
