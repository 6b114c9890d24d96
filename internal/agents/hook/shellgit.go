package hook

import (
	"os"
	"slices"
	"strings"
)

// A gitEffect is a git command that would discard, or take in, changes that are not committed.
type gitEffect struct {
	// Verb is git's, such as "stash".
	Verb string
	// Dir is where git runs.
	Dir string
	// Paths are the files and directories that it reaches. None means the whole working tree.
	Paths []string
	// Discards is false for a command that only stages or commits.
	Discards bool
	// Untracked says that it reaches files that git does not track yet.
	Untracked bool
	// Nested says that it also goes into working trees that lie within this one.
	Nested bool
}

func (r *shellReader) git(args []string, dir string) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		option := args[0]
		args = args[1:]
		if len(args) > 0 && slices.Contains([]string{"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"}, option) {
			if (option == "-C" || option == "--work-tree") && isPath(args[0]) {
				dir = under(dir, args[0])
			} else if option == "-C" || option == "--work-tree" {
				r.lost = true
			}
			args = args[1:]
		} else if tree, ok := strings.CutPrefix(option, "--work-tree="); ok && isPath(tree) {
			dir = under(dir, tree)
		}
	}
	if len(args) == 0 {
		return
	}
	verb, line := args[0], splitArgs(args[0], args[1:])
	if line.has("-h", "--help") {
		return
	}
	r.changesOfGit(verb, line, dir)
	if pathspecs, applies := line.reach(verb, dir); applies {
		r.Git = append(r.Git, gitEffect{
			Verb: verb, Dir: dir, Paths: pathspecPaths(dir, pathspecs),
			Discards:  verb != "add" && verb != "stage" && verb != "commit",
			Untracked: line.reachesUntracked(verb),
			Nested:    verb == "clean" && line.count("-f", "--force") > 1,
		})
	}
}

// An argList is the arguments of one of git's verbs, or of a program.
type argList struct {
	flags []string
	// words come before "--", and rest after it.
	words, rest []string
	// flagsFirst says that no flag comes after a word.
	flagsFirst bool
}

// takesValue reports whether a flag's value may be the next argument.
func takesValue(verb, flag string) bool {
	var flags string
	switch verb {
	case "commit":
		flags = "-m -F -C -c -t --message --file --author --date --fixup --squash --trailer --template --cleanup --reuse-message --reedit-message"
	case "stash":
		flags = "-m --message"
	case "checkout":
		flags = "-b -B --orphan"
	case "switch":
		flags = "-c -C --create --force-create"
	case "restore":
		flags = "-s --source"
	case "clean":
		flags = "-e --exclude"
	case "sed":
		flags = "-e -f --expression --file"
	}
	return slices.Contains(strings.Fields(flags), flag)
}

func splitArgs(verb string, args []string) (l argList) {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			l.rest = args[i+1:]
			return l
		case strings.HasPrefix(arg, "--"):
			flag, _, hasValue := strings.Cut(arg, "=")
			l.flags = append(l.flags, flag)
			if !hasValue && takesValue(verb, flag) {
				i++
			}
		case len(arg) > 1 && arg[0] == '-':
			for j := 1; j < len(arg); j++ {
				flag := "-" + arg[j:j+1]
				l.flags = append(l.flags, flag)
				if takesValue(verb, flag) && j == len(arg)-1 {
					i++
				}
				// The rest is this flag's value, as in commit's -mtext, -Skey and -uall.
				if takesValue(verb, flag) || verb == "commit" && (flag == "-S" || flag == "-u") {
					break
				}
			}
		default:
			l.words = append(l.words, arg)
			continue
		}
		l.flagsFirst = len(l.words) == 0
	}
	return l
}

func (l argList) operands() []string { return slices.Concat(l.words, l.rest) }

func (l argList) has(flags ...string) bool { return l.count(flags...) > 0 }

func (l argList) count(flags ...string) (n int) {
	for _, flag := range l.flags {
		if slices.Contains(flags, flag) {
			n++
		}
	}
	return n
}

// reach reports whether a git command would discard or take in uncommitted changes, and under which
// pathspecs. No pathspec means the whole working tree.
func (l argList) reach(verb, dir string) (pathspecs []string, applies bool) {
	all := l.operands()
	if l.has("--pathspec-from-file") {
		all = []string{unknown}
	}
	forced := l.has("-f", "--force", "--discard-changes")
	switch verb {
	case "add", "stage":
		return all, !l.has("-n", "--dry-run") && (len(all) > 0 || l.has("-A", "--all", "-u", "--update", "-p", "--patch"))
	case "commit":
		return all, !l.has("--dry-run") && (len(all) > 0 || l.has("-a", "--all"))
	case "stash":
		switch {
		case len(l.words) == 0:
			return all, true
		case l.words[0] == "push":
			return all[1:], true
		}
		return nil, l.words[0] == "save"
	case "reset":
		return nil, l.has("--hard", "--merge", "--keep")
	case "checkout":
		// One word may be a branch, even if a directory has the same name.
		if len(l.rest) > 0 {
			return l.rest, true
		} else if len(all) > 1 || len(all) == 1 && isPlainlyPath(dir, all[0]) {
			return all, true
		}
		fallthrough
	case "switch":
		// A new branch with no start changes no file.
		isHead := len(all) == 1 && all[0] == "HEAD"
		return nil, forced || len(all) > 0 && !isHead || verb == "switch" && l.has("--orphan")
	case "restore":
		return all, !l.has("-S", "--staged") || l.has("-W", "--worktree")
	case "clean":
		if len(all) == 0 {
			all = []string{"."}
		}
		return all, !l.has("-n", "--dry-run")
	case "rm":
		return all, forced && !l.has("--cached", "-n", "--dry-run")
	case "rebase":
		// Like merge and pull, --continue refuses by itself to touch a changed file.
		return nil, !l.has("--continue", "--quit", "--edit-todo", "--show-current-patch")
	case "pull", "merge", "cherry-pick", "revert", "am":
		return nil, l.has("--autostash", "--abort")
	case "submodule":
		return nil, forced && len(all) > 0 && (all[0] == "update" || all[0] == "deinit")
	}
	return nil, false
}

func (l argList) reachesUntracked(verb string) bool {
	switch verb {
	case "add", "stage":
		return !l.has("-u", "--update")
	case "stash":
		return l.has("-u", "--include-untracked", "-a", "--all")
	}
	return verb == "clean"
}

func isPlainlyPath(dir, word string) bool {
	if word == "." || strings.HasPrefix(word, "./") || strings.HasSuffix(word, "/") {
		return true
	}
	info, err := os.Lstat(under(dir, word))
	return err == nil && !info.IsDir()
}

// pathspecPaths widens a pattern to the directory that it begins with, and returns nil for a
// pathspec that could be anything.
func pathspecPaths(dir string, pathspecs []string) []string {
	var list []string
	for _, spec := range pathspecs {
		if strings.HasPrefix(spec, ":") || strings.Contains(spec, unknown) || len(list) >= maxPaths {
			return nil
		}
		// Brackets are as often part of a name, as in app/[id]/page.tsx.
		if i := strings.IndexAny(spec, "*?[{"); i >= 0 {
			if _, err := os.Lstat(under(dir, spec)); err != nil {
				spec = spec[:strings.LastIndexByte(spec[:i], '/')+1]
			}
		}
		list = append(list, under(dir, spec))
	}
	return list
}
