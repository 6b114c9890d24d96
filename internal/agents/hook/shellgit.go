package hook

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A gitEffect is a git command that may discard, or take in, changes that are not committed. git itself
// is asked which files those are.
type gitEffect struct {
	// Verb is git's, such as "stash", and Dir is where git runs.
	Verb, Dir string
	// It reaches the uncommitted files of these Kinds, and the files that differ in the commit Target.
	Kinds  repo.Kind
	Target string
	// Pathspecs narrow that down. None means the whole working tree.
	Pathspecs []string
	// MayBeTarget says that the first pathspec is the target instead, if a commit has that name.
	MayBeTarget bool
	// Flags are those of `git clean`, which says by itself what it would remove.
	Flags []string
	// Discards is false for a command that only stages, commits or merges.
	Discards bool
	// Beneath says that it also goes into the directories that git lists as a whole.
	Beneath bool
	// Merges says that it brings in commits. git refuses by itself if they touch a changed file, but not an ignored one.
	Merges bool
	// Stash is the one that it drops, "all", or "".
	Stash string
	// Guess says that it may reach less, so that it is no reason for a refusal. Unsure says that it may
	// reach any uncommitted file, and Anywhere that it may do so in any of the repository's working trees.
	Guess, Unsure, Anywhere bool
}

// plainVerbs change nothing, and are common enough to be worth no search for an alias.
const plainVerbs = " status diff log show rev-parse ls-files grep blame "

func (r *shellReader) git(args []string, dir string, depth int) {
	wasLost := r.lost
	defer func() { r.lost = wasLost }()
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
	if strings.Contains(plainVerbs, " "+verb+" ") {
		return
	}
	effect, known := line.effect(verb)
	if !known && isPath(verb) {
		r.alias(verb, args[1:], dir, depth)
	}
	// git is asked before any of the command line has run.
	afterOthers := r.gitChanged
	r.gitChanged, r.mayUnstage = true, r.mayUnstage || verb == "reset" || verb == "restore" || verb == "rm" || verb == "stash"
	if effect.Kinds == 0 && effect.Target == "" && !effect.MayBeTarget && effect.Stash == "" && !effect.Merges {
		return
	}
	effect.Verb, effect.Dir, effect.Anywhere = verb, dir, r.lost || r.doubtful || storedir.IsMissing(dir)
	effect.Discards = verb != "add" && verb != "stage" && verb != "commit" && !effect.Merges
	effect.Beneath = effect.Beneath || line.has("--recurse-submodules")
	if effect.Anywhere || line.has("--pathspec-from-file") || slices.ContainsFunc(effect.Pathspecs, func(spec string) bool { return r.isUnsure(dir, spec) }) {
		effect.Pathspecs, effect.MayBeTarget, effect.Guess = nil, false, true
	}
	effect.Unsure = effect.Guess || afterOthers || strings.Contains(effect.Target, unknown)
	// Git's own hook checks a commit of what the command line has left in the index.
	effect.Guess = effect.Guess || effect.Kinds == repo.Staged && verb == "commit" && r.mayUnstage
	for i, spec := range effect.Pathspecs {
		if isRooted(spec) {
			effect.Pathspecs[i] = under(dir, spec)
		}
	}
	r.Git = append(r.Git, effect)
}

// alias reads the command that a verb stands for, if it is an alias.
func (r *shellReader) alias(verb string, args []string, dir string, depth int) {
	text, err := repo.Repo{Dir: dir}.Git("config", "--get", "alias."+verb)
	if err != nil {
		return
	}
	text, isScript := strings.CutPrefix(strings.TrimSpace(text), "!")
	if isScript {
		dir = cmp.Or(repo.Around(nearestDir(dir)).Root, dir)
	} else {
		text = "git " + text
	}
	for _, arg := range args {
		text += " " + strings.ReplaceAll("'"+strings.ReplaceAll(arg, "'", `'\''`)+"'", unknown, "'$x'")
	}
	r.script(text, dir, depth+1)
}

// An argList is the arguments of one of git's verbs, or of a program.
type argList struct {
	flags []string
	// words come before "--", and rest after it.
	words, rest []string
	// values has what follows the flags that take a value.
	values map[string][]string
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
	case "rebase":
		flags = "--onto -s --strategy -X --strategy-option -x --exec"
	case "clean":
		flags = "-e --exclude"
	case "sed":
		flags = "-e -f --expression --file"
	}
	return slices.Contains(strings.Fields(flags), flag)
}

