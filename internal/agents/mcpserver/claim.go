package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/lease/service"
)

const progressInterval = time.Second

type claimArgs struct {
	Resource  resourceArg   `json:"resource,omitzero" jsonschema:"The one thing to claim. Give this or resources."`
	Resources []resourceArg `json:"resources,omitempty" jsonschema:"Several things to claim under one token, up to 1000."`
	TTLMs     claimTTL      `json:"ttlMs,omitempty" jsonschema:"How long the claim lasts unless you renew it, in milliseconds. The default is 10 minutes."`
	WaitMs    claimWait     `json:"waitMs,omitempty" jsonschema:"How long to wait in line if something is held, in milliseconds. Many clients give up on a call after a minute, so stay under 50000 and call again."`
	Why       string        `json:"why,omitempty" jsonschema:"What you are doing, in a few words. Agents who are refused see it."`
	Shared    bool          `json:"shared,omitempty" jsonschema:"True to only read: other shared claims are let in, and writers are kept out. Such a claim cannot write."`
	Slots     slotCount     `json:"slots,omitempty" jsonschema:"Optional, for one lock: be one of at most this many who hold it."`
	callerArgs
	Reentrant bool `json:"reentrant,omitempty" jsonschema:"True to neither block nor be blocked by the other claims of your holder."`
}

func (a claimArgs) common() commonArgs {
	return commonArgs{holder: a.Holder, resources: append(a.Resources, a.Resource)}
}

type claimResult struct {
	Token       service.Token      `json:"token" jsonschema:"For write, assert, renew and release. Copy it digit for digit, or leave it out there."`
	ExpiresAtMs int64              `json:"expiresAtMs" jsonschema:"When the claim expires, in Unix milliseconds. Advisory."`
	HolderID    string             `json:"holderId" jsonschema:"An opaque name for this server as a holder."`
	Holder      string             `json:"holder,omitempty" jsonschema:"The id of the holder that the claim belongs to, if there is one."`
	Slot        *int               `json:"slot,omitempty" jsonschema:"With slots: your slot's number, from 0. No other holder has it."`
	Previous    *service.EventJSON `json:"previous,omitempty" jsonschema:"How the claim before yours ended, if it died, expired or was broken. Its files may be half changed."`
	Note        string             `json:"note,omitempty" jsonschema:"The same in words."`
}

func (s *server) claim(ctx context.Context, c call, args claimArgs) (claimResult, error) {
	if len(c.resources) == 0 {
		return claimResult{}, fmt.Errorf("%w: there is nothing to claim; give resource, such as %s, or a list as resources", service.ErrInvalidInput, resourceExample)
	}
	switch {
	case args.Shared && args.Slots > 0:
		return claimResult{}, service.Invalid(errors.New("shared and slots cannot be combined; shared admits any number of readers, and slots at most that many holders"))
	case args.Reentrant && c.holder == "":
		return claimResult{}, service.Invalid(errors.New("reentrant needs a holder; give one, and the same in each of your claims"))
	}
	if err := c.beginClaim(); err != nil {
		return claimResult{}, err
	}
	req := service.Request{
		Resources: c.resources, TTL: millis(args.TTLMs), Owner: s.ownerOf(c.CallToolRequest), Why: args.Why, Tied: true,
		Shared: args.Shared, Slots: int(args.Slots), Holder: c.holder, Reentrant: args.Reentrant, HolderPID: c.agentPID,
	}
	s.rival(c).TakeWhileWaiting(service.FilesAmong(c.resources), millis(args.WaitMs))
	granted, err := c.stores.Current().TryAcquire(ctx, req, service.DefaultTakeover)
	if held, ok := errors.AsType[*service.HeldError](err); ok && held.Unstopped == "" && args.WaitMs > 0 {
		granted, err = s.wait(ctx, c, req, millis(args.WaitMs), held)
	}
	if held, ok := errors.AsType[*service.HeldError](err); ok {
		return claimResult{}, s.refuseClaim(held, millis(args.WaitMs))
	} else if err != nil {
		return claimResult{}, err
	}
	if err := s.handOver(ctx, c, granted.Token, req); err != nil {
		return claimResult{}, err
	}
	return claimResult{
		Token: granted.Token, ExpiresAtMs: granted.ExpiresAt().UnixMilli(), HolderID: granted.HolderID(),
		Holder: granted.Holder, Slot: granted.SlotJSON(),
		Previous: granted.Previous.JSON(), Note: granted.Previous.Warning(),
	}, nil
}

// handOver arranges for a grant to be released unless the client gets its token.
// It releases at once a grant from a store that is no longer the project's.
func (s *server) handOver(ctx context.Context, c call, token service.Token, req service.Request) error {
	// If this fails, the claim ends with its TTL or with the server.
	release := func() {
		_ = c.stores.Current().Release(context.WithoutCancel(ctx), token)
		s.grants.close(token)
	}
	now, err := s.project.stores()
	if err == nil && now.Current() != c.stores.Current() {
		err = errMoved
	}
	if err != nil {
		release()
		return err
	}
	// A claim that is not found has been broken already, and covers nothing.
	found, _ := c.stores.Current().Find(context.WithoutCancel(ctx), token)
	found.Holder = req.Holder
	s.grants.remember(grant{token, req.Resources, found.Scope, s.calls.granted(c.Extra, token, release)})
	return nil
}

// wait queues for a claim that was held.
func (s *server) wait(ctx context.Context, c call, req service.Request, limit time.Duration, held *service.HeldError) (service.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	var reporter sync.WaitGroup
	// Wait for the reporter, since MCP allows no progress notification after the answer.
	defer reporter.Wait()
	defer cancel()
	defer context.AfterFunc(s.ending, cancel)()
	if c.Params.GetProgressToken() != nil {
		reporter.Go(func() { reportProgress(ctx, c, limit, held) })
	}
	granted, err := c.stores.Current().Acquire(ctx, req, service.DefaultTakeover)
	if err != nil && s.ending.Err() != nil {
		err = errEnding
	}
	return granted, err
}

// reportProgress counts the milliseconds waited, until ctx ends. It also keeps
// those clients waiting that restart their timeout on progress.
func reportProgress(ctx context.Context, c call, limit time.Duration, held *service.HeldError) {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	message := "waiting: " + held.Error()
	for waited := time.Duration(0); waited < limit; waited += progressInterval {
		_ = c.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ // a lost notification is no reason to stop waiting
			ProgressToken: c.Params.GetProgressToken(), Message: message,
			Progress: float64(waited.Milliseconds()), Total: float64(limit.Milliseconds()),
		})
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		message = "waiting: " + stillHeld(ctx, c.stores.Current(), held)
	}
}

// stillHeld describes those of the refusal's holders that still have their leases.
func stillHeld(ctx context.Context, store *service.Store, held *service.HeldError) string {
	leases, _, _ := store.Status(ctx)
	holders := slices.DeleteFunc(leases, func(now service.Lease) bool {
		return now.Left <= 0 || !slices.ContainsFunc(held.Holders, func(then service.Lease) bool { return then.Token == now.Token })
	})
	if len(holders) == 0 {
		return "another agent's turn came first"
	}
	return (&service.HeldError{Holders: holders}).Error()
}
