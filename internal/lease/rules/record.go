package rules

import (
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/wire"
)

// The first byte of a record says what it is. docs/formats.md lists the fields.
const (
	OpClaim   = 'c'
	OpRenew   = 'n'
	OpRelease = 'r'
	OpEvict   = 'e' // end a lease if it has expired; found only in logs of the first release
	OpBreak   = 'b'
	OpDied    = 'x' // a holder of tied leases is gone
	OpStay    = 's' // a waiter keeps its place
	OpLeave   = 'l'
	OpIntent  = 'i'
	OpDone    = 'd'
)

// An Op is one record. Its kind decides which fields are used.
type Op struct {
	Kind   byte
	ID     uint64 // of a place in the queue, a holder or an intent
	Token  Token
	TTL    time.Duration
	Claim  Claim
	Intent Intent
	Broken Breakage
}

// A Token names one lease.
type Token int64

// A Claim is a request whose resources have been resolved.
type Claim struct {
	Scope
	TTL        time.Duration
	Owner, Why string
	Tied       bool
	ClientID   uint64  // identifies the claimant's open store, and its lock file if it has one
	Process    Process // another process that the lease ends with, if any
	Host       string  // set by a back end that several hosts share; the log does not keep it
}

// extended reports whether the claim needs the optional fields that are stored after its keys.
func (c *Claim) extended() bool { return c.Mode != Mode{} || c.Process != Process{} }

// EndsWith reports whether the lease ends when the process with that id dies. The id is a ClientID
// or a [Process.ID].
func (c *Claim) EndsWith(id uint64) bool {
	return c.Tied && c.ClientID == id || c.Process.PID != 0 && c.Process.ID() == id
}

// A Process is identified by its pid and its start time. Both have a meaning only within one Space,
// such as a PID namespace.
type Process struct {
	PID     int
	Started uint64
	Space   string
}

// ID names the process in the record of its death.
func (p Process) ID() uint64 {
	sum := fnv.New64a()
	_, _ = fmt.Fprint(sum, p.PID, p.Started, " ", p.Space)
	return sum.Sum64()
}

// An Intent announces a write before its temporary file is renamed into place, so that the next
// holder can call the write off.
type Intent struct {
	Token         Token
	Target        Key
	Temp          Temp
	Store         string // the store's path as the writer sees it
	StorePathHash uint64
}

func (in *Intent) scope() Scope {
	return Scope{Keys: []Key{in.Target}, StorePathHash: in.StorePathHash}
}

// Conflicts reports whether the two writes may be to one file.
func (in *Intent) Conflicts(other *Intent) bool { return in.scope().Conflicts(other.scope()) }

// A Temp says where a write's temporary file is.
type Temp struct {
	Dir    string
	DirIno uint64
	ID     uint64
}

// A Breakage says who broke a lease and why, so that its holder can be told.
type Breakage struct {
	Token   Token
	By, Why string
}

// Encode appends the record to w.
func (o *Op) Encode(w *wire.Writer) {
	w.Byte(o.Kind)
	switch o.Kind {
	case OpClaim:
		w.OptionalID(o.ID)
		o.Claim.encode(w)
	case OpRenew:
		w.Int(int64(o.Token))
		w.Int(int64(o.TTL))
	case OpRelease, OpEvict:
		w.Int(int64(o.Token))
	case OpBreak:
		o.Broken.encode(w)
	case OpIntent:
		o.Intent.encode(w)
	default:
		w.ID(o.ID)
	}
}

func (o *Op) decode(payload string) error {
	r := wire.NewReader(payload)
	switch o.Kind = r.Byte(); o.Kind {
	case OpClaim:
		o.ID = r.OptionalID()
		o.Claim.decode(&r)
	case OpRenew:
		o.Token, o.TTL = Token(r.Int()), time.Duration(r.Int())
	case OpRelease, OpEvict:
		o.Token = Token(r.Int())
	case OpBreak:
		o.Broken.decode(&r)
	case OpIntent:
		o.Intent.decode(&r)
	case OpDied, OpStay, OpLeave, OpDone:
		o.ID = r.ID()
	default:
		return wire.ErrMalformed
	}
	return r.End()
}

func (c *Claim) encode(w *wire.Writer) {
	w.Int(int64(c.TTL))
	w.Text(c.Owner)
	w.Text(c.Why)
	w.Bool(c.Tied)
	w.ID(c.ClientID)
	w.OptionalID(c.StorePathHash)
	w.Int(int64(len(c.Keys)))
	for i := range c.Keys {
		encodeKey(w, &c.Keys[i], flag(keyExtended, c.extended()))
	}
	if !c.extended() {
		return
	}
	w.Byte(flag(modeShared, c.Shared) | flag(modeReentrant, c.Reentrant) | flag(modeDisputed, c.Disputed))
	w.Int(int64(c.Slots))
	w.Int(int64(c.Slot))
	w.Text(c.Holder)
	w.Int(int64(c.Process.PID))
	w.ID(c.Process.Started)
	w.Text(c.Process.Space)
}

