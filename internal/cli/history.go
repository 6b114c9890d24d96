package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) history() *cobra.Command {
	var named selection
	var since time.Duration
	var follow bool
	cmd := &cobra.Command{
		Use: "history [--lock NAME | --file PATH]... [flags]", Short: "Show who held what, and how it ended", Args: takes(),
		Long: `Show who was granted what and why, what they wrote, and how each lease ended,
oldest first. An event is granted, wrote, released, expired, died or broken. A
lease has died when its process ended or the machine restarted, and is dated
when that was noticed. The lease of a run expires only once someone takes it.

The text has local time, and the JSON has UTC, and shared, brokenBy and
brokenWhy where they apply. The store keeps the newest 4 MiB of events. A crash
or a full disk can lose some, and no guarantee rests on them.`,
		Example: `  fencepost history --file src/main.go --since 2h
  fencepost history --follow --json`,
	}
	resourceFlags(cmd, &named)
	cmd.Flags().StringVar(&named.holder, "holder", "", "show only the leases of this `ID`")
	durationFlag(cmd, &since, "since", 0, "show only what happened within this time")
	cmd.Flags().BoolVar(&follow, "follow", false, "go on printing events until interrupted; with --json, one value a line")
	return a.verb(cmd, func([]string) error {
		return a.withSelection(named, func(store *service.Store) error {
			filter := service.HistoryFilter{Resources: named.resources(), Holder: named.holder}
			if cmd.Flags().Changed("since") {
				filter.Since = time.Now().Add(-since)
			}
			if follow {
				return a.followHistory(store, filter)
			}
			return a.showHistory(store, filter)
		})
	})
}

func (a *app) showHistory(store *service.Store, filter service.HistoryFilter) error {
	events, err := store.History(context.Background(), filter)
	if err != nil {
		return err
	}
	values, lines := make([]*service.EventJSON, len(events)), make([]string, len(events))
	for i := range events {
		if a.json {
			values[i] = events[i].JSON()
		} else {
			lines[i] = eventLine(&events[i])
		}
	}
	if len(events) == 0 {
		a.result(values, "no history")
		a.foundNothing()
		return nil
	}
	a.result(values, strings.Join(lines, "\n"))
	return nil
}

// followHistory ends only with an error, or once stdout has failed.
func (a *app) followHistory(store *service.Store, filter service.HistoryFilter) error {
	err := store.FollowHistory(context.Background(), filter, func(e service.Event) error {
		a.result(e.JSON(), eventLine(&e))
		return a.broken
	})
	if a.broken != nil {
		return nil // finish reports it
	}
	return err
}

// eventLine formats an event without regard to the others, so that --follow can print it at once.
func eventLine(e *service.Event) string {
	line := fmt.Sprintf("%s  %-8s  %d  %s", e.Date.Format(time.DateTime), e.Kind, e.Token, service.List(e.Keys))
	if e.Shared {
		line += ", shared"
	}
	line += "  " + service.Who(e.Owner, e.Why)
	if e.Holder != "" {
		line += ", holder " + service.Quote(e.Holder)
	}
	if e.Kind == rules.Broken {
		line += ", broken by " + service.Who(e.Breakage.By, e.Breakage.Why)
	}
	return termtext.Escape(line)
}