func splitArgs(verb string, args []string) (l argList) {
	l.values = map[string][]string{}
	for i := 0; i < len(args); i++ {
		// add records a flag. If that takes a value and has none attached, the next argument is its value.
		add := func(flag, value string) {
			if value == "" && takesValue(verb, flag) && i+1 < len(args) {
				i++
				value = args[i]
			}
			l.flags, l.values[flag] = append(l.flags, flag), append(l.values[flag], value)
		}
		switch arg := args[i]; {
		case arg == "--":
			l.rest = args[i+1:]
			return l
		case strings.HasPrefix(arg, "--"):
			flag, value, _ := strings.Cut(arg, "=")
			add(flag, value)
		case len(arg) > 1 && arg[0] == '-':
			for j := 1; j < len(arg); j++ {
				flag := "-" + arg[j:j+1]
				// The rest is this flag's value, as in commit's -mtext, -Skey and -uall.
				if takesValue(verb, flag) || verb == "commit" && (flag == "-S" || flag == "-u") {
					add(flag, arg[j+1:])
					break
				}
				add(flag, "")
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

func (l argList) has(flags ...string) bool {
	return slices.ContainsFunc(flags, func(flag string) bool { return l.values[flag] != nil })
}

// value returns that of a flag, or "".
func (l argList) value(flags ...string) (value string) {
	for _, flag := range flags {
		value = cmp.Or(value, cmp.Or(l.values[flag]...))
	}
	return value
}

// when returns kinds if a condition holds, and otherwise none.
func when(condition bool, kinds repo.Kind) repo.Kind {
	if condition {
		return kinds
	}
	return 0
}

// effect says what a verb reaches with these arguments, and whether it is one that can reach anything.
func (l argList) effect(verb string) (e gitEffect, known bool) {
	all := l.operands()
	first := cmp.Or(l.words...)
	forced := l.has("-f", "--force", "--discard-changes")
	if l.has("--dry-run") || l.has("-n") && (verb == "add" || verb == "clean" || verb == "rm") {
		return e, true
	}
	switch verb {
	case "add", "stage":
		onlyTracked := l.has("-u", "--update", "-p", "--patch")
		e.Pathspecs = all
		e.Kinds = when(len(all) > 0 || onlyTracked || l.has("-A", "--all", "--pathspec-from-file"), repo.Modified|when(!onlyTracked, repo.Untracked))
	case "commit":
		e.Kinds, e.Pathspecs = repo.Staged|when(len(all) > 0 || l.has("-a", "--all"), repo.Modified), all
	case "stash":
		e.Pathspecs, e.Beneath = l.rest, l.has("-a", "--all")
		switch first {
		case "push":
			e.Pathspecs = all[1:]
		case "drop", "pop":
			e.Stash = cmp.Or(cmp.Or(all[1:]...), "0")
		case "clear":
			e.Stash = "all"
		}
		e.Kinds = when(first == "" || first == "push" || first == "save",
			repo.Staged|when(!l.has("-S", "--staged"), repo.Modified)|when(l.has("-u", "--include-untracked"), repo.Untracked)|when(e.Beneath, repo.Untracked|repo.Ignored))
	case "reset":
		if l.has("--hard", "--merge", "--keep") {
			e.Kinds, e.Target = when(l.has("--hard"), repo.Tracked)|when(l.has("--merge"), repo.Staged), first
		}
	case "checkout":
		if len(l.rest) > 0 {
			e.Kinds, e.Target, e.Pathspecs = repo.Modified|when(first != "", repo.Staged), first, l.rest
		} else if l.has("-b", "-B", "--orphan") || first == "-" {
			e.Kinds, e.Target = when(forced, repo.Tracked), first
		} else {
			e.Kinds, e.Pathspecs, e.MayBeTarget = when(forced || l.has("-p", "--patch", "--pathspec-from-file"), repo.Tracked), all, len(all) > 0
		}
	case "switch":
		e.Kinds, e.Target = when(forced, repo.Tracked), first
	case "restore":
		if staged := l.has("-S", "--staged"); !staged || l.has("-W", "--worktree") {
			e.Target, e.Pathspecs = l.value("-s", "--source"), all
			e.Kinds = repo.Modified | when(staged || e.Target != "", repo.Staged)
		}
	case "clean":
		e.Kinds, e.Pathspecs, e.Flags, e.Beneath = repo.Untracked, all, l.cleanFlags(), true
	case "rm":
		e.Kinds, e.Pathspecs = when(forced && !l.has("--cached"), repo.Tracked), all
	case "rebase":
		// Like merge and pull, --continue refuses by itself to touch a changed file.
		if !l.has("--continue", "--quit", "--edit-todo", "--show-current-patch") {
			e.Kinds, e.Target = repo.Tracked, cmp.Or(l.value("--onto"), first, "@{upstream}")
		}
	case "pull", "merge", "cherry-pick", "revert", "am":
		e.Kinds = when(l.has("--autostash", "--abort", "--skip"), repo.Tracked)
		e.Merges = e.Kinds == 0
	case "submodule":
		e.Kinds, e.Beneath, e.Guess = when(forced || first == "foreach", repo.Tracked), true, true
	case "apply":
		e.Kinds, e.Guess = when(l.has("-R", "--reverse") && !l.has("--check", "--cached"), repo.Tracked|repo.Untracked), true
	case "checkout-index", "read-tree":
		e.Kinds, e.Guess = when(forced || l.has("-u"), repo.Tracked|repo.Untracked), true
	default:
		return e, false
	}
	return e, true
}

// cleanFlags returns the flags of `git clean` that decide what it removes.
func (l argList) cleanFlags() (flags []string) {
	for _, flag := range l.flags {
		if slices.Contains([]string{"-f", "--force", "-d", "-x", "-X"}, flag) {
			flags = append(flags, flag)
		}
	}
	for _, pattern := range slices.Concat(l.values["-e"], l.values["--exclude"]) {
		if !strings.Contains(pattern, unknown) {
			flags = append(flags, "--exclude="+pattern)
		}
	}
	return flags
}
