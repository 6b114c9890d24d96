package drain

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// A Drain holds the copies of one tree's connections. Any goroutine may use it. Until Copy is
// called it does nothing, so a tree that is never stopped does not pay for it.
type Drain struct {
	tree Tree

	mu sync.Mutex
	// copies and ignored are by inode. Ignored sockets are those that the keeper's caller passed
	// in, that lead to no server, or that are done with.
	copies  map[uint64]*copied
	ignored map[uint64]bool
	givenUp map[Connection]bool
	// copyUntil is when the drain stops copying connections that the tree opens.
	copyUntil time.Time
	watching  bool
	// poller is an epoll descriptor with the copies that are being read, or 0 until there is one.
	poller int
	// done is nil until Finish is called.
	done chan struct{}
}

type copied struct {
	socket
	command string
	stage   stage
}

type stage int

const (
	inUse   stage = iota // a process of the tree has it too
	missed               // the last look found no such process
	reading              // its sending half is closed
	asking               // its client shut it for reading too, so the kernel must be asked about the peer
)

// New must be called before the tree starts, and before this process opens a socket. It leaves
// alone the sockets that this process has then.
func New(tree Tree) *Drain {
	d := &Drain{tree: tree, copies: map[uint64]*copied{}, ignored: map[uint64]bool{}, givenUp: map[Connection]bool{}}
	passedIn, _ := socketsOf(os.Getpid())
	for inode := range passedIn {
		d.ignored[inode] = true
	}
	return d
}

// Copy copies the connections of processes that are about to be signalled. For the given time it also
// copies those that the tree opens afterwards, as it may to clean up.
func (d *Drain) Copy(procs []proctree.Process, while time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.done != nil {
		return
	}
	d.copyFrom(procs, true)
	if until := time.Now().Add(while); until.After(d.copyUntil) {
		d.copyUntil = until
	}
	d.update()
}

// copyFrom copies the connections that are new. With complain it records what it cannot copy.
func (d *Drain) copyFrom(procs []proctree.Process, complain bool) {
	found := findConnections(procs, func(inode uint64) bool { return d.ignored[inode] || d.copies[inode] != nil })
	for inode, c := range found.connections {
		d.copies[inode] = c
	}
	for _, inode := range found.others {
		d.ignored[inode] = true
	}
	for _, f := range found.failures {
		if complain && !d.tree.IsHelper(f.process) {
			d.givenUp[f.Connection] = true
		}
	}
}

// update acts on a change of the copies.
func (d *Drain) update() {
	proctree.SetDraining(len(d.copies) > 0)
	d.tree.Changed()
	if d.done != nil && len(d.copies) == 0 {
		select {
		case <-d.done:
		default:
			close(d.done)
		}
	}
	if !d.watching && d.needsWatching() {
		d.watching = true
		go d.watch()
	}
}

func (d *Drain) needsWatching() bool {
	for _, c := range d.copies {
		if c.stage != reading {
			return true
		}
	}
	return time.Now().Before(d.copyUntil)
}

// watch polls, since no event says that a process has closed a socket of which we have a copy.
func (d *Drain) watch() {
	const longestPause = 50 * time.Millisecond
	var took time.Duration
	for pause, more := time.Millisecond, true; more; pause = min(2*pause, longestPause) {
		time.Sleep(max(pause, 4*took)) // A large tree is looked at less often.
		began := time.Now()
		d.mu.Lock()
		d.look()
		d.update()
		more = d.needsWatching()
		d.watching = more
		d.mu.Unlock()
		took = time.Since(began)
	}
}

func (d *Drain) look() {
	var held map[uint64]bool
	hidden := false
	if d.done == nil {
		procs := d.tree.List()
		if time.Now().Before(d.copyUntil) {
			d.copyFrom(procs, false)
		}
		held, hidden = d.heldBy(procs)
	}
	for inode, c := range d.copies {
		switch {
		case c.stage == asking && c.peerHasClosed():
			d.drop(inode, "")
		case c.stage >= reading:
		case held[inode] || hidden:
			c.stage = inUse
			c.noteHalves()
		case c.stage == inUse: // One look can miss a socket that is being handed to a child.
			c.stage = missed
		default:
			d.beginReading(inode)
		}
	}
}

// heldBy returns the sockets that procs have. hidden says that they may have others too.
func (d *Drain) heldBy(procs []proctree.Process) (held map[uint64]bool, hidden bool) {
	held = map[uint64]bool{}
	for _, p := range clients(procs) {
		sockets, err := socketsOf(p.Pid)
		hidden = hidden || err != nil && !hasEnded(p) && !d.tree.IsHelper(p)
		for inode := range sockets {
			held[inode] = true
		}
	}
	return held, hidden
}

