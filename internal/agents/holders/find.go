package holders

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/agents/dialect"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/process"
)

// maxAncestors ends a walk through parents, whose pids may have been reused.
const maxAncestors = 128

// launcherVariable has the pid of the npm package's launcher, where that cannot replace itself with this program.
const launcherVariable = "FENCEPOST_LAUNCHER_PID"

// DieWithLauncher kills this process soon after the npm package's launcher, if that is its parent. Whoever
// kills the launcher means this program, and a KILL cannot be passed on.
func DieWithLauncher() {
	launcher := os.Getenv(launcherVariable)
	if launcher == "" || launcher != strconv.Itoa(os.Getppid()) {
		return
	}
	go func() {
		for launcher == strconv.Itoa(os.Getppid()) {
			time.Sleep(50 * time.Millisecond)
		}
		if self, err := os.FindProcess(os.Getpid()); err == nil {
			_ = self.Kill()
		}
	}()
}

// AgentProcess returns the process that started this one. It looks past shells, which
// exit when their command does.
func AgentProcess() (process.Identity, error) {
	pid := os.Getppid()
	name := process.Program(pid)
	for range maxAncestors {
		if strconv.Itoa(pid) != os.Getenv(launcherVariable) && (!isLauncher(name) || isInteractive(pid)) {
			break
		}
		parent := process.Parent(pid)
		if parent <= 0 {
			break
		}
		pid, name = parent, process.Program(parent)
	}
	// These programs adopt orphans, so the agent has exited. If one were registered as the agent,
	// every process beneath it would act as that holder.
	adopted := slices.Contains([]string{"init", "systemd", "launchd", "tini", "docker-init", "dumb-init"}, name)
	p, ok := process.Find(pid)
	if adopted || !ok {
		return process.Identity{}, errors.New("the agent's process has ended, or cannot be seen from here")
	}
	return p, nil
}

// isInteractive reports whether a shell is a terminal's. Someone who tries a hook by hand
// must not register the terminal as an agent.
func isInteractive(pid int) bool {
	if runtime.GOOS == "windows" { // Another process's arguments cannot be read there.
		parent := process.Program(process.Parent(pid))
		return parent == "windowsterminal" || parent == "explorer"
	}
	// Such a shell has neither a command nor a script.
	args := process.Arguments(pid)
	return len(args) > 0 && !slices.ContainsFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}

// isLauncher reports whether a program only starts another on its parent's behalf.
func isLauncher(program string) bool {
	return slices.Contains([]string{
		"sh", "bash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh", "fish", "csh", "tcsh", "nu", "busybox",
		"cmd", "powershell", "pwsh", "env", "timeout", "git",
	}, program)
}

// Caller returns the id of the holder that a command acts for, or "". It tries these in order:
//
//  1. FENCEPOST_HOLDER, unless the agent merely inherited it.
//  2. The conversation of the nearest ancestor process that a hook has registered.
//  3. In a sandbox that hides the ancestors, the conversation that the agent's variable names.
//
// agentPID is 0 unless the holder is an agent whose process can be seen.
func (r Register) Caller() (id string, agentPID int) {
	h, visible, found := r.ofShell()
	switch {
	case !found:
		return os.Getenv(service.HolderVariable), 0
	case !visible:
		return h.ID(), 0
	}
	return h.ID(), h.PID
}

func (r Register) ofShell() (h Holder, visible, found bool) {
	entries := r.All()
	if len(entries) == 0 {
		return Holder{}, false, false
	}
	self, _ := process.Find(os.Getpid())
	var near []Entry
	for pid, n := os.Getppid(), 0; pid > 0 && len(near) == 0 && n < maxAncestors; pid, n = process.Parent(pid), n+1 {
		near = slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.PID != pid || e.Space != self.Space })
	}
	visible = len(near) > 0
	if !visible {
		near = slices.DeleteFunc(entries, func(e Entry) bool { return e.Space == self.Space || e.Conversation != idInEnvironment(e) })
	}
	h, found = choose(near, "")
	return h, visible, found
}

// OfServer returns the holder that an MCP server's call is for. conversation is the id
// that came with the call, or "". The server must be the agent's own child: an agent
// without hooks that was started from another's shell is not that other agent.
func (r Register) OfServer(conversation string) (Holder, bool) {
	if !r.Exists() {
		return Holder{}, false
	}
	agent, err := AgentProcess()
	if err != nil {
		return Holder{}, false
	}
	entries := r.Of(agent)
	calling := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !e.Is(Calling) })
	switch {
	case conversation != "":
	case len(calling) == 1:
		conversation = calling[0].Conversation
	case len(entries) > 1 && dialectOf(entries[0]).Concurrent:
		return Holder{}, false // The server's environment may be any one conversation's.
	}
	return choose(entries, conversation)
}

// choose picks the conversation with that id, or the most likely one, among those of one process.
// If in doubt it picks none, which is safe, since a claim without a holder conflicts with every
// other.
func choose(entries []Entry, id string) (Holder, bool) {
	if len(entries) == 0 {
		return Holder{}, false
	}
	named := os.Getenv(service.HolderVariable)
	if named != "" && !slices.ContainsFunc(entries, func(e Entry) bool { return named == e.Inherited || named == e.ID() }) {
		return Holder{}, false
	}
	d := dialectOf(entries[0])
	id = cmp.Or(id, idInEnvironment(entries[0]))
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Conversation == id || e.HasSubagent(id) }); i >= 0 {
		return entries[i].Holder, true
	}
	if id != "" && d.ExactID || len(entries) > 1 && d.Concurrent {
		return Holder{}, false
	}
	return entries[0].Holder, true
}

func dialectOf(e Entry) dialect.Dialect {
	d, _ := dialect.Named(e.Agent)
	return d
}

func idInEnvironment(e Entry) string { return os.Getenv(dialectOf(e).Variable) }
