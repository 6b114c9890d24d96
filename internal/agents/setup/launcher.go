package setup

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/staged"
)

const (
	// npmPackage has launchers, which need Node. The binaries are in a package beside it, whose name
	// goes on with the platform's.
	npmPackage = "@fencepost/fencepost"

	program       = "fencepost"
	serverProgram = "fencepost-server"
)

// A launcher writes the commands that find Fencepost's programs. It lists the node_modules
// directories that may have them, as paths from the top of a working tree. An empty one looks only
// on the PATH.
type launcher []string

// findLauncher goes by package.json, and not by what is installed, so that everyone's init writes
// the same commands. dir is where the user is.
func (p *Project) findLauncher(dir string) (l launcher) {
	list, _ := git(p.Root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--exclude=node_modules", ":(glob)**/package.json")
	manifests := append(strings.Split(list, "\x00"), "package.json")
	slices.SortFunc(manifests, func(a, b string) int {
		return cmp.Or(strings.Count(a, "/")-strings.Count(b, "/"), strings.Compare(a, b))
	})
	var home string
	if i := slices.IndexFunc(manifests, func(name string) bool { return dependsOnUs(filepath.Join(p.Root, name)) }); i >= 0 {
		home = path.Dir(manifests[i])
	}
	// It may have been installed without an entry, or where git ignores the entry.
	for here, _ := filepath.Rel(p.Root, dir); home == ""; here = filepath.Dir(here) {
		if exists(filepath.Join(p.Root, here, "node_modules", npmPackage)) {
			home = filepath.ToSlash(here)
		} else if here == "." {
			return nil
		}
	}
	// A workspace's packages are installed in a directory above it.
	for ; home != "."; home = path.Dir(home) {
		l = append(l, home+"/node_modules")
	}
	return append(l, "node_modules")
}

func dependsOnUs(manifest string) bool {
	var m struct{ Dependencies, DevDependencies, OptionalDependencies map[string]string }
	_ = json.Unmarshal([]byte(strings.TrimPrefix(textOf(manifest), byteOrderMark)), &m) // npm could not read it either
	return cmp.Or(m.Dependencies[npmPackage], m.DevDependencies[npmPackage], m.OptionalDependencies[npmPackage]) != ""
}

// shellSearch sets fp to a program, or fails. It looks in each directory from the current one up,
// then on the PATH, and then from the main working tree up. The ".." after the package's name follows
// pnpm's link. Unless that leads to the binaries of just one platform, Node's launcher must choose.
//
// It has no "${", and reads no variable of the environment, since agents expand those in a config.
const shellSearch = `fp_find() { while [ -d "$1" ]; do for fp_in in MODULES; do [ -d "$fp_in"/` + npmPackage + ` ] || continue; fp=; ` +
	`for fp_bin in "$fp_in"/` + npmPackage + `/../fencepost-*/bin/PROGRAM; do fp=$fp$fp_bin; done; ` +
	`[ -x "$fp" ] || fp=$fp_in/.bin/PROGRAM; [ -x "$fp" ] && return; done; [ "$1" -ef "$1/.." ] && break; set -- "$1/.."; done; ` +
	`fp=PROGRAM; command -v $fp >/dev/null 2>&1; }; fp_find . || fp_find "$(git rev-parse --git-common-dir 2>/dev/null)"`

func (l launcher) search(name string) string {
	var modules []string
	for _, dir := range l {
		modules = append(modules, `"$1"/`+shellWord(dir))
	}
	return strings.NewReplacer("MODULES", strings.Join(modules, " "), "PROGRAM", name).Replace(shellSearch)
}

// ifOnPath starts the command of a project that does not get Fencepost from npm.
const ifOnPath = "command -v fencepost >/dev/null 2>&1 && "

// inSh returns a command for sh or bash that runs fencepost with args. Where that is missing,
// it fails without a word.
func (l launcher) inSh(args string) string {
	if len(l) == 0 {
		return ifOnPath + program + " " + args
	}
	return l.search(program) + ` || { fp=$(git rev-parse --git-common-dir 2>/dev/null)/` + spareProgram + `; [ -x "$fp" ]; } && "$fp" ` + args
}

// spareProgram, in git's directory, is the hooks' last resort. Without it they would silently stop
// whenever node_modules is removed, as by `git clean -x` or a failed `npm ci`.
const spareProgram = "fencepost-spare/fencepost"

// keepSpare copies this program there if it is npm's, or removes the copy.
func (j *job) keepSpare() error {
	spare := filepath.Join(j.gitDir, spareProgram)
	self, err := os.Executable()
	switch {
	case j.gitDir == "" || j.dryRun:
		return nil
	case j.mode == removed || len(j.launcher) == 0:
		_ = os.Remove(spare)
		_ = os.Remove(filepath.Dir(spare))
		return nil
	case err != nil || !strings.Contains(filepath.ToSlash(self), "/node_modules/"):
		return err
	}
	content, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	return staged.ReplaceOrCreate(spare, content, 0o755)
}

// inAnyShell is inSh for a shell of the user's choice, such as zsh or fish.
func (l launcher) inAnyShell(args string) string {
	if len(l) == 0 {
		return l.inSh(args)
	}
	return "/bin/sh -c " + shellWord(l.inSh(args))
}

// inPowerShell is inSh for Windows, except that it always succeeds.
func (l launcher) inPowerShell(args string) string {
	onPath := "if (Get-Command fencepost -ErrorAction SilentlyContinue) { fencepost " + args + " }; exit 0"
	if len(l) == 0 {
		return onPath
	}
	var modules []string
	for _, dir := range l {
		modules = append(modules, "'"+strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’").Replace(dir)+"'")
	}
	return `$tops = @('.'); try { [Console]::OutputEncoding = [Text.UTF8Encoding]::new() } catch {}; ` +
		`try { $top, $git = git rev-parse --show-toplevel --git-common-dir 2>$null; if ($git) { $tops += $top, ($git + '/..') } } catch {}; ` +
		`foreach ($top in $tops) { foreach ($in in ` + strings.Join(modules, ", ") + `) { ` +
		`foreach ($bin in '` + npmPackage + `-win32-x64/bin/fencepost.exe', '.bin/fencepost.cmd') { ` +
		`$fp = $top, $in, $bin -join '/'; if (Test-Path -LiteralPath $fp) { & $fp ` + args + `; exit 0 } } } }; ` + onPath
}

// serverAlias starts the argument of git's that has the search for the server.
const serverAlias = "alias." + serverProgram + "=!"

// server returns the command line of the MCP server. Agents start it without a shell, and git is
// the one program that has a shell on every system. The script undoes what git does to an alias's
// directory and environment, and tells the server that git is not its agent.
func (l launcher) server() []string {
	if len(l) == 0 {
		return []string{serverProgram}
	}
	return throughGit(serverAlias + `cd "./$GIT_PREFIX"; unset GIT_DIR GIT_WORK_TREE; ` + l.search(serverProgram) +
		`; FENCEPOST_LAUNCHER_PID=$PPID exec "$fp"`)
}

func throughGit(alias string) []string { return []string{"git", "-c", alias, serverProgram} }

// serverAmong returns the command line that init wrote, if it wrote an entry with these arguments.
func serverAmong(args []string) []string {
	if i := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, serverAlias) }); i >= 0 {
		return throughGit(args[i])
	}
	return []string{serverProgram}
}

