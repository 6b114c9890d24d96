package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/service"
)

type tokenArgs struct {
	Token    *service.Token `json:"token,omitempty" jsonschema:"The token that claim gave you. Leave it out to mean your own claim."`
	Resource resourceArg    `json:"resource,omitzero" jsonschema:"Optional: something that the claim covers. With a token, the call is refused if it does not. With none, this picks the claim."`
	callerArgs
}

func (a tokenArgs) common() commonArgs {
	return commonArgs{holder: a.Holder, token: a.Token, resources: []resourceArg{a.Resource}}
}

type assertResult struct {
	Authorized bool   `json:"authorized" jsonschema:"True if the token is current at this moment."`
	Note       string `json:"note,omitempty" jsonschema:"If it is not: why, and what to do next. If it is: that the claim is shared, or whose it is if not yours."`
}

func (s *server) assert(ctx context.Context, c call, args tokenArgs) (assertResult, error) {
	const outcome = "Not authorized"
	u, err := s.chooseToken(ctx, c, args.Token, outcome, c.resources...)
	if err == nil {
		err = u.checkProject(outcome, c.resources...)
	}
	if err == nil {
		err = u.store.Check(ctx, u.token, c.resources...)
	}
	if refused(err) {
		err = s.refuseToken(ctx, u, c.resources, outcome, err)
	}
	if no, ok := errors.AsType[refusal](err); ok {
		return assertResult{Note: no.Error()}, nil
	} else if err != nil {
		return assertResult{}, err
	}
	note := s.foreignTokenNote(ctx, u)
	if g, _ := s.grants.recall(u.token); note == "" && g.scope.Shared {
		note = "The claim is shared: read, and change nothing."
	}
	return assertResult{true, note}, nil
}

const notRenewed = "Not renewed"

type renewArgs struct {
	tokenArgs
	TTLMs renewalTTL `json:"ttlMs,omitempty" jsonschema:"How long the claim lasts from now, in milliseconds. The default is as long as before."`
}

type renewResult struct {
	Token       service.Token `json:"token" jsonschema:"The same token. Of several claims, that of the one which expires first."`
	ExpiresAtMs int64         `json:"expiresAtMs" jsonschema:"When the claim now expires, in Unix milliseconds. Advisory."`
	Claims      []service.Row `json:"claims,omitempty" jsonschema:"If only a holder was given: all that was renewed, one entry for each resource."`
	Note        string        `json:"note,omitempty" jsonschema:"Whose claim it is, if not yours."`
}

func (s *server) renew(ctx context.Context, c call, args renewArgs) (renewResult, error) {
	if args.Holder != "" && args.Token == nil && len(c.resources) == 0 {
		return s.renewHolder(ctx, c, millis(args.TTLMs))
	}
	u, err := s.chooseToken(ctx, c, args.Token, notRenewed, c.resources...)
	if err != nil {
		return renewResult{}, err
	}
	return s.renewToken(ctx, u, millis(args.TTLMs))
}

func (s *server) renewToken(ctx context.Context, u tokenCall, ttl time.Duration) (renewResult, error) {
	var renewed service.Lease
	err := u.store.Covers(ctx, u.token, u.resources...)
	if err == nil {
		renewed, err = u.store.Renew(ctx, u.token, ttl)
	}
	if refused(err) {
		return renewResult{}, s.refuseToken(ctx, u, u.resources, notRenewed, err)
	}
	return renewResult{Token: renewed.Token, ExpiresAtMs: renewed.ExpiresAt().UnixMilli(), Note: s.foreignTokenNote(ctx, u)}, err
}

