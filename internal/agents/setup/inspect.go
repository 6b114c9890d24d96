package setup

import (
	"path/filepath"
	"slices"
)

// A State says how far an agent, or git, is set up.
type State string

// The states. Incomplete means that Apply would change something, or could not.
const (
	Absent     State = "absent"
	Incomplete State = "incomplete"
	Refuses    State = "refuses"
	Warns      State = "warns"
)

// A Status is how an agent, or git, stands in a project.
type Status struct {
	Name string
	// Found says that Apply would set it up by default.
	Found bool
	State State
	// Lacking has the files that Apply would change, and Skipped those that it could not.
	Lacking []Change
	Skipped []Skipped
	// Gaps are what Apply leaves to the user, because it could not do it without harm.
	Gaps []Step
	// Approval is what the user must do before the agent runs the hooks.
	Approval string
	// DisabledIn is the path of a config that turns all of the agent's hooks off, or "".
	DisabledIn string
}

// Inspect returns the status of each agent and then, in a repository, of git. It changes nothing.
func (p *Project) Inspect() (all []Status) {
	for _, a := range agents() {
		status := p.inspect(p.hasHooks(a), func(j *job) { j.configure(a, nil) })
		status.Name, status.Found, status.Approval = a.name, p.finds(a), a.approval
		status.DisabledIn = p.disabledIn(a)
		all = append(all, status)
	}
	if p.gitDir != "" {
		anyAgent := slices.ContainsFunc(all, func(s Status) bool { return s.State != Absent })
		status := p.inspect(anyAgent || len(p.try(removed, (*job).configureGit).Changes) > 0, (*job).configureGit)
		status.Name, status.Found = Git, anyAgent
		all = append(all, status)
	}
	return all
}

// inspect works out the state from a dry run of Apply, so that the two cannot disagree.
func (p *Project) inspect(begun bool, configure func(*job)) Status {
	report, state := p.try(refusing, configure), Refuses
	if toWarn := p.try(warning, configure); len(toWarn.Changes) < len(report.Changes) {
		report, state = toWarn, Warns
	}
	if len(report.Changes) > 0 || len(report.Skipped) > 0 {
		state = Incomplete
		if !begun {
			state = Absent
		}
	}
	return Status{State: state, Lacking: report.Changes, Skipped: report.Skipped, Gaps: report.Steps}
}

func (p *Project) try(m mode, configure func(*job)) Report {
	j := p.newJob(m, true)
	j.inspecting = true
	configure(j)
	return j.report
}

func (p *Project) disabledIn(a agent) (found string) {
	for _, name := range a.settings {
		if path := filepath.Join(p.Root, name); a.turnsOff(parsed(textOf(path))) {
			found = path
		}
	}
	return found
}

// hasHooks reports whether any working tree has hooks of Fencepost's for a.
func (p *Project) hasHooks(a agent) bool {
	return slices.ContainsFunc(p.trees, func(tree string) bool {
		text := textOf(a.hooks.in(tree))
		without, err := a.hooks.edit.undo(text)
		return err == nil && without != text
	})
}
