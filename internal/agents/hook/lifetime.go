package hook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/dialect"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
)

const (
	claimTTL = 10 * time.Minute
	// renewAfter is the age at which a claim is renewed. Renewing at every hook would cost a write
	// for each claim of the turn.
	renewAfter = 30 * time.Second
)

// byHook reports whether a hook made a lease for a holder.
func byHook(l *service.Lease, holder string) bool {
	return l.Holder == holder && l.Why == claims.Reason
}

// isAnothersEdit reports whether a hook made a lease for another holder than this one.
func isAnothersEdit(l *service.Lease, holder string) bool {
	return l.Holder != holder && byHook(l, l.Holder)
}

// isOwn reports whether a lease is a holder's, however it was claimed.
func isOwn(l *service.Lease, holder string) bool { return holders.Includes(holder, l.Holder) }

// bySubHolder reports whether the model claimed a lease under a name of its own choosing. The hook
// must not claim such a file again, because the store would refuse that.
func bySubHolder(l *service.Lease, holder string) bool { return l.Holder != holder && isOwn(l, holder) }

// storesOf lists the project's store, and the others in which a holder has edited.
func (c *call) storesOf(h holders.Holder) []*store {
	stores := []*store{c.home}
	for i := 0; i < len(stores); i++ {
		for _, dir := range stores[i].register.Entry(h).Linked() {
			choice, err := local.Choose(storedir.Options{Path: dir, Named: true})
			if err != nil {
				continue
			}
			if s := c.open(choice); !slices.Contains(stores, s) {
				stores = append(stores, s)
			}
		}
	}
	return stores
}

// enter registers the holder in another store than its project's, and links the two. Its shell is
// then recognised in that store, and the end of its turn releases its claims there.
func (c *call) enter(s *store) error {
	if s == c.home {
		return nil
	}
	h, ok := c.entry(c.home).Registered()
	if !ok {
		h = c.self
	}
	return cmp.Or(s.register.Entry(h).Join(), c.entry(s).Link(c.home.choice.Dir), c.entry(c.home).Link(s.choice.Dir))
}

// active records that the conversation, or one of its subagents, is at work.
func (c *call) active() error {
	e := c.entry(c.home)
	if err := e.Join(); err != nil {
		return fmt.Errorf("cannot register the agent: %w", err)
	}
	if c.Subagent != "" {
		return e.SubagentActive(c.Subagent)
	}
	e.Clear(holders.Stopped)
	if c.Phase == dialect.Prompt {
		e.ForgetCalls()
		e.ForgetWanted()
	}
	return nil
}

func (c *call) renew() error {
	return c.eachLease(c.self, "renew", func(l *service.Lease, id string) bool { return byHook(l, id) && l.Left < claimTTL-renewAfter },
		func(s *store, token service.Token) error {
			_, err := s.leases.Renew(c.ctx, token, claimTTL)
			if err != nil {
				s.listed = false
			}
			return err
		})
}

func (c *call) release(h holders.Holder, pick func(*service.Lease, string) bool) error {
	return c.eachLease(h, "release", pick, func(s *store, token service.Token) error { return s.leases.Release(c.ctx, token) })
}

// eachLease acts on the leases that pick chooses in all of a holder's stores, and goes on after a failure.
func (c *call) eachLease(h holders.Holder, verb string, pick func(*service.Lease, string) bool, act func(*store, service.Token) error) (failure error) {
	id := h.ID()
	for _, s := range c.storesOf(h) {
		leases, err := s.live()
		failure = cmp.Or(failure, err)
		for i := range leases {
			if !pick(&leases[i], id) {
				continue
			}
			if err := act(s, leases[i].Token); !errors.Is(err, service.ErrStale) {
				failure = cmp.Or(failure, err)
			}
		}
	}
	if failure != nil {
		return fmt.Errorf("cannot %s the agent's claims: %w", verb, failure)
	}
	return nil
}

// turnEnd releases the turn's claims once both the conversation and its subagents have stopped.
// Each records its own end before it looks for the other's, so at least one of them sees both.
func (c *call) turnEnd() error {
	e := c.entry(c.home)
	if c.Subagent != "" {
		e.SubagentEnded(c.Subagent)
	} else if !c.Busy {
		c.markStopped()
	}
	if c.Busy || c.Subagent != "" && !e.Is(holders.Stopped) || e.SubagentsBusy(claimTTL) {
		return c.renew()
	}
	return c.finishTurn()
}

func (c *call) markStopped() {
	e := c.entry(c.home)
	c.warnIf(cmp.Or(e.Join(), e.Set(holders.Stopped)))
}

func (c *call) finishTurn() error {
	c.entry(c.home).ForgetCalls()
	defer c.home.register.Prune()
	return c.release(c.self, byHook)
}

// end releases every lease of the conversation that is tied to the agent's process, including those
// claimed by MCP or in its shell. The lease of a `fencepost run` stays with its command.
func (c *call) end(h holders.Holder) error {
	if c.Subagent != "" {
		return c.turnEnd()
	}
	err := c.release(h, func(l *service.Lease, id string) bool { return isOwn(l, id) && l.Process.PID != 0 })
	for _, s := range c.storesOf(h) {
		s.register.Entry(h).Leave()
		s.register.Prune()
	}
	return err
}

// start ends the conversation that this one replaces, since not every agent reports that end. If
// the agent can run several at a time, an earlier one counts as replaced only if it is the only
// one, has stopped and holds nothing.
func (c *call) start() error {
	defer c.home.register.Prune()
	if !c.Replaces || c.Subagent != "" {
		return nil
	}
	earlier := slices.DeleteFunc(c.home.register.Of(c.self.Process()), func(e holders.Entry) bool { return e.ID() == c.self.ID() })
	var failure error
	for _, e := range earlier {
		if !c.Agent.Concurrent || len(earlier) == 1 && c.isIdle(e) {
			failure = cmp.Or(failure, c.end(e.Holder))
		}
	}
	return failure
}

func (c *call) isIdle(e holders.Entry) bool {
	leases, err := c.home.live()
	id := e.ID()
	return err == nil && e.Is(holders.Stopped) && !slices.ContainsFunc(leases, func(l service.Lease) bool { return isOwn(&l, id) })
}
