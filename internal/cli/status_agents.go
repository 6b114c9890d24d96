package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// addRefused adds to the waiters of each row the agents that were refused its file in their present turn.
func addRefused(store string, rows []service.Row) {
	for _, e := range holders.In(store).All() {
		for _, path := range e.Wanted() {
			for i, row := range rows {
				held := claims.PathOf(row.Label)
				isFile := row.Kind == rules.KindFile || held != row.Label
				if isFile && realpath.Within(held, path) && !holders.Includes(e.ID(), row.Holder) && !slices.Contains(row.Waiters, e.Owner()) {
					rows[i].Waiters = append(row.Waiters, e.Owner())
				}
			}
		}
	}
}

// statusText shows the claims of agents' hooks by agent, and then all others in their table.
func (a *app) statusText(dir string, rows []service.Row) string {
	var edits, others []service.Row
	for _, row := range rows {
		if row.Why == claims.Reason && row.Holder != "" {
			edits = append(edits, row)
		} else {
			others = append(others, row)
		}
	}
	switch {
	case len(edits) == 0 || a.json:
		return statusTable(rows)
	case len(others) == 0:
		return a.editsTable(dir, edits)
	}
	return a.editsTable(dir, edits) + "\n\n" + statusTable(others)
}

func (a *app) editsTable(dir string, edits []service.Row) string {
	granted := map[service.Token]time.Time{}
	// If the history is lost, the times are left out.
	_ = a.withStore(dir, func(store *service.Store) error {
		events, err := store.History(context.Background(), service.HistoryFilter{})
		for _, e := range events {
			if e.Kind == rules.Granted {
				granted[e.Token] = e.Date
			}
		}
		return err
	})
	slices.SortStableFunc(edits, func(a, b service.Row) int { return strings.Compare(a.Holder, b.Holder) })
	silent := map[string]bool{}
	for _, e := range holders.In(dir).All() {
		silent[e.ID()] = e.IsSilentFor(claims.Silence)
	}
	var rows [][]string
	short, shown := a.pathShortener(), map[[2]string]bool{}
	for _, row := range edits {
		path, since := claims.PathOf(row.Label), ""
		if at, known := granted[row.Token]; known {
			since = fmt.Sprint(max(0, time.Since(at).Round(time.Second)))
		}
		if silent[row.Holder] {
			since += ", silent"
		}
		// A file can be held both directly and by its edit lock.
		if key := [2]string{row.Holder, path}; !shown[key] {
			shown[key], rows = true, append(rows, []string{row.Owner, short(path), since, strings.Join(row.Waiters, ", ")})
		}
	}
	return table([]string{"AGENT", "EDITING", "FOR", "WAITING"}, rows)
}
