package hook

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A pathChange is a path that a command writes to, removes or moves.
type pathChange struct {
	Path string
	// Beneath says that all beneath the path goes with it, and Deletes that it goes nowhere.
	Beneath, Deletes bool
	// Whole says that > replaces the file.
	Whole bool
	// Guess says that the command may leave the path alone, so that it is no reason for a refusal.
	Guess bool
}

func (r *shellReader) redirect(op syntax.RedirOperator, word, dir string) {
	whole := op == syntax.RdrOut || op == syntax.RdrClob || op == syntax.RdrAll
	if (whole || op == syntax.AppOut || op == syntax.AppAll) && !isDevice(word) {
		r.change(dir, word, pathChange{Whole: whole})
	}
}

func (r *shellReader) changesOf(program string, args []string, dir string) {
	l := splitArgs(program, args)
	switch {
	case program == "rm", program == "unlink", program == "remove-item":
		r.removes(dir, true, l.operands()...)
	case program == "find" && (slices.Contains(args, "-delete") || slices.Contains(args, "rm")):
		r.removes(dir, true, unknown)
	case program == "sed" && isInPlace(args):
		r.removes(dir, false, l.operands()...)
	case program == "truncate", program == "shred", program == "perl" && isInPlace(args):
		for _, path := range addPaths(nil, dir, args...) {
			r.Changes = append(r.Changes, pathChange{Path: path, Guess: true}) // Some of its words are no files.
		}
	case program == "tee":
		r.writes(dir, l.operands()...)
	case program == "mv", program == "cp":
		r.transfers(l, dir, program == "mv")
	}
}

func (r *shellReader) changesOfGit(verb string, l argList, dir string) {
	switch {
	case l.has("-n", "--dry-run", "--cached"):
	case verb == "rm":
		r.removes(dir, false, l.operands()...)
	case verb == "mv":
		r.transfers(l, dir, true)
	case verb == "worktree" && len(l.words) == 2 && l.words[0] == "remove":
		r.removes(dir, true, l.words[1])
		// Like git, match the name against the ends of the working trees' paths.
		roots, _ := repo.Repo{Dir: dir}.Worktrees() // If git cannot list them, it removes none.
		for _, root := range roots {
			if strings.HasSuffix(filepath.ToSlash(root), "/"+l.words[1]) {
				r.change(dir, root, pathChange{Beneath: true, Deletes: true})
			}
		}
	}
}

func isInPlace(sedArgs []string) bool {
	return slices.ContainsFunc(sedArgs, func(arg string) bool { return hasShortFlag(arg, "i") || strings.HasPrefix(arg, "--in-place") })
}

// transfers reads the arguments of a move or a copy.
func (r *shellReader) transfers(l argList, dir string, moves bool) {
	operands := l.operands()
	if l.has("-t") && l.flagsFirst && len(operands) > 0 {
		operands = append(operands[1:], operands[0])
	} else if l.has("-t", "--target-directory") {
		return
	}
	if len(operands) < 2 || l.has("-n", "--no-clobber") {
		return
	}
	sources, target := operands[:len(operands)-1], operands[len(operands)-1]
	if moves {
		r.removes(dir, false, sources...)
	}
	if info, err := os.Stat(under(dir, target)); err != nil || !info.IsDir() {
		r.writes(dir, target)
		return
	}
	for _, source := range sources {
		if isPath(source) {
			r.writes(dir, filepath.Join(target, filepath.Base(source)))
		}
	}
}

func (r *shellReader) writes(dir string, words ...string) {
	for _, word := range words {
		if !isDevice(word) {
			r.change(dir, word, pathChange{})
		}
	}
}

func isDevice(word string) bool { return strings.HasPrefix(word, "/dev/") }

// removes skips a word that is no file, such as sed's script, and a link, whose file stays as it is.
func (r *shellReader) removes(dir string, deletes bool, words ...string) {
	for _, word := range words {
		change := pathChange{Beneath: true, Deletes: deletes}
		if deletes && (len(r.Changes) >= maxPaths || r.doubtful || r.isUnsure(dir, word)) && !slices.Contains(r.DeletesUnknown, dir) {
			r.DeletesUnknown = append(r.DeletesUnknown, dir)
		}
		if info, err := os.Lstat(under(dir, word)); err != nil {
			r.guess(dir, word, change)
		} else if info.Mode()&os.ModeSymlink == 0 || strings.HasSuffix(word, "/") {
			r.change(dir, word, change)
		}
	}
}

// isUnsure reports whether only the shell can tell which paths a word stands for.
func (r *shellReader) isUnsure(dir, word string) bool {
	return strings.Contains(word, unknown) || r.lost && !isRooted(word) ||
		(strings.Contains(word, "{") || strings.Contains(word, "**")) && storedir.IsMissing(under(dir, word))
}

func isRooted(word string) bool { return filepath.IsAbs(word) || strings.HasPrefix(word, "~/") }

func (r *shellReader) change(dir, word string, change pathChange) {
	if isPath(word) && len(r.Changes) < maxPaths && (!r.lost || isRooted(word)) {
		change.Path = under(dir, word)
		r.Changes = append(r.Changes, change)
		r.guess(dir, word, change)
	}
}

// guess adds the files that a pattern matches now.
func (r *shellReader) guess(dir, word string, change pathChange) {
	change.Guess = true
	for _, change.Path = range matches(dir, word) {
		r.Changes = append(r.Changes, change)
	}
}