// renewHolder renews all of a holder's leases, wherever it claimed them. It is refused if a
// claim that the holder made here has ended, since success would hide that.
func (s *server) renewHolder(ctx context.Context, c call, ttl time.Duration) (renewResult, error) {
	own := slices.DeleteFunc(s.ownGrants(c), func(g grant) bool { return !s.calls.handovers.relyOn(g.handover) })
	var renewed []service.Lease
	for _, store := range slices.Backward(c.stores.Stores) {
		more, err := store.RenewHolder(ctx, c.holder, ttl)
		if err != nil {
			return renewResult{}, err
		}
		renewed = append(renewed, more...)
	}
	for _, g := range own {
		if !slices.ContainsFunc(renewed, func(l service.Lease) bool { return l.Token == g.token }) {
			// Renewing it by its token gives the reason.
			if _, err := s.renewToken(ctx, c.withToken(ctx, g.token), ttl); err != nil {
				return renewResult{}, err
			}
		}
	}
	if len(renewed) == 0 {
		return renewResult{}, noClaim(notRenewed, nil)
	}
	first := slices.MinFunc(renewed, func(a, b service.Lease) int { return cmp.Compare(a.Left, b.Left) })
	return renewResult{Token: first.Token, ExpiresAtMs: first.ExpiresAt().UnixMilli(), Claims: service.RowsOf(renewed...)}, nil
}

type releaseResult struct {
	Released bool          `json:"released" jsonschema:"True if this call ended a claim."`
	Claims   []service.Row `json:"claims,omitempty" jsonschema:"What it released, as it was just before: one entry for each resource."`
	Note     string        `json:"note,omitempty" jsonschema:"If it ended none: why, and what to do next. Or whose claim it ended, if not yours."`
}

func (s *server) release(ctx context.Context, c call, args tokenArgs) (releaseResult, error) {
	if args.Token == nil {
		return s.releaseOwn(ctx, c)
	}
	u := c.withToken(ctx, *args.Token)
	note := s.foreignTokenNote(ctx, u)
	var rows []service.Row
	err := u.store.Covers(ctx, u.token, c.resources...)
	if err == nil {
		rows, err = s.releaseToken(ctx, u)
	}
	if refused(err) {
		return releaseResult{Note: s.refuseRelease(ctx, u, err).Error()}, nil
	}
	return releaseResult{err == nil, rows, note}, err
}

// releaseToken returns the claim as it was.
func (s *server) releaseToken(ctx context.Context, u tokenCall) ([]service.Row, error) {
	before, _ := u.store.Find(ctx, u.token) // the release reports what is at fault
	err := u.store.Release(ctx, u.token)
	if err == nil || errors.Is(err, service.ErrStale) {
		s.grants.close(u.token)
	}
	return service.RowsOf(before), err
}

// releaseOwn ends the caller's claims, or those that overlap one of the call's resources. A holder's
// claims include those that it made by other means than this server.
func (s *server) releaseOwn(ctx context.Context, c call) (releaseResult, error) {
	keys, err := resolve.Keys(c.resources, true)
	if err != nil {
		return releaseResult{}, err
	}
	var result releaseResult
	var failures []error
	for _, g := range s.ownGrants(c) {
		if !(service.Filter{Keys: keys}).Picks(g.scope) {
			continue
		}
		rows, err := s.releaseToken(ctx, c.withToken(ctx, g.token))
		if err == nil {
			result.Claims = append(result.Claims, rows...)
		} else if !errors.Is(err, service.ErrStale) {
			failures = append(failures, err)
		}
	}
	if c.holder != "" {
		for _, store := range slices.Backward(c.stores.Stores) {
			released, err := store.ReleaseHolder(ctx, c.holder, c.resources...)
			result.Claims, failures = append(result.Claims, service.RowsOf(released...)...), append(failures, err)
		}
	}
	result.Released = len(result.Claims) > 0
	if !result.Released {
		cause := "you have no claim"
		if len(keys) > 0 {
			cause += " on " + service.List(keys)
		}
		result.Note = refusal{"Not released", cause, "If you gave a holder when you claimed, give the same one here."}.Error()
	}
	return result, errors.Join(failures...)
}