func shellWord(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Command is how the user runs fencepost in this project.
func (p *Project) Command() string {
	if len(p.launcher) > 0 {
		return "npx " + program
	}
	return program
}

// MissingPrograms returns those of Fencepost's commands that the agents will not find in some
// working tree, and what the user can do about that.
func (p *Project) MissingPrograms() (missing []string, remedy string) {
	lacks := func(tree string) bool {
		return !p.launcher.finds(tree) && (p.gitDir == "" || !p.launcher.finds(p.gitDir))
	}
	for _, name := range []string{program, serverProgram} {
		if !isOnPath(name) && slices.ContainsFunc(p.trees, lacks) {
			missing = append(missing, name)
		}
	}
	if len(p.launcher) > 0 {
		return missing, "install this project's npm packages into node_modules, in the main working tree or in each"
	}
	return missing, "put " + strings.Join(missing, " and ") + " on the PATH, where the agents will look; or " + installWithNpm
}

const installWithNpm = "run `npm install -D " + npmPackage + "` and then `npx fencepost init`"

// finds reports whether shellSearch finds the package from dir up.
func (l launcher) finds(dir string) bool {
	if slices.ContainsFunc(l, func(modules string) bool { return exists(filepath.Join(dir, modules, npmPackage, "package.json")) }) {
		return true
	}
	return dir != filepath.Dir(dir) && l.finds(filepath.Dir(dir))
}

// isOnPath leaves out the directories that npx and its like put on the PATH for one run.
func isOnPath(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, name))
		return err == nil && filepath.IsAbs(dir) && filepath.Base(filepath.Dir(filepath.Clean(dir))) != "node_modules" && dir != os.Getenv("BERRY_BIN_FOLDER")
	})
}

// isBorrowed reports whether this program is a copy that npx has fetched for one run, or
// another project's, and the agents would find no other.
func (p *Project) isBorrowed() bool {
	self, _ := os.Executable()
	return len(p.launcher) == 0 && strings.Contains(filepath.ToSlash(self), "/node_modules/") && !isOnPath(program)
}
