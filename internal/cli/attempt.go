package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) attempt() *cobra.Command {
	cmd := group("attempt", "Run a command, and retry it only after proof",
		a.attemptRun(), a.attemptRecover(), a.attemptList(), a.attemptLogs(), a.attemptRevert(), a.attemptAbandon(), a.attemptForget(), a.attemptGC())
	cmd.GroupID, cmd.Example = groupAttempts, "  fencepost attempt run --run-id build -- make"
	return cmd
}

// attempts opens the store that storeToRun or one of its like has chosen.
func (a *app) attempts(dir string, err error) (*attempt.Store, error) {
	if err != nil {
		return nil, err
	} else if a.url != "" {
		return a.etcd.Attempts(a.url)
	}
	return attempt.Open(dir)
}

func recoveryFlags(cmd *cobra.Command, how *attempt.Options) {
	durationFlag(cmd, &how.Wait, "wait", 0, "wait this long for a held attempt")
	cmd.Flags().BoolVar(&how.Kill, "kill", false, "stop the processes of a held attempt")
	durationFlag(cmd, &how.KillOlderThan, killOlderFlag, 0, "like --kill, but only if that attempt has run this long")
	cmd.Flags().BoolVar(&how.Strict, "strict", false, `also refuse a connection that was given up on, the proof "expired", and on macOS "holders"; --strict=false accepts "holders" on Linux`)
	// The covers are parsed later, since an error here would show the flag's value, and so a password.
	covers := cmd.Flags().StringArray("cover", nil, "also stop the attempt's work in a server: `NAME` is postgres, postgres=URL or docker; may repeat")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, text := range *covers {
			c, err := cover.Parse(text)
			if err != nil {
				return fmt.Errorf("--cover: %w", err)
			}
			how.Covers = append(how.Covers, c)
		}
		how.Lenient = cmd.Flags().Changed("strict") && !how.Strict
		if !cmd.Flags().Changed(killOlderFlag) {
			return nil
		} else if how.Kill {
			return errors.New("give --kill or --kill-older-than, not both")
		}
		how.Kill = how.KillOlderThan == 0
		return nil
	}
}

const killOlderFlag = "kill-older-than"

// exactly keeps a flag's 0 from standing for the library's default.
func exactly(d time.Duration) time.Duration { return cmp.Or(d, attempt.None) }

// coverFlags returns the flags that a recovery of the attempt needs, each after a space.
func coverFlags(r attempt.Report) string {
	return strings.Join(append([]string{""}, r.Covers...), " --cover ")
}

func attemptName(r attempt.Report) string { return fmt.Sprintf("run %s epoch %d", r.RunID, r.Epoch) }

// withAdvice adds to err what to do about the attempt that blocks its run.
func (a *app) withAdvice(err error, r attempt.Report, how attempt.Options) error {
	if a.isElsewhere(r) && r.State == attempt.StateHeld {
		return fmt.Errorf("%w; use --wait, or `fencepost attempt recover %s` on that host; if it is gone for good, use `fencepost attempt abandon %[2]s --why TEXT`", err, r.RunID)
	} else if a.url != "" && r.Epoch == 0 {
		return err // a head that cannot be read cannot be abandoned either
	}
	if a.url == "" && storedir.CheckRunOwner(a.chosen.Dir, r.RunID) != nil && r.State == attempt.StateUnresolved {
		return err // its reason names the owner, and no other advice would work
	}
	return fmt.Errorf("%w; %s", err, advice(r, how))
}

// isElsewhere reports whether an attempt is another host's.
func (a *app) isElsewhere(r attempt.Report) bool { return a.url != "" && r.Fence == nil }