func (c *Claim) decode(r *wire.Reader) {
	c.TTL, c.Owner, c.Why = time.Duration(r.Int()), r.Text(), r.Text()
	c.Tied, c.ClientID, c.StorePathHash = r.Bool(), r.ID(), r.OptionalID()
	c.Keys = make([]Key, r.Count())
	var flags byte
	for i := range c.Keys {
		flags |= decodeKey(r, &c.Keys[i])
	}
	if flags&keyExtended == 0 {
		return
	}
	mode := r.Byte()
	c.Shared, c.Reentrant, c.Disputed = mode&modeShared != 0, mode&modeReentrant != 0, mode&modeDisputed != 0
	c.Slots, c.Slot, c.Holder = int(r.Int()), int(r.Int()), r.Text()
	c.Process = Process{PID: int(r.Int()), Started: r.ID(), Space: r.Text()}
	if mode >= modeUnknown || !c.extended() || c.Slots > 0 && (c.Shared || len(c.Keys) != 1) {
		r.Fail()
	}
}

func (in *Intent) encode(w *wire.Writer) {
	w.Int(int64(in.Token))
	encodeKey(w, &in.Target, 0)
	w.Text(in.Temp.Dir)
	w.ID(in.Temp.DirIno)
	w.ID(in.Temp.ID)
	w.Text(in.Store)
	w.ID(in.StorePathHash)
}

func (in *Intent) decode(r *wire.Reader) {
	in.Token = Token(r.Int())
	if decodeKey(r, &in.Target)&keyExtended != 0 {
		r.Fail()
	}
	in.Temp = Temp{Dir: r.Text(), DirIno: r.ID(), ID: r.ID()}
	in.Store, in.StorePathHash = r.Text(), r.ID()
}

func (b *Breakage) encode(w *wire.Writer) {
	w.Int(int64(b.Token))
	w.Text(b.By)
	w.Text(b.Why)
}

func (b *Breakage) decode(r *wire.Reader) { *b = Breakage{Token(r.Int()), r.Text(), r.Text()} }

// The flags that start a key.
const (
	keyFile = 1 << iota
	keyFolded
	keyLinked
	keyHasLabel // one that differs from the name
	keyHasInode
	// keyExtended says that more fields follow the claim's keys.
	keyExtended
	keyUnknown
)

// The flags that start those further fields.
const (
	modeShared = 1 << iota
	modeReentrant
	modeDisputed
	modeUnknown
)

func flag(bit byte, set bool) byte {
	if set {
		return bit
	}
	return 0
}

func encodeKey(w *wire.Writer, key *Key, flags byte) {
	hasLabel, hasInode := key.Label != key.Name, key.hasInode()
	w.Byte(flags | flag(keyFile, key.Kind == KindFile) | flag(keyFolded, key.Folded) | flag(keyLinked, key.Linked) |
		flag(keyHasLabel, hasLabel) | flag(keyHasInode, hasInode))
	w.Text(key.Name)
	if hasLabel {
		w.Text(key.Label)
	}
	if hasInode {
		w.ID(key.Inode.Dev)
		w.ID(key.Inode.Ino)
	}
}

func decodeKey(r *wire.Reader, key *Key) (flags byte) {
	flags, name := r.Byte(), r.Text()
	*key = Key{Kind: KindLock, Name: name, Label: name, Folded: flags&keyFolded != 0, Linked: flags&keyLinked != 0}
	if flags >= keyUnknown {
		r.Fail()
	}
	if flags&keyFile != 0 {
		key.Kind = KindFile
	}
	if flags&keyHasLabel != 0 {
		key.Label = r.Text()
	}
	if flags&keyHasInode != 0 {
		key.Inode = Inode{Dev: r.ID(), Ino: r.ID()}
	}
	return flags
}

// Snapshot encodes the state, without the leases and places that can never be used again.
func (s *State) Snapshot() string {
	w := make(wire.Writer, 0, 64*(1+s.held))
	grants := slices.DeleteFunc(slices.Clone(s.Grants), func(g *Grant) bool { return !g.Renewable(s.now) })
	w.Int(int64(len(grants)))
	for _, g := range grants {
		w.Int(int64(g.Token))
		w.Int(int64(g.Expires))
		g.encode(&w)
	}
	queue := slices.DeleteFunc(s.Places(), func(p *Place) bool { return p.forgotten(s.now) })
	w.Int(int64(len(queue)))
	for _, p := range queue {
		w.ID(p.ID)
		w.Int(int64(p.Until))
		p.encode(&w)
	}
	w.Int(int64(len(s.Intents)))
	for i := range s.Intents {
		s.Intents[i].encode(&w)
	}
	w.Int(int64(len(s.Broken)))
	for i := range s.Broken {
		s.Broken[i].encode(&w)
	}
	return string(w)
}

// Restore replaces the state with a snapshot.
func (s *State) Restore(snapshot string, now time.Duration) error {
	// Start a new list of events, since readers may still hold the old one. It will probably grow
	// as long.
	*s = State{now: now, Events: slices.Grow([]Event(nil), len(s.Events))}
	if snapshot == "" {
		return nil
	}
	r := wire.NewReader(snapshot)
	grants := make([]Grant, r.Count())
	s.Grants = make([]*Grant, 0, len(grants)+1)
	for i := range grants {
		g := &grants[i]
		g.Token, g.Expires = Token(r.Int()), time.Duration(r.Int())
		g.decode(&r)
		s.add(g)
	}
	for range r.Count() {
		p := &Place{ID: r.ID(), Until: time.Duration(r.Int())}
		p.decode(&r)
		s.enqueue(p)
	}
	s.Intents = make([]Intent, r.Count())
	for i := range s.Intents {
		s.Intents[i].decode(&r)
	}
	s.Broken = make([]Breakage, r.Count())
	for i := range s.Broken {
		s.Broken[i].decode(&r)
	}
	return r.End()
}
