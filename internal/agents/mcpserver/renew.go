package mcpserver

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/report"
	"github.com/fencepost/fencepost/internal/lease/service"
)

const notRenewed = "Not renewed"

type renewArgs struct {
	tokenArgs
	TTLMs renewalTTL `json:"ttlMs,omitempty" jsonschema:"How long the claim lasts from now, in milliseconds. The default is as long as before."`
}

type renewResult struct {
	Token       service.Token `json:"token" jsonschema:"The same token. Of several claims, that of the one which expires first."`
	ExpiresAtMs int64         `json:"expiresAtMs" jsonschema:"When the claim now expires, in Unix milliseconds. Advisory."`
	Claims      []report.Row  `json:"claims,omitempty" jsonschema:"If only a holder was given: all that was renewed, one entry for each resource."`
	Note        string        `json:"note,omitempty" jsonschema:"Whose claim it is, if not yours."`
}

func (s *server) renew(ctx context.Context, c call, args renewArgs) (renewResult, error) {
	resources, err := s.project.resources(c.dir, args.Resource)
	if err != nil {
		return renewResult{}, err
	}
	if args.Holder != "" && args.Token == nil && len(resources) == 0 {
		return s.renewHolder(ctx, c, millis(args.TTLMs))
	}
	u, err := s.chooseToken(ctx, c, args.Token, notRenewed, resources...)
	if err != nil {
		return renewResult{}, err
	}
	return s.renewToken(ctx, u, resources, millis(args.TTLMs))
}

func (s *server) renewToken(ctx context.Context, u use, resources []service.Resource, ttl time.Duration) (renewResult, error) {
	var renewed service.Lease
	err := u.covers(ctx, resources)
	if err == nil {
		renewed, err = u.store.Renew(ctx, u.token, ttl)
	}
	if refused(err) {
		return renewResult{}, s.refuseToken(ctx, u, resources, notRenewed, err)
	}
	return renewResult{Token: renewed.Token, ExpiresAtMs: renewed.ExpiresAt().UnixMilli(), Note: s.whose(ctx, u)}, err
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
			if _, err := s.renewToken(ctx, c.using(ctx, g.token), nil, ttl); err != nil {
				return renewResult{}, err
			}
		}
	}
	if len(renewed) == 0 {
		return renewResult{}, noClaim(notRenewed, nil)
	}
	first := slices.MinFunc(renewed, func(a, b service.Lease) int { return cmp.Compare(a.Left, b.Left) })
	return renewResult{Token: first.Token, ExpiresAtMs: first.ExpiresAt().UnixMilli(), Claims: report.Rows(renewed...)}, nil
}
