package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/agents/doctor"
	"github.com/fencepost/fencepost/internal/agents/setup"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) doctor() *cobra.Command {
	return a.verb(&cobra.Command{
		Use: "doctor [flags]", Short: "Check the store, the platform and each agent's set-up", Args: takes(), GroupID: groupAgents,
		Long: `Show the store, what this platform guarantees, how each agent is set up and when
its hook last ran, and each problem with its remedy. Nothing is changed. The
exit status is 1 if there is an error, and 0 if there are only warnings.

Each layer and proof is tried in a scratch store. Run this inside a sandbox or
container to learn what works there. For a store on etcd, it checks the
connection and whether the cluster compacts, and leaves the agents out. The JSON
has:

  store     {path, rule, exists, leases, openAttempts}
  platform  {name, guarantees: [{name, holds, meaning}],
             layers and proofs: [{name, works, reason}]}
  agents    [{name, found, setUp, lastRanMs}], with git last; setUp is absent,
            incomplete, refuses or warns
  problems  [{severity, subject, message, remedy}]; severity is error or warning`,
		Example: "  fencepost doctor --json",
	}, func([]string) error {
		report, err := a.examine()
		if err != nil {
			return err
		}
		parts := []string{describeStore(report.Store), describePlatform(report.Platform)}
		if a.url == "" {
			parts = append(parts, describeAgents(report.Agents))
		}
		a.result(report, strings.Join(append(parts, describeProblems(report.Problems)), "\n\n"))
		if report.Problems.HasError() {
			return exitStatus(exitError)
		}
		return nil
	})
}

func (a *app) examine() (report doctor.Report, err error) {
	if a.url == "" {
		if err := cmp.Or(a.checkCwd(), a.chooseStore()); err != nil {
			return report, err
		}
		return doctor.Examine(context.Background(), a.chosen, cmp.Or(a.cwd, ".")), nil
	}
	// The URL is shown only once it has been accepted, and so has no password in it.
	err = a.withStore(a.url, func(leases *service.Store) error {
		report = doctor.ExamineEtcd(context.Background(), doctor.Store{Path: a.url, Rule: a.ruleOfURL()}, leases, a.etcd.Attempts)
		return nil
	})
	return report, err
}

func describeStore(s doctor.Store) string {
	content := "not created yet"
	if s.Exists {
		content = fmt.Sprintf("leases: %d, open attempts: %d", s.Leases, s.OpenAttempts)
	} else if storedir.IsEtcd(s.Path) {
		content = "no answer"
	}
	return fmt.Sprintf("store: %s (%s)", termtext.Escape(s.Path), content)
}

func describePlatform(p doctor.Platform) string {
	var rows [][]string
	for _, g := range p.Guarantees {
		rows = append(rows, []string{g.Name, yesOrNo(g.Holds), g.Meaning})
	}
	return strings.Join([]string{
		table([]string{"GUARANTEE", "ON " + p.Name, "MEANING"}, rows), describeFindings("LAYER", "WORKS", p.Layers), describeFindings("PROOF", "POSSIBLE", p.Proofs),
	}, "\n\n")
}

func describeFindings(kind, question string, findings []doctor.Finding) string {
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{f.Name, yesOrNo(f.Works), f.Reason})
	}
	return table([]string{kind, question, "WHY NOT"}, rows)
}

func describeAgents(agents []doctor.Agent) string {
	var rows [][]string
	for _, a := range agents {
		ran := ""
		if a.LastRanMs != 0 {
			ran = time.Since(time.UnixMilli(a.LastRanMs)).Round(time.Second).String() + " ago"
		} else if a.SetUp != setup.Absent && a.Name != setup.Git {
			ran = "never"
		}
		rows = append(rows, []string{a.Name, yesOrNo(a.Found), string(a.SetUp), ran})
	}
	return table([]string{"AGENT", "FOUND", "SET-UP", "HOOK LAST RAN"}, rows)
}

func describeProblems(problems doctor.Problems) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, fmt.Sprintf("%s: %s: %s", p.Severity, p.Subject, p.Message), "  remedy: "+p.Remedy)
	}
	return cmp.Or(escapedLines(lines), "no problems")
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
