package leaserun

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// A PortRange is the TCP ports from First to Last. The zero value is none.
type PortRange struct{ First, Last int }

// A grant is a lease, and the port that is among its locks, or 0.
type grant struct {
	service.Lease
	port int
}

// acquirePort adds to the claim the first port that is unclaimed and can be bound. It waits by
// polling, since nothing announces it when a program without a lease lets a port go.
func (c *claimant) acquirePort(ctx context.Context, ports PortRange) (grant, error) {
	deadline := time.Now().Add(c.Wait)
	for first := true; ; first = false {
		g, err := c.tryPorts(ctx, ports, deadline)
		if _, none := errors.AsType[service.Refusal](err); !none || !time.Now().Before(deadline) {
			return g, err
		}
		if first {
			c.takeover.Listener.Waiting(err.Error())
		}
		select {
		case <-ctx.Done():
			return grant{}, ctx.Err()
		case <-time.After(min(50*time.Millisecond, time.Until(deadline))):
		}
	}
}

func (c *claimant) tryPorts(ctx context.Context, ports PortRange, deadline time.Time) (grant, error) {
	req := c.Request
	locks := slices.IndexFunc(req.Resources, func(r service.Resource) bool { return r.Kind != rules.KindLock })
	if locks < 0 {
		locks = len(req.Resources)
	}
	var obstacle error
	for port := ports.First; port <= ports.Last; port++ {
		lock := "port:" + strconv.Itoa(port)
		req.Resources = slices.Insert(slices.Clone(c.Request.Resources), locks, service.Lock(lock))
		// The claim comes first, because it stops an earlier holder that has the port bound.
		g, err := c.acquire(ctx, req, 0)
		held, isHeld := errors.AsType[*service.HeldError](err)
		if isHeld && !involves(held, lock) {
			// No other port would help, so queue with this one.
			isHeld = false
			g, err = c.acquire(ctx, req, time.Until(deadline))
		}
		if _, refused := errors.AsType[service.Refusal](err); isHeld || refused {
			obstacle = err
			continue
		} else if err != nil {
			return grant{}, err
		}
		obstacle = canBind(port, bind)
		if obstacle == nil {
			return grant{g, port}, nil
		}
		if err := c.store.Release(ctx, g.Token); err != nil && !errors.Is(err, service.ErrStale) {
			return grant{}, err
		}
	}
	return grant{}, service.Refusal(fmt.Sprintf("cannot claim any port from %d to %d: %v; widen the range, or use --wait", ports.First, ports.Last, obstacle))
}

func involves(held *service.HeldError, lock string) bool {
	var keys []rules.Key
	for _, holder := range held.Holders {
		keys = append(keys, holder.Keys...)
	}
	for _, waiter := range held.Waiters {
		keys = append(keys, waiter.Keys...)
	}
	return slices.ContainsFunc(keys, func(key rules.Key) bool { return key.Kind == rules.KindLock && key.Name == lock })
}

// canBind tries each address that a server is likely to listen on. One would not do, because
// outside Linux a bind fails only if the very same address is in use.
func canBind(port int, bind func(netip.AddrPort) error) error {
	for _, ip := range []netip.Addr{netip.IPv6Unspecified(), netip.IPv4Unspecified(), netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		err := bind(netip.AddrPortFrom(ip, uint16(port)))
		// If not even a port of the system's choice can be bound, this machine has no IPv6.
		if err != nil && (ip.Is4() || bind(netip.AddrPortFrom(ip, 0)) == nil) {
			return err
		}
	}
	return nil
}

// bind listens on an address for a moment.
func bind(address netip.AddrPort) error {
	network := "tcp"
	if address.Addr().Is4() {
		network = "tcp4" // or Go would bind [::] in place of 0.0.0.0
	}
	listener, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	return listener.Close()
}
