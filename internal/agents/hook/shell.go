package hook

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// The shell*.go files read a command line to see what it would do to other agents' work. They catch
// mistakes, and not a command that is written to evade them. What they are sure of can get a command
// refused, and what they only guess gets files saved.

const (
	// maxCommand bounds the parser's recursion.
	maxCommand = 128 << 10
	// maxDepth bounds shells within shells, and maxPaths each list of files.
	maxDepth = 4
	maxPaths = 200
)

const override = claims.OverrideVariable + "=1"

// shellEffects are what a command line can be seen to do. Their paths are absolute.
type shellEffects struct {
	Git []gitEffect
	// Changes are the paths that it plainly writes to, removes or moves.
	Changes []pathChange
	// Shown are the words given to programs that print a file, such as cat. Named are all
	// other words and the targets of redirections. Either may be no file at all.
	Shown, Named []string
	// DeletesUnknown lists the directories in which it deletes files that only the shell can tell.
	DeletesUnknown []string
	// Override says that it sets the variable that lifts refusals.
	Override bool
}

// readShell finds the effects of a command line that starts in dir. With an error, they are
// those of the statements before it, which a shell would run.
func readShell(command, dir string) (shellEffects, error) {
	var r shellReader
	r.script(command, dir, 0)
	if r.claims {
		// The command claims a lease itself, so it may wait its turn before it changes them.
		for i := range r.Changes {
			r.Changes[i].Guess = true
		}
	}
	return r.shellEffects, r.err
}

type shellReader struct {
	shellEffects
	err error
	// lost says that the shell has changed to a directory which cannot be told without running it, and
	// doubtful that it may not be in the one that it seems to be in.
	lost, doubtful bool
	// claims says that the command line takes a lease itself.
	claims bool
	// gitChanged says that it has run a git command that may change what the next one reaches.
	// mayUnstage says that this may have taken files out of the index.
	gitChanged, mayUnstage bool
}

// script returns the directory in which the command line ends.
func (r *shellReader) script(command, dir string, depth int) string {
	if len(command) > maxCommand || depth > maxDepth {
		r.err = fmt.Errorf("it has more than %d bytes, or %d shells within one another", maxCommand, maxDepth)
		return dir
	}
	statements, err := parseShell(command, syntax.LangBash)
	if err != nil {
		if inZsh, zshErr := parseShell(command, syntax.LangZsh); zshErr == nil {
			statements = inZsh
		} else {
			r.err = err
		}
	}
	for _, statement := range statements {
		dir = r.walk(statement, dir, depth)
	}
	return dir
}

func parseShell(command string, language syntax.LangVariant) (statements []*syntax.Stmt, failure error) {
	for statement, err := range syntax.NewParser(syntax.Variant(language)).StmtsSeq(strings.NewReader(command)) {
		if err != nil {
			failure = err
		} else if failure == nil {
			statements = append(statements, statement)
		}
	}
	return statements, failure
}

// walk visits every command under root, whether or not a condition would let it run.
func (r *shellReader) walk(root syntax.Node, dir string, depth int) string {
	syntax.Walk(root, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Subshell, *syntax.CmdSubst, *syntax.ProcSubst:
			if node != root {
				r.walk(node, dir, depth) // Its cd does not last.
				return false
			}
		case *syntax.IfClause, *syntax.CaseClause:
			if node != root {
				inside := r.walk(node, dir, depth)
				r.doubtful, dir = r.doubtful || inside != dir, inside
				return false
			}
		case *syntax.Stmt:
			// A shell runs the document that it is given.
			if call, ok := node.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 && isShell(program(wordText(call.Args[0]))) {
				for _, redirect := range node.Redirs {
					if redirect.Hdoc != nil {
						r.script(strings.ReplaceAll(wordText(redirect.Hdoc), unknown, "$x"), dir, depth+1)
					}
				}
			}
		case *syntax.Redirect:
			if node.Op != syntax.Hdoc && node.Op != syntax.DashHdoc && node.Word != nil {
				r.Named = addPaths(r.Named, dir, wordText(node.Word))
				r.redirect(node.Op, wordText(node.Word), dir)
			}
		case *syntax.Assign:
			r.Override = r.Override || node.Name != nil && node.Value != nil && node.Name.Value+"="+wordText(node.Value) == override
		case *syntax.CallExpr:
			words := make([]string, len(node.Args))
			for i, word := range node.Args {
				words[i] = wordText(word)
			}
			dir = r.call(words, dir, depth)
		}
		return true
	})
	return dir
}

