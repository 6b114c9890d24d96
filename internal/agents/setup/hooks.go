package setup

import (
	"cmp"
	_ "embed"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/agents/dialect"
)

// hookArgs returns the arguments with which fencepost answers an event.
func hookArgs(name, event string, m mode) string {
	args := "hook " + name + " " + event
	if m == warning {
		args += " --warn"
	}
	return args
}

// orNothing follows a command, and succeeds where Fencepost is missing or too old, because Gemini
// and Copilot take a failure for a refusal.
const orNothing = " || echo {}"

// leavePowerShell starts a command that Windows may give to PowerShell, which could not even parse
// the rest. PowerShell runs the exit, since a backslash escapes nothing there, and takes the rest
// for a comment. To sh, it is all an argument of true.
func leavePowerShell(status string) string { return `true "\$(exit ` + status + `)"#; ` }

// A handler is one command in an agent's config. Each agent uses some of the keys.
type handler struct {
	Name       string `json:"name,omitempty"`
	Type       string `json:"type,omitempty"`
	Command    string `json:"command,omitempty"`
	Bash       string `json:"bash,omitempty"`
	PowerShell string `json:"powershell,omitempty"`
	Timeout    int64  `json:"timeout,omitempty"`
	TimeoutSec int64  `json:"timeoutSec,omitempty"`
}

const timeoutSeconds = int64(dialect.Timeout / time.Second)

func codexHandler(l launcher, args string) handler {
	return handler{Type: "command", Command: l.inAnyShell(args) + orNothing, Timeout: timeoutSeconds}
}

// cursorHandler fails with 1 where Fencepost is missing or abstains, since Cursor takes both
// the status 2 and a success without a verdict for a refusal.
func cursorHandler(l launcher, args string) handler {
	return handler{Type: "command", Command: l.inAnyShell(args) + " || exit 1", Timeout: timeoutSeconds}
}

// claudeHandler is run by Copilot too, for which it must succeed, and by Cursor, for which it
// must fail as cursorHandler does.
func claudeHandler(l launcher, args string) handler {
	command := leavePowerShell("([int](Test-Path env:CURSOR_VERSION))") + l.inSh(args) + ` || [ -z "$CURSOR_VERSION" ]`
	return handler{Type: "command", Command: command, Timeout: timeoutSeconds}
}

func geminiHandler(l launcher, args string) handler {
	command := leavePowerShell("0") + l.inSh(args) + orNothing
	return handler{Name: "fencepost", Type: "command", Command: command, Timeout: dialect.Timeout.Milliseconds()}
}

func copilotHandler(l launcher, args string) handler {
	return handler{Type: "command", Bash: l.inSh(args) + orNothing, PowerShell: l.inPowerShell(args), TimeoutSec: timeoutSeconds}
}

// A hookFormat is the form of an agent's config. In all of them, "hooks" maps each event
// to a list of entries.
type hookFormat struct {
	agent   string
	handler func(l launcher, args string) handler
	// flat says that an entry is a handler, and that the config has "version": 1.
	// Otherwise an entry is a group of handlers, with a matcher.
	flat bool
}

func (f hookFormat) edit(g goal, text string) (string, error) {
	return editJSON(text, func(root node) error {
		if g.mode == removed {
			f.removeFrom(root, nil)
			return nil
		}
		if f.flat && root.member("version").value == nil {
			root.add("version", "1")
		}
		hooks, err := root.ensure("hooks", "{}")
		if err != nil {
			return err
		}
		d, _ := dialect.Named(f.agent)
		var wanted []string
		for _, s := range d.Subscriptions {
			entries, err := hooks.ensure(s.Event, "[]")
			if err != nil {
				return err
			}
			entry := f.entry(s, g)
			wanted = append(wanted, entry)
			if !slices.ContainsFunc(entries.children(), func(n node) bool { return n.is(entry) }) {
				entries.add("", entry)
			}
		}
		f.removeFrom(root, wanted)
		return nil
	})
}

func (f hookFormat) entry(s dialect.Subscription, g goal) string {
	h := f.handler(g.launcher, hookArgs(f.agent, s.Event, g.mode))
	// Codex allows these two hooks only 3 seconds, and warns at every start if a config asks for
	// more.
	if f.agent == "codex" && (s.Event == "SessionEnd" || s.Event == "Interrupt") {
		h.Timeout = 3
	}
	if f.flat {
		return compactJSON(h)
	}
	return compactJSON(struct {
		Matcher string    `json:"matcher,omitempty"`
		Hooks   []handler `json:"hooks"`
	}{s.Matcher, []handler{h}})
}

// removeFrom takes out Fencepost's handlers, except in the entries to keep, and then
// whatever that has left empty.
func (f hookFormat) removeFrom(root node, keep []string) {
	hooks := root.member("hooks")
	emptied := hooks.removeWhere(func(entries node) bool {
		return entries.removeWhere(func(entry node) bool {
			switch {
			case slices.ContainsFunc(keep, entry.is):
				return false
			case f.flat:
				return isOurs(entry)
			}
			return entry.member("hooks").removeWhere(isOurs)
		})
	})
	if !emptied {
		return
	}
	root.remove(hooks)
	if f.flat && root.is(`{"version":1}`) {
		root.remove(root.member("version"))
	}
}

// ourCommand matches each command that init writes, or once wrote.
var ourCommand = lazyRegexp(`(?s)^(true "[^"]*"#; )?(` + ifOnPath + `fencepost|(/bin/sh -c ')?fp_find\(\) .* && "\$fp") hook `)

// lazyRegexp compiles a pattern when it is first used, so that it does not slow the start of every hook.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func isOurs(h node) bool { return ourCommand().MatchString(h.command()) }

// command returns what the handler n gives to a POSIX shell.
func (n node) command() string { return cmp.Or(n.member("command").text(), n.member("bash").text()) }

//go:embed opencode.js
var pluginSource string

// pluginMark starts the plugin in every release.
const pluginMark = "// Written by `fencepost init`"

// opencodePlugin writes a whole file, because opencode has plugins in place of hooks.
func opencodePlugin(g goal, text string) (string, error) {
	ours := strings.HasPrefix(text, pluginMark)
	switch {
	case g.mode == removed && ours:
		return "", nil
	case g.mode == removed:
		return text, nil
	case text != "" && !ours:
		return "", errors.New("it is not the plugin that Fencepost writes")
	}
	flags := "[]"
	if g.mode == warning {
		flags = `["--warn"]`
	}
	return strings.NewReplacer(
		"FLAGS", flags, "NODE_MODULES", compactJSON(append(launcher{}, g.launcher...)), "NPM_PACKAGE", npmPackage,
		"TIMEOUT_MS", strconv.FormatInt(dialect.Timeout.Milliseconds(), 10),
		"\r\n", newlineOf(text), "\n", newlineOf(text),
	).Replace(pluginSource), nil
}
