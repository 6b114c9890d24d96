package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/lease/service"
)

func tokenText(token service.Token) string { return strconv.FormatInt(int64(token), 10) }

// A tokenCall is one use of a token, for the resources that the flags name.
type tokenCall struct {
	ctx       context.Context
	store     *service.Store
	token     service.Token
	resources []service.Resource
	project   service.Project
}

// checkProject refuses the files that are guarded by another store than the token's.
func (c tokenCall) checkProject() error {
	if err := c.project.CheckUse(c.store, c.resources...); err != nil {
		return fmt.Errorf("the file is %w by this token: %w", service.ErrNotCovered, err)
	}
	return nil
}

// covered refuses a token that is for other resources than those named.
func (c tokenCall) covered() error { return c.store.Covers(c.ctx, c.token, c.resources...) }

// tokenVerb finishes a command whose one argument is a token.
func (a *app) tokenVerb(cmd *cobra.Command, named *selection, do func(tokenCall) error) *cobra.Command {
	cmd.Args, cmd.GroupID = takes("TOKEN"), groupLeases
	return a.verb(cmd, func(args []string) error {
		token, err := strconv.ParseUint(strings.TrimSpace(args[0]), 10, 63)
		if err != nil {
			return usageError{fmt.Errorf("token %.40q is not a number; give the one that `fencepost claim` printed", args[0])}
		}
		if err := a.makeAbsolute(named.files); err != nil {
			return err
		}
		return a.withProject(func(project service.Project) error {
			ctx, token := context.Background(), service.Token(token)
			return do(tokenCall{ctx, project.Granter(ctx, token), token, named.resources(), project})
		})
	})
}

// reason is the JSON key that a refusal adds.
type reason struct {
	Reason string `json:"reason,omitempty"`
}

// answer prints whether the store accepted a token: the text yes or no, or the JSON that result
// builds. If the store failed to answer, it returns that error.
func answer[T any](a *app, err error, yes, no string, result func(ok bool, why reason) T) error {
	if errors.Is(err, service.ErrStale) || errors.Is(err, service.ErrNotCovered) || errors.Is(err, service.ErrChanged) {
		return a.refuse(result(false, reason{err.Error()}), no, err.Error())
	} else if err == nil {
		a.result(result(true, reason{}), yes)
	}
	return err
}

func (a *app) check() *cobra.Command {
	type result struct {
		Authorized bool `json:"authorized"`
		reason
	}
	var named selection
	cmd := &cobra.Command{
		Use: "check [--lock NAME | --file PATH]... TOKEN [flags]", Short: "Say whether a token is current",
		Long: `Print "current" if the token's lease lasts and covers every resource that is
named. Otherwise print "stale" and exit with 3.`,
		Example: `  fencepost check --lock db:migrations "$token"`,
	}
	resourceFlags(cmd, &named)
	return a.tokenVerb(cmd, &named, func(c tokenCall) error {
		err := c.checkProject()
		if err == nil {
			err = c.store.Check(c.ctx, c.token, c.resources...)
		}
		return answer(a, err, "current", "stale", func(ok bool, why reason) result { return result{ok, why} })
	})
}

func (a *app) renew() *cobra.Command {
	type result struct {
		Token       service.Token `json:"token"`
		ExpiresAtMs int64         `json:"expiresAtMs"`
	}
	var named selection
	var ttl time.Duration
	cmd := &cobra.Command{
		Use: "renew [--lock NAME | --file PATH]... (TOKEN | --holder ID) [flags]", Short: "Make a lease last longer",
		Long: `Restart a lease's time, and print the same token. Exit with 3 if it has ended.

With --holder, renew that holder's leases, or those on the resources that are
named, and list them as {renewed, leases}. Exit with 3 if it has none, or none
on one of those, so name the resources in a heartbeat.`,
		Example: `  fencepost renew "$token" --ttl 2m
  fencepost renew --holder deploy-42`,
	}
	resourceFlags(cmd, &named)
	durationFlag(cmd, &ttl, "ttl", 0, "how long the lease lasts from now (default: as before)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if ttl == 0 && cmd.Flags().Changed("ttl") {
			return errors.New("--ttl is 0; use `fencepost release` to end a lease")
		}
		return nil
	}
	a.tokenVerb(cmd, &named, func(c tokenCall) error {
		if err := c.covered(); err != nil {
			return err
		}
		renewed, err := c.store.Renew(c.ctx, c.token, ttl)
		if err == nil {
			a.result(result{renewed.Token, renewed.ExpiresAt().UnixMilli()}, tokenText(renewed.Token))
		}
		return err
	})
	return a.orByHolder(cmd, &named, func(c holderCall) error { return a.renewByHolder(c, ttl) })
}

func (a *app) release() *cobra.Command {
	type result struct {
		Released bool `json:"released"`
		reason
	}
	var named selection
	cmd := &cobra.Command{
		Use: "release [--lock NAME | --file PATH]... (TOKEN | --holder ID) [flags]", Short: "End your lease",
		Long: `End the token's lease, for all of its resources. If the token is stale, change
nothing and exit with 3.

With --holder, end that holder's leases, or those on the resources that are
named, and list them as {released, leases}. Exit with 3 only if resources are
named and it has none. $FENCEPOST_HOLDER is not a default here or for renew, so
that an empty "$token" cannot end every lease.`,
		Example: `  fencepost release "$token"
  fencepost release --holder deploy-42`,
	}
	resourceFlags(cmd, &named)
	a.tokenVerb(cmd, &named, func(c tokenCall) error {
		err := c.covered()
		if err == nil {
			err = c.store.Release(c.ctx, c.token)
		}
		return answer(a, err, "released", "", func(ok bool, why reason) result { return result{ok, why} })
	})
	return a.orByHolder(cmd, &named, a.releaseByHolder)
}

func (a *app) breakLease() *cobra.Command {
	type result struct {
		Broken bool `json:"broken"`
		reason
	}
	var owner, why string
	cmd := &cobra.Command{
		Use: "break TOKEN --why TEXT [flags]", Short: "End someone else's lease",
		Long:    "End a lease that `fencepost status` shows. Its holder is told who broke it and\nwhy. Also free an ended lease whose command a claim cannot stop. Exit with 3 if\nthe lease had ended, and left no command.",
		Example: `  fencepost break "$token" --why "the agent is stuck"`,
	}
	ownerFlag(cmd, &owner)
	cmd.Flags().StringVar(&why, "why", "", "the reason, as `TEXT` for the holder")
	return a.tokenVerb(cmd, &selection{}, func(c tokenCall) error {
		if strings.TrimSpace(why) == "" {
			return usageError{errors.New("--why is missing; tell the holder why its lease ends")}
		}
		err := c.store.Break(c.ctx, c.token, ownerOr(owner), why)
		return answer(a, err, "broken", "", func(ok bool, why reason) result { return result{ok, why} })
	})
}
