package leaselog

import (
	"errors"
	"io/fs"
	"slices"
	"time"
)

// prepare reports whether the open segment can take a record. If not, it does the next step of
// creating or rotating the log, and the caller tries again.
func (l *Log[R]) prepare() (ready bool, err error) {
	switch s := l.seg; {
	case s == nil:
		if err := l.Refresh(); err != nil || l.seg != nil {
			return false, err
		}
		err = l.dir.CreateRoot(rootName)
	case s.seal != nil:
		err = l.startSuccessor()
	case l.isDueForRotation():
		err = l.sealSegment()
	default:
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, l.Refresh()
}

func (l *Log[R]) isDueForRotation() bool {
	s := l.seg
	switch tokens := s.head.tokens; {
	case s.isRoot(), l.rebooted:
		return true // The segment has no state of this boot to add to.
	case tokens.Next < l.adopted.firstToken, tokens.Next >= tokens.Ceiling:
		return true // It has no token that is safe to grant.
	case s.offset-s.initSize >= l.rotationSize():
		return true
	}
	// These only help to notice a restored copy, so they can wait while the disk is full.
	return (s.outdated || s.lacksFingerprint()) && l.config.realDir.hasRoom(s.offset)
}

// Outdate makes the next Append start a new segment. If a copy of the log as it is now is restored
// later, even over the same files, that is then noticed: the copy's segment has been deleted, and
// comes back with another fingerprint.
func (l *Log[R]) Outdate() {
	if l.seg != nil {
		l.seg.outdated = true
	}
}

// limit is the size at which a segment is full. It grows with the state, so that copying the state
// into each new segment stays a fixed share of the work.
func (l *Log[R]) limit() int64 {
	const ordinaryInit = 4 << 10
	return max(l.config.SegmentSize, 2*(l.seg.initSize-ordinaryInit))
}

// rotationSize is how many bytes of records make this process rotate. It is less than
// the limit in one that has appended little. Such processes replay the whole segment for
// one record, so they gain more from a short segment than they lose to the syncs.
func (l *Log[R]) rotationSize() int64 {
	const few = 8
	if l.appends < few {
		return max(l.limit()/4, 1)
	}
	return l.limit()
}

// sealSegment is the first half of a rotation. If several processes append a seal, the first one
// counts.
func (l *Log[R]) sealSegment() error {
	const bytesPerGrant = 32 // or more, so that the segment fills before its tokens run out
	s := l.seg
	seal := seal{
		successor: newName(generationOf(s.name) + 1),
		boot:      l.ownBoot(),
		rebooted:  l.rebooted,
		floor:     max(l.floor, l.adopted.firstToken),
		reserve:   max(l.config.Reserve, l.limit()/bytesPerGrant),
	}
	if s.isRoot() || s.isCopy() || s.lacksFingerprint() {
		// Start from the date in microseconds. A grant takes longer than a microsecond, so a store
		// that is deleted and made again, or replaced with a copy, starts above every token of the
		// old one.
		seal.floor = max(seal.floor, time.Now().UnixMicro(), 1)
	}
	if l.config.BootChecker != nil {
		if err := l.config.BootChecker.Register(); err != nil {
			return err
		}
	}
	if err := l.dir.Create(seal.successor); errors.Is(err, fs.ErrNotExist) {
		l.use(nil) // the store was deleted
		return nil
	} else if err != nil {
		return err
	}
	// Make the successor's name durable first. If a power cut kept the seal and lost that name, the
	// log could never go on.
	err := l.dir.Sync()
	if err == nil {
		err = s.file.Append(l.codec.encode(record{kind: kindSeal, payload: seal.encode()}))
	}
	if err != nil {
		_ = l.dir.Remove(seal.successor)
	}
	return err
}

// startSuccessor is the second half of a rotation. Anyone who meets a seal does it.
func (l *Log[R]) startSuccessor() error {
	old := l.seg
	// Sync the old segment before writing the INIT. Others grant from the INIT as soon as they see
	// it, so if a power cut loses it, the very same one must be computed again from this seal and
	// these records.
	if err := old.file.Sync(); err != nil {
		return err
	}
	next, err := l.successor()
	if next == nil {
		return err
	}
	defer func() { _ = next.file.Close() }()
	if l.config.Replacing != nil {
		l.config.Replacing(old.seal.rebooted)
	}

	head, init := old.head.after(*old.seal), record{kind: kindInit, id: uint64(l.config.realDir.fingerprintNew(next.name))}
	if old.isCopy() && !old.seal.rebooted {
		// The copy was taken after this seal. Its successor has to count as a copy too.
		init.id = uint64(old.fingerprint)
	}
	if !old.seal.rebooted {
		head.snapshot, init.now = l.machine.Snapshot(), old.now
	}
	init.payload = head.encode()
	if err := next.file.Append(new(codec).encode(init)); err != nil {
		return err
	}
	// Sync the INIT before the old segment is deleted, since nothing else records which tokens may
	// have been used.
	if err := next.file.Sync(); err != nil {
		return err
	}
	if old.isRoot() {
		// Mark the root as used. Otherwise, if the first segment were emptied, the root's seal
		// would start it again, with the same tokens.
		_ = old.file.Append(l.codec.encode(record{kind: kindRetired}))
	}
	l.deleteOldSegments(next.name)
	return nil
}

// deleteOldSegments deletes the segments that kept has replaced. The next rotation deletes any that
// it misses.
func (l *Log[R]) deleteOldSegments(kept string) {
	names, _ := l.dir.List()
	if !slices.Contains(names, kept) {
		return // the store may have been deleted and made anew, and these would be the new one's segments
	}
	for _, name := range names {
		if g := generationOf(name); g > 0 && g <= generationOf(kept) && name != kept {
			_ = l.dir.Remove(name)
		}
	}
}
