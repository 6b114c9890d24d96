package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/resource"
	"github.com/fencepost/fencepost/lease"
)

// A claimJSON is one held resource.
type claimJSON struct {
	Key         string      `json:"key"`
	Label       string      `json:"label"`
	Token       lease.Token `json:"token"`
	Owner       string      `json:"owner"`
	Live        bool        `json:"live"`
	ExpiresAtMs int64       `json:"expiresAtMs"`
	TTLMs       int64       `json:"ttlMs"`
	Kind        lease.Kind  `json:"kind"`
	Why         string      `json:"why"`
	RemainingMs int64       `json:"remainingMs"`
	Waiters     []string    `json:"waiters"`
}

func claimRows(status lease.Status) []claimJSON {
	rows := []claimJSON{}
	for _, l := range status.Leases {
		for _, c := range l.Claims {
			rows = append(rows, claimJSON{
				Key: c.Key, Label: c.Label, Token: l.Token, Owner: l.Owner, Live: l.Live,
				ExpiresAtMs: l.ExpiresAt.UnixMilli(), TTLMs: l.TTL.Milliseconds(),
				Kind: c.Kind, Why: l.Why, RemainingMs: l.Remaining.Milliseconds(), Waiters: waitingFor(c, status.Waiters),
			})
		}
	}
	return rows
}

func waitingFor(held lease.Claim, waiters []lease.Waiter) []string {
	key := func(c lease.Claim) resource.Key { return resource.Key{Kind: string(c.Kind), Name: c.Key} }
	owners := []string{}
	for _, w := range waiters {
		if slices.ContainsFunc(w.Claims, func(wanted lease.Claim) bool { return resource.Overlaps(key(held), key(wanted)) }) {
			owners = append(owners, w.Owner)
		}
	}
	return owners
}

func (a *app) status() *cobra.Command {
	return a.verb(&cobra.Command{
		Use: "status [flags]", Short: "Show who holds what", Args: takes(), GroupID: groupLeases,
		Example: "  fencepost status --json",
	}, func([]string) error {
		dir, err := a.storeDir()
		if err != nil {
			return err
		}
		return withStore(dir, func(store *lease.Store) error {
			status, err := store.Status(context.Background())
			if err != nil {
				return err
			}
			if rows := claimRows(status); a.json {
				a.printJSON(rows)
			} else {
				a.print(statusTable(rows) + "\n")
			}
			return nil
		})
	})
}

func statusTable(claims []claimJSON) string {
	if len(claims) == 0 {
		return "no claims"
	}
	var rows [][]string
	for _, c := range claims {
		left := (time.Duration(c.RemainingMs) * time.Millisecond).Round(100 * time.Millisecond).String()
		if !c.Live {
			left = "expired"
		}
		rows = append(rows, []string{string(c.Kind), c.Label, tokenText(c.Token), c.Owner, left, c.Why, strings.Join(c.Waiters, ", ")})
	}
	return table([]string{"KIND", "RESOURCE", "TOKEN", "OWNER", "LEFT", "WHY", "WAITERS"}, rows)
}
