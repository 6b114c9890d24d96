package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) attemptForget() *cobra.Command {
	type result struct {
		Forgotten []string `json:"forgotten"`
	}
	var purge bool
	cmd := &cobra.Command{
		Use: "forget ID... [flags]", Short: "Remove settled runs whole",
		Long: `Remove each run with its attempts, logs and once keys, the result that it last
replaced, and outputs that it did not publish. What it published stays. The id
then starts again at epoch 1. A run that is held (exit 3) or unresolved (exit 5)
stays, and so does one with other files in a workspace, unless --purge is given.

On etcd, also run this on each other host that has run the job, before the id is
used again there.`,
		Example: "  fencepost attempt forget migrate-2027-01",
		Args: func(_ *cobra.Command, ids []string) error {
			if len(ids) == 0 {
				return errors.New("the run's ID is missing; `attempt gc --forget` takes all old runs")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete the files that its commands left in their workspaces")
	return a.verb(cmd, func(ids []string) error {
		ids = slices.Compact(slices.Sorted(slices.Values(ids)))
		store, err := a.attempts(a.storeToSettle(ids...))
		if err != nil {
			return err
		}
		ctx, done := context.Background(), result{[]string{}}
		for _, id := range ids {
			runErr := store.Forget(ctx, id)
			if purge && errors.Is(runErr, collect.ErrKept) {
				if _, runErr = store.GC(ctx, attempt.GCOptions{OlderThan: attempt.None, Purge: true, RunIDs: []string{id}}); runErr == nil {
					runErr = store.Forget(ctx, id)
				}
			}
			if err = errors.Join(err, runErr); runErr == nil {
				done.Forgotten = append(done.Forgotten, id)
			}
		}
		if err == nil || !a.json {
			a.result(done, fmt.Sprintf("runs forgotten: %d", len(done.Forgotten)))
		}
		return err
	})
}

func (a *app) attemptRevert() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revert ID [flags]", Short: "Put back the result that a run last replaced",
		Long: `Swap the path of --publish with the result that the run last replaced, in one
step. The other is kept, so a second revert undoes the first, until the run next
publishes. Nothing changes while the run is held (exit 3) or unresolved (exit 5),
as it is while a killed wrapper has left an output that is yet to be published.
The revert is recorded as an aborted attempt, and once keys stay done.`,
		Example: "  fencepost attempt revert backup",
		Args:    takes("the run's ID"),
	}
	return a.verb(cmd, func(args []string) error {
		store, err := a.attempts(a.storeToSettle(args[0]))
		if err != nil {
			return err
		}
		p, err := store.Revert(context.Background(), args[0])
		if err != nil {
			return err
		}
		text := "reverted " + p.Path
		if exists(p.Previous) {
			text += "; the other result is kept, and a second revert puts it back"
		} else {
			p.Previous = "" // Nothing was at the path.
		}
		a.result(p, termtext.Escape(text))
		return nil
	})
}
