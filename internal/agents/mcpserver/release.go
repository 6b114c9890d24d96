package mcpserver

import (
	"context"
	"errors"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/report"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/service"
)

type releaseResult struct {
	Released bool         `json:"released" jsonschema:"True if this call ended a claim."`
	Claims   []report.Row `json:"claims,omitempty" jsonschema:"What it released, as it was just before: one entry for each resource."`
	Note     string       `json:"note,omitempty" jsonschema:"If it ended none: why, and what to do next. Or whose claim it ended, if not yours."`
}

func (s *server) release(ctx context.Context, c call, args tokenArgs) (releaseResult, error) {
	resources, err := s.project.resources(c.dir, args.Resource)
	if err != nil {
		return releaseResult{}, err
	}
	if args.Token == nil {
		return s.releaseOwn(ctx, c, resources)
	}
	u := c.using(ctx, *args.Token)
	note := s.whose(ctx, u)
	var rows []report.Row
	if err = u.covers(ctx, resources); err == nil {
		rows, err = s.releaseToken(ctx, u)
	}
	if refused(err) {
		return releaseResult{Note: s.refuseRelease(ctx, u, resources, err).Error()}, nil
	}
	return releaseResult{err == nil, rows, note}, err
}

// releaseToken returns the claim as it was.
func (s *server) releaseToken(ctx context.Context, u use) ([]report.Row, error) {
	before, _ := u.store.Find(ctx, u.token) // the release reports what is at fault
	err := u.store.Release(ctx, u.token)
	if err == nil || errors.Is(err, service.ErrStale) {
		s.grants.close(u.token)
	}
	return report.Rows(before), err
}

// releaseOwn ends the caller's claims, or those that overlap one of resources. A holder's
// claims include those that it made by other means than this server.
func (s *server) releaseOwn(ctx context.Context, c call, resources []service.Resource) (releaseResult, error) {
	keys, err := resolve.Keys(resources, true)
	if err != nil {
		return releaseResult{}, err
	}
	var result releaseResult
	var failures []error
	for _, g := range s.ownGrants(c) {
		if !(backend.Filter{Keys: keys}).Picks(g.scope) {
			continue
		}
		rows, err := s.releaseToken(ctx, c.using(ctx, g.token))
		if err == nil {
			result.Claims = append(result.Claims, rows...)
		} else if !errors.Is(err, service.ErrStale) {
			failures = append(failures, err)
		}
	}
	if c.holder != "" {
		for _, store := range slices.Backward(c.stores.Stores) {
			released, err := store.ReleaseHolder(ctx, c.holder, resources...)
			result.Claims, failures = append(result.Claims, report.Rows(released...)...), append(failures, err)
		}
	}
	result.Released = len(result.Claims) > 0
	if !result.Released {
		cause := "you have no claim"
		if len(keys) > 0 {
			cause += " on " + backend.List(keys)
		}
		result.Note = refusal{"Not released", cause, "If you gave a holder when you claimed, give the same one here."}.Error()
	}
	return result, errors.Join(failures...)
}
