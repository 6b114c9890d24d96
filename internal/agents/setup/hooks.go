package setup

import (
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/agents/dialect"
)

// ifInstalled starts every command in an agent's config, and is how Fencepost knows its own.
const ifInstalled = "command -v fencepost >/dev/null 2>&1 && "

func hookCall(name, event string, m mode) string {
	call := "fencepost hook " + name + " " + event
	if m == warning {
		call += " --warn"
	}
	return call
}

// shellCommand succeeds where Fencepost is missing or too old, because Gemini and Copilot
// take a failure for a refusal.
func shellCommand(call string) string { return ifInstalled + call + " || echo {}" }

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

func plainHandler(call string) handler {
	return handler{Type: "command", Command: shellCommand(call), Timeout: timeoutSeconds}
}

// cursorHandler fails with 1 where Fencepost is missing or abstains, since Cursor takes both
// the status 2 and a success without a verdict for a refusal.
func cursorHandler(call string) handler {
	return handler{Type: "command", Command: ifInstalled + call + " || exit 1", Timeout: timeoutSeconds}
}

// claudeHandler is run by Copilot too, for which it must succeed, and by Cursor, for which it
// must fail as cursorHandler does.
func claudeHandler(call string) handler {
	return handler{Type: "command", Command: ifInstalled + call + ` || [ -z "$CURSOR_VERSION" ]`, Timeout: timeoutSeconds}
}

func geminiHandler(call string) handler {
	return handler{Name: "fencepost", Type: "command", Command: shellCommand(call), Timeout: dialect.Timeout.Milliseconds()}
}

func copilotHandler(call string) handler {
	powerShell := "if (Get-Command fencepost -ErrorAction SilentlyContinue) { " + call + " }; exit 0"
	return handler{Type: "command", Bash: shellCommand(call), PowerShell: powerShell, TimeoutSec: timeoutSeconds}
}

// A hookFormat is the form of an agent's config. In all of them, "hooks" maps each event
// to a list of entries.
type hookFormat struct {
	agent   string
	handler func(call string) handler
	// flat says that an entry is a handler, and that the config has "version": 1.
	// Otherwise an entry is a group of handlers, with a matcher.
	flat bool
}

func (f hookFormat) edit(m mode) edit {
	return jsonEdit(func(root node) error {
		if m == removed {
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
			entry := f.entry(s, m)
			wanted = append(wanted, entry)
			if !slices.ContainsFunc(entries.children(), func(n node) bool { return n.is(entry) }) {
				entries.add("", entry)
			}
		}
		f.removeFrom(root, wanted)
		return nil
	})
}

func (f hookFormat) entry(s dialect.Subscription, m mode) string {
	h := f.handler(hookCall(f.agent, s.Event, m))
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
				return f.isOurs(entry)
			}
			return entry.member("hooks").removeWhere(f.isOurs)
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

func (f hookFormat) isOurs(h node) bool {
	start := ifInstalled + hookCall(f.agent, "", refusing)
	return strings.HasPrefix(h.member("command").text(), start) || strings.HasPrefix(h.member("bash").text(), start)
}

//go:embed opencode.js
var pluginSource string

// pluginMark starts the plugin in every release.
const pluginMark = "// Written by `fencepost init`"

// opencodePlugin writes a whole file, because opencode has plugins in place of hooks.
func opencodePlugin(m mode) edit {
	return func(text string) (string, error) {
		ours := strings.HasPrefix(text, pluginMark)
		switch {
		case m == removed && ours:
			return "", nil
		case m == removed:
			return text, nil
		case text != "" && !ours:
			return "", errors.New("it is not the plugin that Fencepost writes")
		}
		flags := "[]"
		if m == warning {
			flags = `["--warn"]`
		}
		return strings.NewReplacer(
			"FLAGS", flags, "TIMEOUT_MS", strconv.FormatInt(dialect.Timeout.Milliseconds(), 10),
			"\r\n", newlineOf(text), "\n", newlineOf(text),
		).Replace(pluginSource), nil
	}
}