// beginReading tells the server that its client is gone, and starts to wait for its close.
func (d *Drain) beginReading(inode uint64) {
	c := d.copies[inode]
	c.closeSendingHalf()
	var err error
	if d.poller == 0 {
		var poller int
		if poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err == nil {
			d.poller = poller
			go d.read(poller)
		}
	}
	if err == nil {
		// The event's two fields for the caller's use carry the inode.
		event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(inode), Pad: int32(inode >> 32)}
		err = unix.EpollCtl(d.poller, unix.EPOLL_CTL_ADD, c.fd, &event)
	}
	if c.stage = reading; err != nil {
		c.stage = asking
	}
}

// read discards what the servers send, for the rest of this process's life.
func (d *Drain) read(poller int) {
	events, buffer := make([]unix.EpollEvent, 64), make([]byte, 256<<10)
	for {
		n, _ := unix.EpollWait(poller, events, -1)
		d.mu.Lock()
		changed := false
		for _, event := range events[:max(n, 0)] {
			changed = d.readOnce(uint64(uint32(event.Pad))<<32|uint64(uint32(event.Fd)), buffer) || changed
		}
		if changed {
			d.update()
		}
		d.mu.Unlock()
	}
}

// readOnce reports whether the reading of that copy is over.
func (d *Drain) readOnce(inode uint64, buffer []byte) bool {
	c := d.copies[inode]
	if c == nil {
		return false
	}
	// The socket's flags are shared with whoever else may have it, so they are left as they are.
	switch n, _, err := unix.Recvfrom(c.fd, buffer, unix.MSG_DONTWAIT); {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR), err == nil && n > 0:
		return false
	case errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE), err == nil && c.peerHasClosed():
		d.drop(inode, "")
	case err != nil:
		d.drop(inode, "the connection failed: "+err.Error())
	default:
		c.stage = asking
		_ = unix.EpollCtl(d.poller, unix.EPOLL_CTL_DEL, c.fd, nil)
	}
	return true
}

// drop closes a copy. Unless why is empty, the connection counts as given up on.
func (d *Drain) drop(inode uint64, why string) {
	c := d.copies[inode]
	if why != "" {
		d.givenUp[Connection{c.peer, c.command, why}] = true
	}
	if c.stage == reading { // The close would not remove it while a nested keeper has a copy too.
		_ = unix.EpollCtl(d.poller, unix.EPOLL_CTL_DEL, c.fd, nil)
	}
	c.close()
	delete(d.copies, inode)
	d.ignored[inode] = true
}

// Forget undoes Copy, for a tree that has survived its signal.
func (d *Drain) Forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for inode := range d.copies {
		d.drop(inode, "")
		delete(d.ignored, inode)
	}
	clear(d.givenUp)
	d.copyUntil = time.Time{}
	d.update()
}

// Finish is for when the keeper is done with the tree. It returns a channel that is closed once no
// connection is open. Those that a process still has, such as a daemon that may stay, do not count.
func (d *Drain) Finish() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.done != nil {
		return d.done
	}
	d.done, d.copyUntil = make(chan struct{}), time.Time{}
	if len(d.copies) > 0 {
		held, _ := d.heldBy(d.tree.List())
		for inode, c := range d.copies {
			if held[inode] {
				d.drop(inode, "")
			} else if c.stage < reading {
				d.beginReading(inode)
			}
		}
	}
	d.update()
	return d.done
}

// GiveUp closes the connections that are open, and records why.
func (d *Drain) GiveUp(why string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for inode := range d.copies {
		d.drop(inode, why)
	}
	d.update()
}

// State returns how the drain stands.
func (d *Drain) State() (s State) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.copies {
		s.Open = append(s.Open, Connection{Peer: c.peer, Command: c.command})
	}
	for c := range d.givenUp {
		s.GivenUp = append(s.GivenUp, c)
	}
	return State{shortList(s.Open), shortList(s.GivenUp)}
}

// shortList sorts connections, lists those that look the same once, and keeps as many as a record
// has room for.
func shortList(all []Connection) []Connection {
	const most = 16
	slices.SortFunc(all, func(a, b Connection) int {
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Command, b.Command), cmp.Compare(a.Why, b.Why))
	})
	if all = slices.Compact(all); len(all) > most {
		return append(all[:most], Connection{Command: fmt.Sprintf("%d more", len(all)-most), Why: all[most].Why})
	}
	return all
}
