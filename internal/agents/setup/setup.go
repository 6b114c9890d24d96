// Package setup is `fencepost init`. It edits the configs of coding agents, and git's hooks, so
// that they call `fencepost hook`, and it can take those edits out again. docs/agents.md lists the
// files.
//
// Agents' configs get committed, so what goes into them names no path, and does nothing where
// Fencepost is not installed. The package keeps no list of its edits: it recognises its entries by
// their text.
package setup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// Git stands for git's hooks where an agent's name is expected.
const Git = "git"

// A mode is the state that the files are to be brought to.
type mode int

const (
	refusing mode = iota
	warning
	removed
)

// A goal is what an editor is to bring about.
type goal struct {
	mode     mode
	launcher launcher
}

// Options say what Apply is to do.
type Options struct {
	// Agents are from Names. The default is those that are Found, or with Remove all.
	Agents []string
	// Warn has the hooks report conflicts without refusing.
	Warn   bool
	Remove bool
	// DryRun reports the changes, and makes none.
	DryRun bool
}

// A Report is what Apply did.
type Report struct {
	Agents  []string `json:"agents"`
	Changes []Change `json:"changes"`
	// Skipped are the files that needed a change, and were left alone.
	Skipped []Skipped `json:"skipped"`
	// Steps are what only the user can do.
	Steps []Step `json:"steps"`
}

// An Action is what happened to a file.
type Action string

// The actions. A hook of git's is renamed if lines cannot be added to it.
const (
	Created Action = "created"
	Updated Action = "updated"
	Deleted Action = "deleted"
	Renamed Action = "renamed"
)

// A Change is what happened to one file.
type Change struct {
	Agent  string `json:"agent"`
	Action Action `json:"action"`
	Path   string `json:"path"`
	// To is the path that a file was renamed to.
	To string `json:"to,omitempty"`
}

// Skipped says why a file was left alone.
type Skipped struct {
	Agent  string `json:"agent"`
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// A Step is left to the user. Its Agent is empty if it concerns all.
type Step struct {
	Agent string `json:"agent,omitempty"`
	Text  string `json:"text"`
}

var (
	// ErrNoAgent means that no agent was named, and none was found.
	ErrNoAgent = errors.New("found no coding agent on the PATH, in this project or in your home directory")
	// ErrHome means that the project is the home directory.
	ErrHome = errors.New("this project's top is the home directory, where the agents' configs apply to every project")
)

// Apply sets up every working tree of the project, or undoes that. A file that it cannot
// change is no error: it is listed in the report, and the others are still changed.
func (p *Project) Apply(opts Options) (Report, error) {
	if p.IsHome() {
		return Report{}, ErrHome
	}
	if !opts.Remove && p.isBorrowed() {
		return Report{}, errors.New("this project has not installed Fencepost, so the hooks would do nothing; " + installWithNpm)
	}
	chosen, err := p.choose(opts)
	if err != nil {
		return Report{}, err
	}
	m := refusing
	if opts.Remove {
		m = removed
	} else if opts.Warn {
		m = warning
	}
	var staying []agent
	for _, a := range agents() {
		if m == removed && !slices.ContainsFunc(chosen, a.is) && p.hasHooks(a) {
			staying = append(staying, a)
		}
	}
	j := p.newJob(m, opts.DryRun)
	for _, a := range chosen {
		j.report.Agents = append(j.report.Agents, a.name)
		j.configure(a, staying)
	}
	if len(staying) == 0 {
		j.configureGit()
		j.skipOn(Git, filepath.Join(j.gitDir, spareProgram), j.keepSpare())
	}
	if m != removed {
		j.addSteps(chosen)
	}
	return j.report, nil
}

func (p *Project) choose(opts Options) (chosen []agent, err error) {
	for _, name := range opts.Agents {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("unknown agent %q; the agents are %s", name, strings.Join(Names(), ", "))
		}
	}
	for _, a := range agents() {
		if slices.Contains(opts.Agents, a.name) || len(opts.Agents) == 0 && (opts.Remove || p.finds(a)) {
			chosen = append(chosen, a)
		}
	}
	if len(chosen) == 0 {
		return nil, ErrNoAgent
	}
	return chosen, nil
}

// A job is one run of Apply, or a dry run of it.
type job struct {
	*Project
	mode   mode
	dryRun bool
	// inspecting leaves out the changes that nothing needs yet.
	inspecting bool
	report     Report
}

func (p *Project) newJob(m mode, dryRun bool) *job {
	report := Report{Changes: []Change{}, Skipped: []Skipped{}, Steps: []Step{}}
	return &job{Project: p, mode: m, dryRun: dryRun, report: report}
}

func (j *job) goal() goal { return goal{j.mode, j.launcher} }

func (j *job) configure(a agent, staying []agent) {
	for _, tree := range j.trees {
		hooks, server := a.hooks, a.server
		if hooks.in(tree) == server.in(tree) {
			hooks.edit = hooks.edit.then(server.edit)
			j.configureFile(a, hooks, tree)
			continue
		}
		j.configureFile(a, hooks, tree)
		if server.names[0] == sharedServers {
			j.configureSharedServer(a, tree, staying)
		} else {
			j.configureFile(a, server, tree)
		}
	}
}

