package leaselog

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

// rootName is the one segment that is never deleted. It has no INIT, and its
// SEAL decides which of several creators starts the store.
const rootName = "0-root"

// chunk is how much is read at once. A new process pays for each page it touches.
const chunk = 16 << 10

func newName(generation uint64) string { return fmt.Sprintf("%d-%016x", generation, rand.Uint64()) }

// generationOf returns 0 for the root and for any name that is not a segment's.
func generationOf(name string) uint64 {
	prefix, suffix, _ := strings.Cut(name, "-")
	generation, err := strconv.ParseUint(prefix, 10, 63)
	if err != nil || len(suffix) != 16 || strings.Trim(suffix, "0123456789abcdef") != "" {
		return 0
	}
	return generation
}

// A segment is an open file and what its records have said so far.
type segment struct {
	name   string
	file   File
	offset int64 // of the first byte not yet replayed
	named  bool  // the last look found the file under its name

	started  bool // an INIT was seen
	head     header
	initSize int64
	now      time.Duration
	seal     *seal
	retired  bool
	outdated bool // this process is to append no more to it
	// fingerprint is the one stored in the INIT, and found is the one that the file has now.
	fingerprint, found fingerprint
	// sawCut and sawDamage record that some bytes were unreadable. They are remembered because that
	// can happen before the INIT, when there are no tokens to skip or leases to end yet.
	sawCut, sawDamage bool
}

func (s *segment) isRoot() bool { return s.name == rootName }

// isCopy reports whether the file is not the one to which its INIT was written.
func (s *segment) isCopy() bool { return s.fingerprint.contradicts(s.found) }

// lacksFingerprint reports whether the INIT is from a release that stored no fingerprint, so that
// nothing shows whether the file is a copy.
func (s *segment) lacksFingerprint() bool { return s.fingerprint == 0 && s.found != 0 }

// open opens and replays a segment. One without an INIT leaves the Machine alone.
func (l *Log[R]) open(name string) (*segment, error) {
	file, err := l.dir.Open(name)
	if err != nil {
		return nil, err
	}
	s := &segment{name: name, file: file}
	if err := l.replay(s, nil); err != nil {
		_ = file.Close()
		return nil, err
	}
	return s, nil
}

// replay applies the records that s has gained. If the caller has just appended a frame and the
// file has grown by no more than that, there is nothing to read.
func (l *Log[R]) replay(s *segment, appended []byte) error {
	size, named, err := s.file.Stat()
	if err != nil {
		return err
	}
	s.named = named
	if size < s.offset {
		// Something truncated the file. Read what is left, and believe none of it.
		*s = segment{name: s.name, file: s.file, named: named, sawDamage: true}
		if err := l.machine.Restore("", 0); err != nil {
			return err
		}
	} else if appended != nil && size == s.offset+int64(len(appended)) {
		return l.applyAll(s, appended)
	}
	for want := int64(chunk); s.offset < size; {
		n := min(want, size-s.offset)
		buf := l.buffer(n)
		got, err := s.file.ReadAt(buf, s.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		before := s.offset
		if err := l.applyAll(s, buf[:got]); err != nil {
			return err
		}
		if before+n == size || int64(got) < n {
			break // what remains is unfinished
		}
		if s.offset == before {
			want *= 8
		}
	}
	return nil
}

func (l *Log[R]) buffer(n int64) []byte {
	if n > chunk {
		return make([]byte, n)
	}
	if int64(len(l.buf)) < n {
		l.buf = make([]byte, min(2*n, chunk))
	}
	return l.buf[:n]
}

func (l *Log[R]) applyAll(s *segment, data []byte) error {
	for len(data) > 0 {
		r, shape, n := l.codec.decode(data)
		if shape == unfinished {
			break
		}
		var err error
		switch {
		case shape == foreign:
			err = errors.New("a record of an unknown version")
		case shape == whole && r.kind == kindRetired:
			s.retired = true
		case s.seal != nil:
		case shape == whole:
			err = l.apply(s, r, n)
		default:
			s.sawCut, s.sawDamage = true, s.sawDamage || shape == garbled
			l.assumeTheWorst(s)
		}
		if err != nil {
			return fmt.Errorf("%w: %s holds %w at byte %d; use the newer fencepost that wrote it", ErrFormat, l.path(s.name), err, s.offset)
		}
		data, s.offset = data[n:], s.offset+int64(n)
	}
	return nil
}

// assumeTheWorst deals with unreadable bytes. They may have been grants, so the rest of the
// segment's tokens are skipped. That holds even for a record that is merely cut short, since a
// truncated file looks the same. Garbled bytes may also have ended any lease, so then all leases
// end.
func (l *Log[R]) assumeTheWorst(s *segment) {
	if s.started && (s.sawCut || s.sawDamage) {
		s.head.tokens.Next = s.head.tokens.Ceiling
	}
	if s.started && s.sawDamage {
		l.machine.Damaged()
	}
}

func (l *Log[R]) apply(s *segment, r record, size int) error {
	switch {
	case r.kind != kindInit && r.kind != kindOp && r.kind != kindSeal:
		return fmt.Errorf("a record of the unknown kind %q", r.kind)
	case r.kind == kindInit && (s.started || s.isRoot()):
	case r.kind == kindInit:
		head, err := decodeHeader(r.payload)
		if err == nil {
			err = l.machine.Restore(head.snapshot, r.now)
		}
		if err != nil {
			return err
		}
		s.started, s.head, s.now, s.initSize = true, head, r.now, int64(size)
		s.fingerprint, s.found = fingerprint(r.id), l.config.realDir.fingerprint(s.name)
		l.assumeTheWorst(s)
	case r.kind == kindSeal && (s.started || s.isRoot()):
		seal, err := decodeSeal(r.payload)
		if err != nil || generationOf(seal.successor) != generationOf(s.name)+1 {
			return errors.New("a malformed seal")
		}
		s.seal = &seal
	case !s.started:
		s.sawDamage = true // no record is appended before the INIT, so the INIT has been lost
	default:
		s.now = max(s.now, r.now)
		result, err := l.machine.Apply(r.payload, s.now, &s.head.tokens)
		if r.id == l.mine.id {
			l.mine.result, l.mine.found = result, true
		}
		return err
	}
	return nil
}
