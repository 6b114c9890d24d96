// Package doctor is `fencepost doctor`. It tries the store, the platform and each agent's set-up,
// and says what to do about whatever does not work. It leaves nothing changed.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/setup"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Report is the JSON of `fencepost doctor`.
type Report struct {
	Store    Store    `json:"store"`
	Platform Platform `json:"platform"`
	// Agents ends with git, in a repository.
	Agents   []Agent  `json:"agents"`
	Problems Problems `json:"problems"`
}

// A Severity says how much a problem matters.
type Severity string

const (
	// Error means that something does not work, or does not protect as it was set up to.
	Error Severity = "error"
	// Warning marks something that may be intended.
	Warning Severity = "warning"
)

// A Problem is one finding, and what to do about it.
type Problem struct {
	Severity Severity `json:"severity"`
	// Subject is "store", "platform", "project", "git" or an agent's name.
	Subject string `json:"subject"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

// Problems are in the order in which they were found.
type Problems []Problem

func (p *Problems) add(severity Severity, subject, message, remedy string) {
	*p = append(*p, Problem{severity, subject, message, remedy})
}

// HasError reports whether any problem is more than a warning.
func (p Problems) HasError() bool {
	return slices.ContainsFunc(p, func(problem Problem) bool { return problem.Severity == Error })
}

// Examine looks at a store, at this machine, and at the project around dir.
func Examine(ctx context.Context, store storedir.Choice, dir string) Report {
	r := Report{Agents: []Agent{}, Problems: Problems{}}
	cannotClaim := tryClaim(ctx, store.Dir)
	r.Store = examineStore(ctx, store, cannotClaim, &r.Problems)
	r.Platform = examinePlatform(ctx, store.Dir, cannotClaim, &r.Problems)
	project, err := setup.Find(dir)
	if err != nil {
		r.Problems.add(Error, "project", err.Error(), "go to a working tree in which `git status` works")
		return r
	}
	if project.IsHome() {
		r.Problems.add(Warning, "project", setup.ErrHome.Error(), "run `fencepost doctor` in another repository, to check its agents")
		return r
	}
	r.Agents = examineAgents(project, store.Dir, &r.Problems)
	return r
}

// Agent is how one agent, or git, stands in the project.
type Agent struct {
	Name string `json:"name"`
	// Found says that `fencepost init` would set it up by default.
	Found bool        `json:"found"`
	SetUp setup.State `json:"setUp"`
	// LastRanMs is in Unix milliseconds, or 0 if no run is on record. Git's hooks record none.
	LastRanMs int64 `json:"lastRanMs,omitempty"`
}

func examineAgents(project *setup.Project, store string, problems *Problems) (agents []Agent) {
	anySetUp := false
	for _, status := range project.Inspect() {
		a := Agent{Name: status.Name, Found: status.Found, SetUp: status.State}
		if when, ran := holders.LastRan(store, a.Name); ran {
			a.LastRanMs = when.UnixMilli()
		}
		agents = append(agents, a)
		anySetUp = anySetUp || a.SetUp != setup.Absent
		if a.Found || a.SetUp != setup.Absent {
			examineAgent(status, project.Command(), a.LastRanMs != 0, problems)
		}
	}
	if missing, remedy := project.MissingPrograms(); anySetUp && len(missing) > 0 {
		problems.add(Error, "project", "the agents will not find "+strings.Join(missing, " and ")+", and will go on without a word", remedy)
	}
	return agents
}

func examineAgent(s setup.Status, command string, hasRun bool, problems *Problems) {
	initAgain := "run `" + command + " init --agent " + s.Name + "`"
	if s.Name == setup.Git {
		initAgain = "run `" + command + " init`"
	}
	for _, file := range s.Skipped {
		problems.add(Error, s.Name, fmt.Sprintf("%s cannot be set up: %s", file.Path, file.Reason), "mend that, and "+initAgain)
	}
	for _, gap := range s.Gaps {
		message, remedy, _ := strings.Cut(gap.Text, "; ")
		problems.add(Warning, s.Name, message, remedy)
	}
	if s.DisabledIn != "" {
		problems.add(Error, s.Name, "its hooks are turned off in "+s.DisabledIn, "take that setting out")
	}
	switch {
	case s.State == setup.Absent:
		problems.add(Warning, s.Name, "it is not set up, so it ignores claims", initAgain)
	case s.State == setup.Incomplete:
		for _, change := range s.Lacking {
			problems.add(Error, s.Name, change.Path+" is missing, or its entries for Fencepost are missing or out of date", initAgain)
		}
	case !hasRun && s.Name != setup.Git:
		problems.add(Warning, s.Name, "its hook has never run with this store", s.Approval)
	}
}