func (j *job) configureFile(a agent, c config, tree string) {
	path := c.in(tree)
	err := c.accepts.check(a.name, textOf(path))
	if err == nil || j.mode == removed {
		err = j.rewrite(a.name, path, c.edit)
	}
	j.skipOn(a.name, path, err)
}

// configureSharedServer is for Claude Code and Copilot. The file that they share keeps its entry
// for as long as one of them stays set up, and is never made if it would hide Copilot's own.
func (j *job) configureSharedServer(a agent, tree string, staying []agent) {
	hides := hidesServers(tree)
	if a.name == "copilot" && (hides || j.mode == removed) {
		j.configureFile(a, at(copilotServers, sharedServer, strict), tree)
	}
	switch path := a.server.in(tree); {
	case hides:
		j.skipOn(a.name, path, j.rewriteTo(goal{mode: removed}, a.name, path, sharedServer))
		if a.name == "claude" && j.mode != removed {
			j.addStep(a.name, fmt.Sprintf("it has hooks but no MCP server, since a new %s would hide %s from Copilot; "+
				"both read %[1]s, so move that file there and run init again", sharedServers, copilotServers))
		}
	case !slices.ContainsFunc(staying, func(other agent) bool { return other.server.in(tree) == path }):
		j.configureFile(a, a.server, tree)
	}
}

// skipOn lists a file as left alone, unless err is nil.
func (j *job) skipOn(agent, path string, err error) {
	if err == nil {
		return
	}
	if !slices.ContainsFunc(j.report.Skipped, func(s Skipped) bool { return s.Path == path }) {
		j.report.Skipped = append(j.report.Skipped, Skipped{agent, path, err.Error()})
	}
}

// record lists a change, once: a dry run would find it for each agent that shares the file.
func (j *job) record(change Change) {
	if !slices.ContainsFunc(j.report.Changes, func(c Change) bool { return c.Path == change.Path && c.Action == change.Action }) {
		j.report.Changes = append(j.report.Changes, change)
	}
}

func (j *job) rewrite(agent, path string, e editor) error {
	return j.rewriteTo(j.goal(), agent, path, e)
}

// rewriteTo brings the file at path to a goal, or the one that a link there leads to.
func (j *job) rewriteTo(g goal, agent, path string, e editor) error {
	before, existed, err := readFile(path)
	if err != nil {
		return err
	}
	after, err := e.apply(g, before)
	if err != nil || after == before {
		return err
	}
	target, err := realpath.Of(path)
	switch {
	case err != nil:
		return err
	case j.isGlobal(target):
		return fmt.Errorf("it leads to %s, which applies to every project", target)
	case !existed && !j.contains(target):
		return fmt.Errorf("it leads to %s, which is outside the project and does not exist", target)
	case staged.IsReadOnly(target):
		return errors.New("it is read-only")
	}
	action, stripped := Updated, after
	original, restores := j.original(path, stripped)
	switch {
	case !existed:
		action = Created
	case restores:
		after = original
	case g.mode != removed:
		err = j.keepOriginal(path, before, after, e)
	case after == "" && !isLink(path):
		action = Deleted
	case after == "" && strings.HasPrefix(filepath.Ext(path), ".json"):
		after = "{}" + newlineOf(before) // the link must go on leading to a config
	}
	switch {
	case j.dryRun || err != nil:
	case action == Deleted:
		err = j.delete(path)
	default:
		err = staged.Replace(target, after)
	}
	if err != nil {
		return err
	}
	if restores && !j.dryRun {
		j.dropOriginal(path, stripped)
	}
	j.record(Change{Agent: agent, Action: action, Path: path})
	return nil
}

// delete removes a file, and the directories of a working tree that this leaves empty.
func (j *job) delete(path string) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	for dir := filepath.Dir(path); !slices.Contains(j.trees, dir) && !realpath.Within(j.gitDir, dir); dir = filepath.Dir(dir) {
		if isLink(dir) || os.Remove(dir) != nil {
			break
		}
	}
	return nil
}

func (j *job) addStep(agent, text string) {
	if step := (Step{agent, text}); !slices.Contains(j.report.Steps, step) {
		j.report.Steps = append(j.report.Steps, step)
	}
}

func (j *job) addSteps(chosen []agent) {
	if missing, remedy := j.MissingPrograms(); len(missing) > 0 {
		j.addStep("", remedy)
	}
	for _, a := range chosen {
		if path := j.disabledIn(a); path != "" {
			j.addStep(a.name, "turn its hooks back on, in "+path)
		}
		j.addStep(a.name, a.approval)
		if a.advice != "" {
			j.addStep(a.name, strings.Replace(a.advice, "$("+program, "$("+j.Command(), 1))
		}
	}
	if j.gitDir != "" && slices.ContainsFunc(j.report.Changes, func(c Change) bool { return c.Agent != Git || !realpath.Within(j.gitDir, c.Path) }) {
		j.addStep("", "commit the agents' files, so that new worktrees and clones have them")
	}
}
