package mcpserver

import (
	"slices"
	"sync"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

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
	// closed were released, or the client has been told of their end. Only wording depends on them.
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
