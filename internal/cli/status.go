package cli

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// watchInterval is how often --watch looks. A lease can run out, or its process die,
// with no change to the store that could announce it.
const watchInterval = 200 * time.Millisecond

func (a *app) status() *cobra.Command {
	var filter selection
	var watch bool
	cmd := &cobra.Command{
		Use: "status [--lock NAME | --file PATH]... [flags]", Short: "Show who holds what", Args: takes(),
		Long: `Show each held resource, or only those that overlap one that is named. A file
overlaps the directories above it and all that is beneath it. With no filter,
the text also names the attempts that are running. --watch looks every 200 ms.
The files that agents' hooks have claimed come first, by agent; their tokens are
in the JSON. An agent that was refused a file in this turn counts as waiting.

In the JSON, key is the canonical name, and live is false for a run whose lease
has run out but has not been taken. A row has holder, shared, slots, slot and
host where they apply.`,
		Example: `  fencepost status --json
  fencepost status --file src --watch`,
	}
	resourceFlags(cmd, &filter)
	cmd.Flags().StringVar(&filter.holder, "holder", "", "show only the leases of this `ID`")
	cmd.Flags().BoolVar(&watch, "watch", false, "print again after each change, until interrupted; with --json, one value a line")
	return a.verb(cmd, func([]string) error {
		if err := a.makeAbsolute(filter.files); err != nil {
			return err
		}
		dir, err := a.storeToRead()
		if err != nil {
			return err
		}
		rows, err := a.statusOf(dir, filter)
		if err != nil {
			return err
		}
		a.result(rows, a.statusText(dir, rows))
		running := 0
		if !a.json && filter.holder == "" && len(filter.resources()) == 0 {
			running = a.mentionRunning(dir)
		}
		if len(rows)+running == 0 {
			a.foundNothing()
		}
		if watch {
			return a.watchStatus(dir, filter, rows)
		}
		return nil
	})
}

// statusOf opens the store for each look, so that a watch outlasts the store's removal.
func (a *app) statusOf(dir string, filter selection) (rows []service.Row, err error) {
	err = a.withStore(dir, func(store *service.Store) (err error) {
		rows, err = store.Rows(context.Background(), filter.holder, filter.resources()...)
		return err
	})
	if a.url == "" {
		addRefused(dir, rows)
	}
	return rows, err
}

// watchStatus prints the rows whenever they differ from those shown. It ends only with
// an error, or once stdout has failed.
func (a *app) watchStatus(dir string, filter selection, shown []service.Row) error {
	for a.broken == nil {
		time.Sleep(watchInterval)
		rows, err := a.statusOf(dir, filter)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(shown, rows, sameButForTime) {
			a.result(rows, "\n"+a.statusText(dir, rows))
			shown = rows
		}
	}
	return nil
}

func sameButForTime(a, b service.Row) bool {
	a.ExpiresAtMs, a.RemainingMs, a.TTLMs = b.ExpiresAtMs, b.RemainingMs, b.TTLMs
	return reflect.DeepEqual(a, b)
}

// statusTable has the columns MODE, HOLDER and HOST only if a row uses them, and has them
// last, since scripts count the columns.
func statusTable(claims []service.Row) string {
	if len(claims) == 0 {
		return "no claims"
	}
	heading := []string{"KIND", "RESOURCE", "TOKEN", "OWNER", "LEFT", "WHY", "WAITERS"}
	hasMode := slices.ContainsFunc(claims, func(c service.Row) bool { return modeText(c) != "" })
	hasHolder := slices.ContainsFunc(claims, func(c service.Row) bool { return c.Holder != "" })
	extend := func(row []string, mode, holder, host string) []string {
		if hasMode {
			row = append(row, mode)
		}
		if hasHolder {
			row = append(row, holder)
		}
		if claims[0].Host != "" {
			row = append(row, host)
		}
		return row
	}
	var rows [][]string
	for _, c := range claims {
		left := (time.Duration(c.RemainingMs) * time.Millisecond).Round(100 * time.Millisecond).String()
		if !c.Live {
			left = "expired"
		}
		row := []string{string(c.Kind), c.Label, tokenText(c.Token), c.Owner, left, c.Why, strings.Join(c.Waiters, ", ")}
		rows = append(rows, extend(row, modeText(c), c.Holder, c.Host))
	}
	return table(extend(heading, "MODE", "HOLDER", "HOST"), rows)
}

func modeText(c service.Row) string {
	switch {
	case c.Shared:
		return "shared"
	case c.Slot != nil:
		return fmt.Sprintf("slot %d of %d", *c.Slot, c.Slots)
	}
	return ""
}
