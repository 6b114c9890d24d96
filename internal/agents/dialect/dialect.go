// Package dialect translates each coding agent's hook protocol to and from one common event and
// answer. It makes no decisions, and changes no file.
package dialect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Timeout is how long an agent should let a hook run. A hook gives up sooner by itself.
const Timeout = 15 * time.Second

// A Dialect is one agent's way of calling hooks.
type Dialect struct {
	// Name is the argument of `fencepost hook`, and Title the product's name.
	Name, Title string
	// Subscriptions are the events that the agent must be set up to report.
	Subscriptions []Subscription
	// Variable is the environment variable in which the agent's shell gets the conversation's id,
	// or "".
	Variable string
	// ExactID says that the id in Variable, or in an MCP call, is always that of the current
	// conversation, and never a subagent's. An id that no hook has reported is then some other
	// conversation's.
	ExactID bool
	// Concurrent says that one process can serve several conversations at a time.
	Concurrent bool
	// SharesEnvironment says that a hook may get another conversation's environment.
	SharesEnvironment bool

	read  func(event string, payload []byte) (Event, error)
	write func(Event, Answer) reply
	// hears lists the phases at which a note reaches the model.
	hears []Phase
	// idle is printed when there is nothing to say.
	idle string
	// abstains, if set, reports whether the answer must be given as a failure, with no output.
	abstains func(Event, Answer) bool
}

// A Subscription is one entry in an agent's configuration.
type Subscription struct {
	Event string
	// Matcher is a regular expression for the names of tools, or "" for all.
	Matcher string
}

// All returns every dialect.
func All() []Dialect { return []Dialect{claude(), codex(), gemini(), copilot(), opencode(), cursor()} }

// Named returns the dialect with a name.
func Named(name string) (Dialect, bool) {
	for _, d := range All() {
		if d.Name == name {
			return d, true
		}
	}
	return Dialect{}, false
}

// A Phase is a point in a conversation.
type Phase int

// The phases.
const (
	// Active only shows that the conversation goes on.
	Active Phase = iota
	Start
	// Prompt is the user's new prompt. Gemini and Copilot report the text of [Answer.Continue] as
	// one too.
	Prompt
	BeforeTool
	AfterTool
	// ToolFailed takes the place of AfterTool.
	ToolFailed
	// TurnEnd is a subagent's own end if Event.Subagent is set.
	TurnEnd
	Interrupt
	End
)

// An Event is what a payload says, in terms common to all agents.
type Event struct {
	// Agent is the sender, which may have loaded another agent's configuration.
	Agent Dialect
	// Guest says that the sender has loaded another agent's configuration. Its subagents then look
	// like conversations of their own.
	Guest bool
	// Name is the agent's own word for the event.
	Name  string
	Phase Phase
	// Conversation is the id of the conversation, or of a subagent's parent.
	Conversation string
	// Subagent is the subagent's id. It is set only for agents that do not say, at the end of a
	// turn, whether subagents are still at work.
	Subagent string
	// Dir is where relative paths start. Project, if known, is where the agent started.
	Dir, Project string
	// Replaces, at a Start, says that the user has left another conversation for this one.
	Replaces bool
	// Busy, at a TurnEnd, says that subagents work on in the background.
	Busy bool
	// Continued, at a TurnEnd, says that a hook has already sent the model back to work in this turn.
	Continued bool
	Tool

	// stoppable says that the agent waits for the answer to this TurnEnd, and can go on instead.
	stoppable bool
}

// CanContinue reports whether [Answer.Continue] works at this event.
func (e Event) CanContinue() bool { return e.stoppable && e.Subagent == "" }

// HearsNotes reports whether [Answer.Notes] reach the model at this event. Whatever it says, they
// do so in an answer that refuses a call or continues the turn.
func (e Event) HearsNotes() bool { return slices.Contains(e.Agent.hears, e.Phase) }

// An Answer is the hook's response to an event. It can refuse a call, but never approves one, since
// that would skip the user's own prompt.
type Answer struct {
	// Deny, if set, refuses the call, and tells the model why.
	Deny string
	// Continue, if set, keeps the turn from ending, and tells the model why: see [Event.CanContinue].
	Continue string
	// Notes are for the model, and Warnings for the user.
	Notes, Warnings []string
	// Arguments, if set, replace those of an MCP call.
	Arguments json.RawMessage
}

func (a Answer) note() string    { return strings.Join(a.Notes, "\n") }
func (a Answer) warning() string { return strings.Join(a.Warnings, "\n") }

// fit leaves out what the event cannot carry, since an agent rejects a whole reply for one key that
// is out of place. Notes join a refusal or a continuation, whose text every agent shows the model.
func (e Event) fit(a Answer) Answer {
	if !e.CanContinue() {
		a.Continue = ""
	}
	if e.Phase != BeforeTool {
		a.Deny, a.Arguments = "", nil
	}
	switch {
	case a.Deny != "":
		a.Deny = strings.Join(append([]string{a.Deny}, a.Notes...), "\n")
	case a.Continue != "":
		a.Continue = strings.Join(append([]string{a.Continue}, a.Notes...), "\n")
	case e.HearsNotes():
		return a
	}
	a.Notes = nil
	return a
}

