package control

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/childproc/drain"
)

// A job can defeat a cover, as by setting its own application name, and an empty search would then be
// a wrong proof. So while the job runs, its controller checks now and then that the built-in covers
// find some of its work whenever it is connected to their server.

// A coverWatch is that check for one cover.
type coverWatch struct {
	cover cover.Cover
	// unseen counts, for each socket, the searches in a row that have found nothing.
	unseen map[uint64]int
	// missed is the peer of a connection that the cover does not see, or "".
	missed string
	// next is when to search again, once the cover has seen work.
	next time.Time
}

// watchCovers checks until stop is called.
func (c *controller) watchCovers() (stop func()) {
	var watches []*coverWatch
	for _, each := range c.spec.Recovery.Covers {
		if cover.IsBuiltIn(each) {
			watches = append(watches, &coverWatch{cover: each})
		}
	}
	if len(watches) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		c.watch(ctx, watches)
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func (c *controller) watch(ctx context.Context, watches []*coverWatch) {
	began, recorded, listener := time.Now(), map[string]string{}, c.spec.Recovery.Listener
	for pause := 50 * time.Millisecond; ; {
		if reconcile.Sleep(ctx, pause); ctx.Err() != nil {
			return
		}
		age, connections, missed := time.Since(began), c.connections(), map[string]string{}
		pause = min(50*time.Millisecond+age/20, 2*time.Second)
		for _, w := range watches {
			if w.look(ctx, c, connections) { // A long job costs its server few connections.
				w.next = time.Now().Add(min(500*time.Millisecond+age/10, time.Minute))
			}
			if name := w.cover.Name(); w.missed != "" {
				if missed[name] = w.missed; recorded[name] == "" {
					listener.Warn(reconcile.SawNothing(name, w.missed))
				}
			} else if len(w.unseen) > 0 {
				pause = 20 * time.Millisecond
			}
		}
		if !maps.Equal(missed, recorded) {
			if err := c.attempt.RecordMissed(journal.Missed{Peers: missed}); err != nil {
				listener.Warn(fmt.Sprintf("cannot record what the covers have seen: %v", err))
			}
			recorded = missed
		}
	}
}

// connections returns those of the job, by socket. Once its processes are gone, they are the keeper's copies.
func (c *controller) connections() map[uint64]drain.Connection {
	r := report.Read(c.attempt)
	if !r.Records.TreeDrained() {
		tree, _ := c.setup.Marks.Survivors()
		return drain.Peers(tree)
	}
	copies := map[uint64]drain.Connection{}
	for i, open := range r.Connections {
		copies[uint64(i)] = open
	}
	return copies
}

// look reports whether it has found some of the job's work. It searches only while the job is connected
// to the cover's server.
func (w *coverWatch) look(ctx context.Context, c *controller, connections map[uint64]drain.Connection) bool {
	before := w.unseen
	w.unseen = map[uint64]int{}
	for socket, connection := range connections {
		if cover.Serves(w.cover, connection) && time.Now().After(w.next) {
			w.unseen[socket] = before[socket] + 1
		}
	}
	if len(w.unseen) == 0 {
		return false
	}
	_, work, err := cover.Find(ctx, w.cover, c.setup.Fence.Nonce())
	if err != nil {
		clear(w.unseen)
		return false
	} else if len(work) > 0 || report.Read(c.attempt).Records.Swept != nil { // The cover may just have stopped it.
		w.unseen, w.missed = nil, ""
		return true
	}
	// A connection is not yet a session while it logs in, so a few empty searches show nothing.
	const searches = 4
	for socket, count := range w.unseen {
		if count >= searches && w.missed == "" {
			w.missed = connections[socket].Peer
		}
	}
	return false
}
