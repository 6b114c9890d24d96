package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/termtext"
)

// A holderCall acts on a holder's leases: those on the resources, or all if none is named.
type holderCall struct {
	ctx       context.Context
	store     *service.Store
	holder    string
	resources []service.Resource
}

// orByHolder lets a finished token verb take --holder in place of its token.
//
// The default holder does not apply here. Otherwise `release $token`, after a refused claim,
// would end the lease of the very sibling that refused it.
func (a *app) orByHolder(cmd *cobra.Command, named *selection, do func(holderCall) error) *cobra.Command {
	cmd.Flags().StringVar(&named.holder, "holder", "", "act on the leases of this `ID`, in place of a token")
	takesToken, byToken := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch byHolder := cmd.Flags().Changed("holder"); {
		case byHolder && len(args) > 0:
			return fmt.Errorf("unexpected argument %.40q: give either a TOKEN or --holder, and name a resource with --lock or --file", args[0])
		case byHolder:
			return nil
		case len(args) == 0 && a.defaultHolder() != "":
			return fmt.Errorf("TOKEN is missing; for all of your holder's leases, give --holder %q", a.defaultHolder())
		}
		return takesToken(cmd, args)
	}
	return a.runs(cmd, func(args []string) error {
		if named.holder == "" {
			return byToken(cmd, args)
		}
		return a.withSelection(*named, func(store *service.Store) error {
			return do(holderCall{context.Background(), store, named.holder, named.resources()})
		})
	})
}

// noLease is the reason for refusing a call that found nothing to act on.
func (c holderCall) noLease() string {
	if len(c.resources) > 0 {
		return fmt.Sprintf("holder %q has no current lease on what was named", c.holder)
	}
	return fmt.Sprintf("holder %q has no current lease", c.holder)
}

// releaseByHolder succeeds with nothing to release, unless resources were named, so
// that a clean-up can always run.
func (a *app) releaseByHolder(c holderCall) error {
	type result struct {
		Released bool          `json:"released"`
		Leases   []service.Row `json:"leases"`
		reason
	}
	released, err := c.store.ReleaseHolder(c.ctx, c.holder, c.resources...)
	rows := service.RowsOf(released...)
	switch {
	case err != nil:
		return partly("released", released, err)
	case len(rows) > 0:
		a.result(result{Released: true, Leases: rows}, actedOn("released", rows))
	case len(c.resources) > 0:
		return a.refuse(result{false, rows, reason{c.noLease()}}, "", c.noLease())
	default:
		a.result(result{Leases: rows}, "no claims")
		a.foundNothing()
	}
	return nil
}

// renewByHolder refuses if there is nothing to renew, or nothing on a resource that is named,
// since the caller believes that it holds that.
func (a *app) renewByHolder(c holderCall, ttl time.Duration) error {
	type result struct {
		Renewed bool          `json:"renewed"`
		Leases  []service.Row `json:"leases"`
		reason
	}
	renewed, err := c.store.RenewHolder(c.ctx, c.holder, ttl, c.resources...)
	rows := service.RowsOf(renewed...)
	switch {
	case err != nil:
		return partly("renewed", renewed, err)
	case len(rows) == 0:
		return a.refuse(result{false, rows, reason{c.noLease()}}, "", c.noLease())
	}
	for _, named := range c.resources {
		held, err := c.store.Rows(c.ctx, c.holder, named)
		if err != nil {
			return partly("renewed", renewed, err)
		}
		if !slices.ContainsFunc(held, func(row service.Row) bool { return row.Live }) {
			why := fmt.Sprintf("holder %q has no current lease on %s %q", c.holder, named.Kind, named.Target)
			return a.refuse(result{false, rows, reason{why}}, "", why)
		}
	}
	a.result(result{Renewed: true, Leases: rows}, actedOn("renewed", rows))
	return nil
}

// partly adds to an error the tokens that had been acted on before it.
func partly(verb string, done []service.Lease, err error) error {
	if len(done) == 0 {
		return err
	}
	tokens := make([]service.Token, len(done))
	for i, l := range done {
		tokens[i] = l.Token
	}
	return fmt.Errorf("%w; %s only the tokens %d", err, verb, tokens)
}

// actedOn has a line for each resource, with the token before the name, which may have spaces.
func actedOn(verb string, rows []service.Row) string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = fmt.Sprintf("%s %d %s %s", verb, row.Token, row.Kind, termtext.Escape(row.Label))
	}
	return strings.Join(lines, "\n")
}

// defaultHolder returns the holder of a claim that has no --holder, or "" for none.
func (a *app) defaultHolder() string {
	id, _ := a.caller()
	return id
}

// caller returns the default holder. If that is a coding agent which its hooks have registered, it
// also returns the agent's pid.
func (a *app) caller() (id string, agentPID int) {
	// If the store cannot be found, the verb itself says so later.
	if a.chooseStoreOnce() != nil {
		return os.Getenv(service.HolderVariable), 0
	}
	return holders.In(a.chosen.Dir).Caller()
}

// tieToAgent makes a claim end with a coding agent's process, if the agent's shell makes it under
// the agent's own holder.
func (a *app) tieToAgent(req *service.Request) {
	if req.Holder == "" || req.HolderPID != 0 {
		return
	}
	if id, pid := a.caller(); id == req.Holder {
		req.HolderPID = pid
	}
}