// maxID keeps a holder's name, which has the id in it, within the store's limit.
const maxID = 256

// Read translates a payload. event is the name from the command line, or "". Even with
// an error, the result is fit for [Event.Reply].
func (d Dialect) Read(event string, payload []byte) (Event, error) {
	// PowerShell puts a byte order mark in front of what it pipes.
	e, err := d.read(event, bytes.TrimPrefix(payload, []byte("\ufeff")))
	if e.Agent.Name == "" {
		e.Agent = d
	}
	switch {
	case err != nil:
	case e.Conversation == "":
		err = errors.New("it names no conversation")
	case max(len(e.Conversation), len(e.Subagent)) > maxID:
		err = fmt.Errorf("it has an id of more than %d bytes", maxID)
	}
	if err != nil {
		return e, fmt.Errorf("cannot read the payload from %s: %w", e.Agent.Title, err)
	}
	return e, nil
}

// Abstains reports whether the hook is to print nothing and exit with 1, because the agent
// has no other answer that neither refuses the call nor approves it.
func (e Event) Abstains(a Answer) bool { return e.Agent.abstains != nil && e.Agent.abstains(e, a) }

// Reply returns what the hook is to print.
func (e Event) Reply(a Answer) []byte {
	if e.Abstains(a) {
		return nil
	}
	a = e.fit(a)
	if a.Deny+a.Continue == "" && len(a.Notes)+len(a.Warnings)+len(a.Arguments) == 0 {
		return []byte(e.Agent.idle)
	}
	out, err := json.Marshal(e.Agent.write(e, a))
	if err != nil {
		return []byte(e.Agent.idle)
	}
	return append(out, '\n')
}

// A reply has the keys of every dialect. Each fills in its own.
type reply struct {
	SystemMessage string   `json:"systemMessage,omitempty"`
	Specific      specific `json:"hookSpecificOutput,omitzero"`
	decision

	Decision string `json:"decision,omitempty"`
	Reason   string `json:"reason,omitempty"`

	Type    string `json:"type,omitempty"`
	Message string `json:"message,omitempty"`

	Deny    string `json:"deny,omitempty"`
	Note    string `json:"note,omitempty"`
	Warning string `json:"warning,omitempty"`

	Permission   string `json:"permission,omitempty"`
	UserMessage  string `json:"user_message,omitempty"`
	AgentMessage string `json:"agent_message,omitempty"`
	Context      string `json:"additional_context,omitempty"`
	Followup     string `json:"followup_message,omitempty"`
}

type specific struct {
	Event string `json:"hookEventName"`
	decision
	UpdatedInput json.RawMessage `json:"updatedInput,omitempty"`
}

type decision struct {
	PermissionDecision string `json:"permissionDecision,omitempty"`
	PermissionReason   string `json:"permissionDecisionReason,omitempty"`
	AdditionalContext  string `json:"additionalContext,omitempty"`
}

// verdict is "deny" or "". To say "allow" would skip the user's own prompt.
func (a Answer) verdict() string {
	if a.Deny == "" {
		return ""
	}
	return "deny"
}

// block is "block" if the turn is to go on, or "".
func (a Answer) block() string {
	if a.Continue == "" {
		return ""
	}
	return "block"
}

// common has the keys of Claude Code's payloads, which most other agents use too.
type common struct {
	Event     string          `json:"hook_event_name"`
	Session   string          `json:"session_id"`
	Dir       string          `json:"cwd"`
	Source    string          `json:"source"`
	Tool      string          `json:"tool_name"`
	Input     json.RawMessage `json:"tool_input"`
	Continued bool            `json:"stop_hook_active"`
}

func (p common) event(name string) Event {
	return Event{
		Name: cmp.Or(p.Event, name), Conversation: p.Session, Dir: p.Dir,
		Replaces: p.Source == "clear" || p.Source == "resume", Continued: p.Continued,
	}
}

// phases lists an agent's names for each phase.
type phases [End + 1][]string

// finish sets the phase from the event's name, and reads the tool's call if it has one.
func (e Event) finish(known phases, kinds tools, tool string, input json.RawMessage) (_ Event, err error) {
	i := slices.IndexFunc(known[:], func(names []string) bool { return slices.Contains(names, e.Name) })
	if i < 0 {
		return e, fmt.Errorf("the event %.80q is unknown", e.Name)
	}
	e.Phase = Phase(i)
	if e.Phase == Prompt && e.Subagent != "" {
		e.Phase = Active // Its parent wrote that prompt.
	}
	e.stoppable = slices.Contains([]string{"Stop", "AfterAgent", "agentStop", "stop"}, e.Name)
	if !filepath.IsAbs(e.Dir) {
		if e.Dir, err = filepath.Abs(e.Dir); err != nil {
			return e, err
		}
	}
	if e.Phase == BeforeTool || e.Phase == AfterTool || e.Phase == ToolFailed {
		e.Tool, err = kinds.call(e.Dir, tool, input)
	}
	return e, err
}

func subscribe(matcher string, events ...string) []Subscription {
	list := make([]Subscription, len(events))
	for i, event := range events {
		list[i].Event = event
		if strings.Contains(event, "Tool") {
			list[i].Matcher = matcher
		}
	}
	return list
}