func advice(r attempt.Report, how attempt.Options) string {
	abandon := fmt.Sprintf("`fencepost attempt abandon %s --why TEXT`", r.RunID)
	switch {
	case r.State == attempt.StateHeld && len(r.Processes) == 0 && len(r.Connections)+len(r.Covers) > 0:
		return "use --wait to wait for it, or end that work in the server; " + abandon + " goes on without that proof"
	case r.State == attempt.StateUnresolved && strings.Contains(r.Reason, "proves nothing"):
		return "make sure that this work has ended, and use " + abandon
	case r.State == attempt.StateUnresolved && (len(r.Covers) == 0 || len(r.GivenUp) > 0) && (how.Strict || strings.Contains(r.Reason, proctree.ErrOutOfSight.Error())):
		return "recover it from where it ran, or make sure that nothing of it runs and use --strict=false or " + abandon
	case r.State == attempt.StateUnresolved:
		return "mend that and try again, or make sure that nothing of it runs and use " + abandon
	case how.KillOlderThan > 0 && len(r.Processes) > 0:
		return "--kill-older-than has not stopped it; use --wait to wait for it, or --kill in its place"
	case how.Kill || len(r.Processes) == 0:
		return "use --wait, or end the holder yourself"
	}
	return "use --wait to wait for it, or --kill to stop it"
}

func (a *app) attemptRecover() *cobra.Command {
	how := attempt.Options{Logger: a.logger()}
	var all bool
	cmd := &cobra.Command{
		Use: "recover [ID...] [flags]", Short: "Settle open attempts",
		Long: `Settle the latest attempt of each named run, or every open attempt. Exit with 5
if any is unresolved, else with 3 if any is held. An id with no attempt only
gets a warning. Recovery is safe to repeat, to run from several processes at
once, and to kill at any point.

--kill and --kill-older-than need ids or --all. --kill acts at once, even with
--wait. --kill-older-than also acts on an attempt that reaches that age during
the wait. An attempt that was started with --cover needs that flag here too.`,
		Example: `  fencepost attempt recover
  fencepost attempt recover build --kill`,
		Args: func(cmd *cobra.Command, ids []string) error {
			if how.Kill && len(ids) == 0 && !all {
				return errors.New("--kill needs run ids, or --all")
			} else if cmd.Flags().Changed(killOlderFlag) && len(ids) == 0 && !all {
				return errors.New("--kill-older-than needs run ids, or --all")
			} else if all && len(ids) > 0 {
				return errors.New("give run ids or --all, not both")
			}
			return nil
		},
	}
	recoveryFlags(cmd, &how)
	graceFlag(cmd, &how.Grace)
	stopSignalFlag(cmd, &how.StopSignal, "the attempt's own")
	cmd.Flags().BoolVar(&all, "all", false, "let --kill or --kill-older-than reach every run")
	return a.verb(cmd, func(ids []string) error {
		store, err := a.attempts(a.storeToSettle(ids...))
		if err != nil {
			return err
		}
		how.Grace = exactly(how.Grace)
		reports, err := store.RecoverAll(context.Background(), how, ids...)
		if err != nil && len(reports) == 0 {
			return err
		}
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			if !slices.ContainsFunc(reports, func(r attempt.Report) bool { return r.RunID == id }) {
				a.Warn(fmt.Sprintf("run %s has no attempt in %s; check the id, and --store, if you expected one", id, cmp.Or(a.url, a.chosen.Dir)))
			}
		}
		a.reportAttempts(reports, a.attemptTable(reports, false, "no open attempts"))
		status := 0
		for _, r := range reports {
			if err := r.Err(); err != nil {
				a.Warn(a.withAdvice(err, r, how).Error())
				_, own := classify(err)
				status = max(status, own)
			}
		}
		return exitStatus(status)
	})
}

