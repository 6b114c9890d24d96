package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// A refusal is an error for a model. It says what did not happen, why, and what to do next.
//
// It never gives the token of another server's claim, since a model that is refused tends to try
// whatever it was just shown.
type refusal struct{ outcome, cause, next string }

func (r refusal) Error() string { return fmt.Sprintf("%s: %s. %s", r.outcome, r.cause, r.next) }

var errMoved = refusal{"Not done", "the project's store changed during this call", "Call claim again, and call assert for any other token that you have."}

// explain turns any error into a message for a model.
func explain(err error) string {
	if _, ok := errors.AsType[refusal](err); ok {
		return err.Error()
	}
	switch {
	case errors.Is(err, service.ErrInvalidInput):
		cause := strings.Replace(err.Error(), service.ErrInvalidInput.Error()+": ", "", 1)
		return refusal{"Invalid input", cause, "Nothing was changed."}.Error()
	case errors.Is(err, fs.ErrClosed):
		return errMoved.Error()
	}
	return refusal{"Failed", err.Error(), "Do not go on as if the call had worked. If you cannot remove the cause, tell the user."}.Error()
}

// refused reports whether the store has rejected a token, and has not merely failed to answer.
func refused(err error) bool {
	return errors.Is(err, service.ErrStale) || errors.Is(err, service.ErrNotCovered)
}

func (s *server) refuseClaim(held *service.HeldError, waited time.Duration) error {
	r := refusal{outcome: "Not claimed", cause: held.Error()}
	if held.Unstopped != "" {
		r.next = "Waiting will not help. Tell the user, and do not break that lease yourself."
		return r
	}
	choices := "call claim again with waitMs (such as 30000) to wait your turn, or do other work first."
	if waited > 0 {
		r.outcome = fmt.Sprintf("Not claimed after waiting %v", waited)
		choices = "call claim again to go on waiting, do other work first, or tell the user who is in the way."
	}
	r.next = "Leave it alone for now: " + choices
	if len(held.WaitingForCaller) > 0 {
		r.next = "Do not wait for it. Finish or undo your work, release your claims, and then claim all that you need in one call."
		return r
	}
	// A model forgets its own claims, and would wait for itself. But the sub-agents
	// of one client share a server, so the claim may not be the caller's.
	for _, l := range held.Holders {
		if _, known := s.grants.recall(l.Token); known && !differ(l.Holder, held.Holder) {
			r.next = fmt.Sprintf("The claim with token %d was made through this same server. If you made it, keep using that token, "+
				"or release it and claim all that you need in one call. If another agent made it, %s", l.Token, choices)
			break
		}
	}
	return r
}

func (s *server) refuseToken(ctx context.Context, u tokenCall, resources []service.Resource, outcome string, err error) error {
	r := refusal{outcome, s.withHolders(ctx, u, resources, err).Error(),
		"Stop changing what it covered. Call claim for a new token (with waitMs if someone holds it), and read the files again first: they may have changed."}
	g, known := s.grants.recall(u.token)
	_, gone := u.store.Find(ctx, u.token)
	switch {
	case errors.Is(err, service.ErrNotCovered):
		r.next = "Use the token of your own claim that covers it, or call claim for it."
		if g.scope.Shared {
			r.next = "To change what you have claimed as shared, release it and claim it without shared."
		} else if len(resources) > 0 && resources[0].Kind == rules.KindFile {
			r.next += " Only a claim on the file, or on a directory above it, covers a file."
		}
	case gone == nil:
		r.next = "Nobody has taken the claim over. Call renew with this token, and go on only if that succeeds."
	case !known:
		r.next = "This server has no record of that token, so check that you copied every digit. If you did: " +
			"stop changing what it covered, call claim for a new token, and read the files again first."
	case errors.Is(gone, service.ErrStale):
		s.grants.close(u.token)
	}
	return r
}

func (s *server) refuseRelease(ctx context.Context, u tokenCall, err error) error {
	r := refusal{"Not released", s.withHolders(ctx, u, u.resources, err).Error(), "If the token is the one that claim gave you, there is nothing left to release. Claim again before any further change."}
	if errors.Is(err, service.ErrNotCovered) {
		r.next = "The claim still stands. To end it, call release with the token alone."
	}
	return r
}

// withHolders adds to a stale token's error who holds its resources now.
func (s *server) withHolders(ctx context.Context, u tokenCall, resources []service.Resource, err error) error {
	if !errors.Is(err, service.ErrStale) {
		return err
	}
	if len(resources) == 0 {
		g, _ := s.grants.recall(u.token)
		resources = g.resources
	}
	if fuller := u.store.Check(ctx, u.token, resources...); errors.Is(fuller, service.ErrStale) {
		return fuller
	}
	return err
}
