package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// callerArgs are the arguments in which a call may say who makes it.
type callerArgs struct {
	Holder string `json:"holder,omitempty" jsonschema:"Optional: an id for whoever the claims belong to. If sub-agents share this server, each gives its own, in every call."`
}

func (a callerArgs) common() commonArgs { return commonArgs{holder: a.Holder} }

// A caller is whoever makes a tool call.
type caller struct {
	// holder is the id that its claims belong to, or "" for none.
	holder string
	// agentPID is the client's process, if the holder is that of its hooks.
	agentPID int
}

// callerOf says who makes a call. given is the holder in its arguments, or "".
func callerOf(req *mcp.CallToolRequest, given string, stores service.Project) caller {
	conversation, _ := req.Params.Meta["sessionId"].(string) // Codex has one server for all of its terminals.
	if h, hooked := holders.In(stores.Choice.Dir).OfServer(conversation); hooked {
		return caller{holder: h.SubHolder(given), agentPID: h.PID}
	}
	return caller{holder: cmp.Or(given, os.Getenv(service.HolderVariable))}
}

// A tokenCall is a call of a tool together with the token that it acts on.
type tokenCall struct {
	call
	token service.Token
	// store is the one that granted the token.
	store *service.Store
}

func (c call) withToken(ctx context.Context, token service.Token) tokenCall {
	return tokenCall{c, token, c.stores.Granter(ctx, token)}
}

// ownGrants returns the caller's open grants whose answers have reached it.
func (s *server) ownGrants(c call) []grant {
	return slices.DeleteFunc(s.grants.openOf(c.holder), func(g grant) bool { return !s.calls.handovers.delivered(g.handover) })
}

// chooseToken returns the token that a call gives, or else that of the caller's claim on
// the resources. If there is no such claim, or it is in doubt, the error is a refusal.
//
// A claim that has ended is still among the choices until the client has been told of its end.
// Otherwise this could happen:
//
//  1. One sub-agent claims a file, and its claim runs out.
//  2. Another claims the file through the same server, with no holder to tell them apart.
//  3. The first writes with no token, and is given the second one's.
func (s *server) chooseToken(ctx context.Context, c call, given *service.Token, outcome string, resources ...service.Resource) (tokenCall, error) {
	if given != nil {
		return c.withToken(ctx, *given), nil
	}
	keys, err := resolve.Keys(resources, false)
	if err != nil {
		return tokenCall{}, err
	}
	fitting := slices.DeleteFunc(s.ownGrants(c), func(g grant) bool {
		return slices.ContainsFunc(keys, func(key rules.Key) bool { return !g.scope.Covers(key, g.scope.StorePathHash) })
	})
	switch {
	case len(fitting) > 1 && len(keys) == 0:
		return tokenCall{}, refusal{outcome, fmt.Sprintf("token is missing, and you have made %d claims", len(fitting)), "Call again with the token, or with a resource of the claim that you mean."}
	case len(fitting) > 1 && !allCurrent(ctx, c, fitting):
		return tokenCall{}, refusal{outcome, "token is missing, and of the claims on " + service.List(keys) + " that were made through this server, one has ended", "Call again with the token that claim gave you."}
	}
	// If several claims fit, all of them are current. Prefer one that can write.
	best := max(0, slices.IndexFunc(fitting, func(g grant) bool { return !g.scope.Shared }))
	if len(fitting) == 0 || !s.calls.handovers.relyOn(fitting[best].handover) {
		return tokenCall{}, noClaim(outcome, keys)
	}
	return c.withToken(ctx, fitting[best].token), nil
}

func allCurrent(ctx context.Context, c call, list []grant) bool {
	return !slices.ContainsFunc(list, func(g grant) bool { return c.stores.Granter(ctx, g.token).Check(ctx, g.token) != nil })
}

func noClaim(outcome string, keys []rules.Key) refusal {
	cause := "token is missing, and you have no claim"
	if len(keys) > 0 {
		cause += " that covers " + service.List(keys)
	}
	return refusal{outcome, cause, "Call claim first, even if a hook or a command has claimed for you, and read the files after it. If you have claimed, give the token, or the same holder as then."}
}

// foreignTokenNote returns a note for a call that acts on someone else's token, and otherwise "".
// Call it before anything that ends the claim, since it looks the claim up.
func (s *server) foreignTokenNote(ctx context.Context, u tokenCall) string {
	if g, known := s.grants.recall(u.token); known && !differ(g.scope.Holder, u.holder) {
		return ""
	}
	l, err := u.store.Find(ctx, u.token)
	if err != nil || u.holder != "" && l.Holder == u.holder {
		return "" // the act itself reports a token or a store that is at fault
	}
	who := service.Who(l.Owner, l.Why)
	if l.Holder != "" {
		who += ", as holder " + quote(l.Holder)
	}
	return fmt.Sprintf("That token is not from your own claim: it was granted to %s, for %s. If you did not mean that, check its digits and tell the user.", who, service.List(l.Keys))
}

// differ reports whether two holders are known to be different.
func differ(a, b string) bool { return a != "" && b != "" && a != b }

// These bound the memory of a server that runs for weeks.
const (
	maxRemembered = 256
	// maxOpen is twice what a store can hold at once.
	maxOpen = 20_000
)

// A grant is a claim that was made through this server.
type grant struct {
	token     service.Token
	resources []service.Resource
	scope     rules.Scope
	handover  *handover
}

// grants remembers what this server's tokens were for, which the store forgets when a
// claim ends. Both lists have the oldest first.
type grants struct {
	mu sync.Mutex
	// open are those that the client may believe it has, even if they have ended.
	open []grant
	// closed are those that were released, or whose end the client has been told of. They are kept
	// only for better messages.
	closed []grant
}

func (gs *grants) remember(g grant) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.open = append(gs.open[max(len(gs.open)-maxOpen, 0):], g)
}

// close notes that the client no longer counts on a token.
func (gs *grants) close(token service.Token) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if i := indexOf(gs.open, token); i >= 0 {
		gs.closed = append(gs.closed[max(len(gs.closed)-maxRemembered, 0):], gs.open[i])
		gs.open = slices.Delete(gs.open, i, i+1)
	}
}

// recall finds nothing for a token from elsewhere, or one that was closed long ago.
func (gs *grants) recall(token service.Token) (g grant, known bool) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, list := range [][]grant{gs.open, gs.closed} {
		if i := indexOf(list, token); i >= 0 {
			return list[i], true
		}
	}
	return grant{}, false
}

// openOf returns the open grants of a holder, or those with none if it is "".
func (gs *grants) openOf(holder string) []grant {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(gs.open), func(g grant) bool { return g.scope.Holder != holder })
}

func indexOf(list []grant, token service.Token) int {
	return slices.IndexFunc(list, func(g grant) bool { return g.token == token })
}