func (a *app) attemptAbandon() *cobra.Command {
	var why string
	cmd := &cobra.Command{
		Use: "abandon ID --why TEXT [flags]", Short: "Let a run go on past an unresolved attempt, without proof",
		Long: `Record your decision that a run may go on although its last attempt is
unresolved. An attempt that can be proven is settled instead, and one that is
held is refused (exit 3), unless it only waits for a server to hang up. The
workspace of an abandoned attempt is never purged.
On etcd, this is also how a run goes on once the host of its last attempt is
gone for good.`,
		Example: `  fencepost attempt abandon build --why "the host was reinstalled"`,
		Args:    takes("the run's ID"),
	}
	cmd.Flags().StringVar(&why, "why", "", "the reason, as `TEXT` for the record")
	return a.verb(cmd, func(args []string) error {
		store, err := a.attempts(a.storeToSettle(args[0]))
		if err != nil {
			return err
		}
		if strings.TrimSpace(why) == "" {
			return fmt.Errorf("%w: --why must give a reason", attempt.ErrInvalidInput)
		}
		r, err := store.Abandon(context.Background(), args[0], why)
		if r.State == attempt.StateHeld && a.isElsewhere(r) {
			return fmt.Errorf("%w; it cannot be abandoned while its host renews it", err)
		} else if r.State == attempt.StateHeld {
			err = fmt.Errorf("%w; wait for it, or stop it with `fencepost attempt recover %s --kill`", err, r.RunID)
			if foreign := storedir.CheckRunOwner(a.chosen.Dir, r.RunID); foreign != nil && a.url == "" {
				return fmt.Errorf("%w; %w", err, foreign)
			}
			return err
		} else if err != nil {
			return err
		}
		if r.State != attempt.StateAbandoned {
			a.Warn(attemptName(r) + " has a proof, so there was nothing to abandon")
		}
		a.result(r, a.attemptTable([]attempt.Report{r}, false, ""))
		return nil
	})
}

func (a *app) attemptGC() *cobra.Command {
	var olderThan time.Duration
	var opts attempt.GCOptions
	cmd := &cobra.Command{
		Use: "gc [ID...] [flags]", Short: "Remove settled attempts",
		Long: `Remove old settled attempts, with their logs, from the given runs or from all.
Each named run keeps its latest attempt, its last success and its newest 10,000
once keys. With --forget, a run whose last attempt is that old goes whole, as by
"attempt forget". Each start already removes its run's attempts beyond --keep.

An attempt with a quarantined or retained workspace stays unless --purge is
given. A purge follows no link and crosses no mount. The report lists as "kept"
the attempts that need your attention.`,
		Example: "  fencepost attempt gc --older-than 1d --purge\n  fencepost attempt gc build --dry-run",
	}
	durationFlag(cmd, &olderThan, "older-than", 7*day, "remove what was settled at least this long ago")
	cmd.Flags().BoolVar(&opts.Purge, "purge", false, "delete quarantined and retained workspaces, where there is a proof")
	cmd.Flags().BoolVar(&opts.Forget, "forget", false, "also remove old runs whole, with their once keys")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "change nothing, and say what would be done")
	return a.verb(cmd, func(ids []string) error {
		store, err := a.attempts(a.storeToRead())
		if err != nil {
			return err
		}
		if opts.RunIDs = ids; cmd.Flags().Changed("older-than") {
			opts.OlderThan = exactly(olderThan)
		}
		done, err := store.GC(context.Background(), opts)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("attempts removed: %d; workspaces purged: %d", len(done.Removed), len(done.Purged))
		if opts.Forget {
			text += fmt.Sprintf("; runs forgotten: %d", len(done.Forgotten))
		}
		if opts.DryRun {
			text = describeDryRun(done)
		}
		for _, kept := range done.Kept {
			text += escapedLine(fmt.Sprintf("kept run %s epoch %d: %s", kept.RunID, kept.Epoch, kept.Reason), kept.Path)
		}
		a.result(done, text)
		return nil
	})
}

func describeDryRun(plan attempt.GCReport) string {
	text := fmt.Sprintf("attempts to remove: %d; workspaces to purge: %d; nothing was changed", len(plan.Removed), len(plan.Purged))
	for _, entry := range plan.Purged {
		text += escapedLine(fmt.Sprintf("would purge the workspace of run %s epoch %d", entry.RunID, entry.Epoch), entry.Path)
	}
	for _, entry := range plan.Removed {
		text += escapedLine(fmt.Sprintf("would remove run %s epoch %d", entry.RunID, entry.Epoch), "")
	}
	for _, id := range plan.Forgotten {
		text += escapedLine("would forget run "+id, "")
	}
	return text
}

func escapedLine(text, path string) string {
	if path != "" {
		text += " (" + path + ")"
	}
	return "\n" + termtext.Escape(text)
}
