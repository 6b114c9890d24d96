//go:build unix

package childproc

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// unlisted stands for the processes of a tree that is not empty, and shows none.
var unlisted = proctree.Process{Command: "processes that could not be listed"}

// Leftovers returns the live processes of the tree, but for its keeper and init. It is no
// proof that there are no others: only Empty is.
func (t *Tree) Leftovers() []proctree.Process {
	alive, _ := t.listUntil(time.Now().Add(100*time.Millisecond), nil, func(proctree.Process) {})
	if alive = t.others(alive); alive == nil && !t.IsEmpty() {
		return []proctree.Process{unlisted}
	}
	return alive
}

// Remains sorts the Leftovers. One whose session cannot be told counts as work, and so does a
// nested keeper that waits for a server.
func (t *Tree) Remains() (r Remains) {
	alive := t.Leftovers()
	roots := slices.DeleteFunc(slices.Clone(alive), func(p proctree.Process) bool { return !t.isKnownHelper(p) })
	helps := map[int]bool{}
	for _, p := range proctree.WithDescendants(roots, alive) {
		helps[p.Pid] = true
	}
	for _, p := range alive {
		switch {
		case helps[p.Pid]:
		case t.hasDetached(p) && !p.IsDraining():
			r.Detached = append(r.Detached, p)
		default:
			r.Work = append(r.Work, p)
		}
	}
	return r
}

// StopWork is Stop for the command's own work alone. It reports whether that has ended.
func (t *Tree) StopWork(grace time.Duration, copyFrom func([]proctree.Process)) bool {
	_, _ = proctree.Stop{List: t.listWork, Ask: t.marks.AskToEnd(), Grace: grace, Copy: copyFrom}.Run()
	return len(t.Remains().Work) == 0
}

// listWork is a [proctree.Lister].
func (t *Tree) listWork(_ []proctree.Process, found func(proctree.Process)) ([]proctree.Process, error) {
	work := slices.DeleteFunc(t.Remains().Work, func(p proctree.Process) bool { return p.Pid == 0 })
	for _, p := range work {
		found(p)
	}
	return work, nil
}

// SpareDaemons narrows Forward to the command's own work, once the command has exited.
func (t *Tree) SpareDaemons() { t.sparesDaemons.Store(true) }

func (t *Tree) hasDetached(p proctree.Process) bool {
	session, err := unix.Getsid(p.Pid)
	return p.Pid != 0 && err == nil && session != t.session
}

// isKnownHelper reports whether p is one of the helpers. Unless it has detached, it must have looked
// like one for a second: `ssh-agent COMMAND` looks like the agent at first, and then becomes COMMAND.
func (t *Tree) isKnownHelper(p proctree.Process) bool {
	if !isHelper(p.Args()) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.helperSince[p.Pid].IsZero() {
		t.helperSince[p.Pid] = time.Now()
	}
	return t.hasDetached(p) || time.Since(t.helperSince[p.Pid]) > time.Second
}

// helpers are the daemons that tools start for their own later use. None of them does a
// part of the job that started it. Each pattern matches the start of a command line whose
// program has no directory. The clients of these daemons must not match, since they do work.
var helpers = []string{
	`(gpg-agent|dirmngr|keyboxd|scdaemon|tpm2daemon)( |$)`,
	`ssh-agent( |$)`,
	// ssh's control master, as it names itself or as it is started by hand, and its way through a jump host.
	`ssh: .* \[mux\]`,
	`ssh ` + sshOptions + `-\w*(M\w*( ` + sshOptions + `-\w*)?N|N\w*( ` + sshOptions + `-\w*)?M)\w* `,
	`ssh ` + sshOptions + `-W \[`,
	`git[ -](credential-cache--daemon|fsmonitor--daemon)( |$)`,
	`git[ -](gc|maintenance run) (.* )?--(auto|detach)( |$)`,
	`java .* (org\.gradle\.launcher\.daemon\.bootstrap\.GradleDaemon|org\.jetbrains\.kotlin\.daemon\.KotlinCompileDaemon)( |$)`,
	`bazel\(.*\) `,
	`sccache$`,
	`adb (.* )?fork-server server( |$)`,
	`(dotnet .*/)?VBCSCompiler(\.dll)? -pipename:`,
	`dotnet .*/(MSBuild\.dll .*/nodemode:|rzc\.dll server )`,
}

// sshOptions matches what can come before ssh's destination, and so is no part of a remote command.
const sshOptions = `(-\S+ |-\w*[bcEeFiJlopSLRD] \S+ )*`

var helperPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(` + strings.Join(helpers, `|`) + `)`)
})

// IsHelper reports whether p looks like a daemon that a tool has started for its own later use.
func IsHelper(p proctree.Process) bool { return isHelper(p.Args()) }

// isHelper reports whether args is the command line of one of the helpers.
func isHelper(args []string) bool {
	if len(args) == 0 {
		return false
	}
	program := args[0]
	if !strings.Contains(program, ": ") { // a title that a program has given itself is no path
		program = filepath.Base(program)
	}
	return helperPattern().MatchString(strings.Join(append([]string{program}, args[1:]...), " "))
}
