package hook

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A pathChange is a path that a command writes to, removes or moves. Whatever is in doubt is
// left out, since a change can get the command refused.
type pathChange struct {
	Path string
	// Beneath says that all beneath the path goes with it.
	Beneath bool
	// Whole says that > replaces the file.
	Whole bool
}

// A worktreeRemoval is a `git worktree remove` of a name that is no path from where git runs.
type worktreeRemoval struct{ Dir, Name string }

func (r *shellReader) redirect(op syntax.RedirOperator, word, dir string) {
	whole := op == syntax.RdrOut || op == syntax.RdrClob || op == syntax.RdrAll
	if (whole || op == syntax.AppOut || op == syntax.AppAll) && !isDevice(word) {
		r.change(dir, word, pathChange{Whole: whole})
	}
}

func (r *shellReader) changesOf(program string, args []string, dir string) {
	l := splitArgs(program, args)
	switch {
	case program == "rm", program == "sed" && isInPlace(args):
		r.removes(dir, l.operands()...)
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
		r.removes(dir, l.operands()...)
	case verb == "mv":
		r.transfers(l, dir, true)
	case verb == "worktree" && len(l.words) == 2 && l.words[0] == "remove":
		r.removes(dir, l.words[1])
		if _, err := os.Lstat(under(dir, l.words[1])); err != nil && isPath(l.words[1]) && !r.lost {
			r.Removals = append(r.Removals, worktreeRemoval{dir, l.words[1]})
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
		r.removes(dir, sources...)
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
func (r *shellReader) removes(dir string, words ...string) {
	for _, word := range words {
		if info, err := os.Lstat(under(dir, word)); err == nil && info.Mode()&os.ModeSymlink == 0 {
			r.change(dir, word, pathChange{Beneath: true})
		}
	}
}

func (r *shellReader) change(dir, word string, change pathChange) {
	if isPath(word) && len(r.Changes) < maxPaths && (!r.lost || filepath.IsAbs(word)) {
		change.Path = under(dir, word)
		r.Changes = append(r.Changes, change)
	}
}