// call returns the directory that the command leaves the shell in.
func (r *shellReader) call(words []string, dir string, depth int) string {
	r.claims = r.claims || len(words) > 0 && program(words[0]) == "fencepost" && (slices.Contains(words, "claim") || slices.Contains(words, "run"))
	r.Override = r.Override || len(words) > 0 && isWrapper(words[0]) && slices.Contains(words, override)
	words = skipWrappers(words)
	if len(words) == 0 {
		return dir
	}
	args := words[1:]
	r.changesOf(program(words[0]), args, dir)
	if i := slices.IndexFunc(args, isCommandFlag); i >= 0 && i+1 < len(args) && isShell(program(words[0])) {
		r.script(strings.ReplaceAll(args[i+1], unknown, "$x"), dir, depth+1)
		return dir
	}
	switch program(words[0]) {
	case "cd", "pushd", "popd", "set-location":
		if len(args) > 0 && isPath(args[len(args)-1]) {
			dir = under(dir, args[len(args)-1])
			r.doubtful = r.doubtful || storedir.IsMissing(dir)
			return dir
		}
		r.lost = true
	case "git":
		r.git(args, dir, depth)
	case "eval":
		return r.script(strings.ReplaceAll(strings.Join(args, " "), unknown, "$x"), dir, depth+1)
	case "cat", "nl", "head", "tail", "less", "more", "bat", "awk", "type", "get-content":
		r.Shown = addPaths(r.Shown, dir, args...)
	case "sed":
		if isInPlace(args) {
			r.Named = addPaths(r.Named, dir, args...)
		} else {
			r.Shown = addPaths(r.Shown, dir, args...)
		}
	default:
		r.Named = addPaths(r.Named, dir, args...)
	}
	return dir
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh", "pwsh", "powershell"}, program)
}

func isCommandFlag(arg string) bool {
	return hasShortFlag(arg, "c") || strings.EqualFold(arg, "-Command")
}

func hasShortFlag(arg, letter string) bool {
	return strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--") && strings.Contains(arg, letter)
}

// skipWrappers drops programs such as env and sudo from the start of a command, if they run git, a
// shell or a program that changes files. It looks for that program by name, so that it need not
// know each wrapper's options. A name such as rm is as often another program's verb, so it counts
// only if nothing before it can be a program.
func skipWrappers(words []string) []string {
	if len(words) == 0 || !isWrapper(words[0]) {
		return words
	}
	plain := true
	for i, word := range words {
		if name := program(word); name == "git" || isShell(name) ||
			plain && slices.Contains([]string{"rm", "sed", "tee", "mv", "cp"}, name) {
			if slices.Contains(words[:i], "xargs") {
				return append(words[i:], unknown)
			}
			return words[i:]
		}
		plain = plain && (isWrapper(word) || strings.Contains(word, "=") || strings.IndexAny(word, "-0123456789") == 0)
	}
	return words
}

func isWrapper(word string) bool {
	return slices.Contains([]string{
		"env", "command", "exec", "sudo", "doas", "nice", "nohup", "time", "timeout", "stdbuf", "setsid", "flock", "xargs", "fencepost",
	}, program(word))
}

func program(word string) string {
	return strings.TrimSuffix(strings.ToLower(word[strings.LastIndexAny(word, `/\`)+1:]), ".exe")
}

// unknown stands for a part of a word that only the shell can tell. No argument has it.
const unknown = "\x00"

// wordText removes a word's quotes.
func wordText(word *syntax.Word) string {
	var out strings.Builder
	var add func(parts []syntax.WordPart, quoted bool)
	add = func(parts []syntax.WordPart, quoted bool) {
		for _, part := range parts {
			switch part := part.(type) {
			case *syntax.Lit:
				out.WriteString(unescape(part.Value, quoted))
			case *syntax.SglQuoted:
				out.WriteString(part.Value)
			case *syntax.DblQuoted:
				add(part.Parts, true)
			default:
				out.WriteString(unknown)
			}
		}
	}
	add(word.Parts, false)
	return out.String()
}

func unescape(s string, quoted bool) string {
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		// On Windows the shell is PowerShell as often as not, and a backslash part of a path.
		if s[i] == '\\' && i+1 < len(s) && (!quoted && filepath.Separator == '/' || strings.IndexByte("\\\"$`", s[i+1]) >= 0) {
			i++
		}
		out.WriteByte(s[i])
	}
	return out.String()
}

func isPath(word string) bool {
	return word != "" && word[0] != '-' && len(word) < 4096 && !strings.ContainsAny(word, unknown+"\n")
}

// under returns the path that a word stands for in a directory.
func under(dir, path string) string {
	if home, err := realpath.ExpandHome(path); err == nil {
		path = home
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func addPaths(paths []string, dir string, words ...string) []string {
	for _, word := range words {
		if _, value, isFlag := strings.Cut(word, "="); isFlag && word[0] == '-' {
			word = value
		}
		if isPath(word) && len(paths) < maxPaths {
			paths = append(append(paths, under(dir, word)), matches(dir, word)...)
		}
	}
	return paths[:min(len(paths), maxPaths)]
}

// matches returns the paths that a shell would put in place of a word with a pattern in it.
func matches(dir, word string) []string {
	if !strings.ContainsAny(word, "*?[") {
		return nil
	}
	// The directory's own name is no pattern.
	names, _ := fs.Glob(os.DirFS(dir), path.Clean(filepath.ToSlash(word)))
	if !filepath.IsLocal(word) || word[0] == '~' {
		names, _ = filepath.Glob(under(dir, word))
	}
	for i, name := range names {
		names[i] = under(dir, name)
	}
	return names
}
