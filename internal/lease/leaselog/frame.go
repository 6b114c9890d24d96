package leaselog

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/wire"
)

// A frame is frameStart, an escaped body and frameEnd. The body is:
//
//	version, kind, payload length, id, clock, payload, CRC-32 of all that
//
// The two marks differ, so the next record can never complete one that was cut
// short. They are escaped in the body, so no text can pose as a record.
const (
	frameStart = 0x1e
	frameEnd   = '\n'
	escape     = 0x1b
	escapeMask = 0x40

	version = 1
)

// The kinds of record.
const (
	kindInit    = 'I' // starts a segment
	kindOp      = 'O' // belongs to the Machine
	kindSeal    = 'S' // ends a segment
	kindRetired = 'R' // marks the root as replaced, since that is never deleted
)

type record struct {
	kind    byte
	id      uint64
	now     time.Duration
	payload []byte
}

// A shape classifies a run of bytes in a segment.
type shape int

const (
	unfinished shape = iota // may still be growing
	whole
	cut     // the start of a record, with another after it
	garbled // anything else that fails its checksum
	foreign // with a valid checksum, but of another version
)

// A codec holds the scratch space for frames. What it returns lasts until its next call.
type codec struct{ body, frame []byte }

func (c *codec) encode(r record) []byte {
	w := wire.Writer(append(c.body[:0], version, r.kind))
	w.Int(int64(len(r.payload)))
	w.ID(r.id)
	w.Int(int64(r.now))
	c.body = append(w, r.payload...)
	return c.wrap(c.body)
}

func (c *codec) wrap(body []byte) []byte {
	frame := append(slices.Grow(c.frame[:0], len(body)+len(body)/8+16), frameStart)
	for _, b := range binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body)) {
		if b == frameStart || b == frameEnd || b == escape {
			frame = append(frame, escape, b^escapeMask)
		} else {
			frame = append(frame, b)
		}
	}
	c.frame = append(frame, frameEnd)
	return c.frame
}

// decode classifies the run of bytes at the start of data, which is not empty, and returns its
// length. The record is set only if the run is whole.
func (c *codec) decode(data []byte) (record, shape, int) {
	n := len(data)
	if next := bytes.IndexByte(data[1:], frameStart); next >= 0 {
		n = next + 1
	}
	end := bytes.IndexByte(data[:n], frameEnd)
	switch {
	case end < 0 && n == len(data):
		return record{}, unfinished, 0
	case data[0] != frameStart:
		return record{}, garbled, n
	case end < 0:
		body := c.unescape(data[1:n])
		if _, size := parse(body); len(body) > size {
			return record{}, garbled, n
		}
		return record{}, cut, n
	}
	body := c.unescape(data[1:end])
	sum := len(body) - crc32.Size
	if sum < 1 || crc32.ChecksumIEEE(body[:sum]) != binary.LittleEndian.Uint32(body[sum:]) {
		return record{}, garbled, end + 1
	}
	r, size := parse(body)
	if body[0] != version || size != len(body) {
		return record{}, foreign, end + 1
	}
	return r, whole, end + 1
}

// parse returns the size that a body says it has, or the largest int if it ends before its size is
// known. The record is set only if the body has exactly that size.
func parse(body []byte) (record, int) {
	if len(body) < 2 {
		return record{}, math.MaxInt
	}
	length, n := binary.Uvarint(body[2:])
	at := 2 + n + 8
	if n < 0 || length > math.MaxInt32 {
		return record{}, 0
	}
	if n == 0 || len(body) < at {
		return record{}, math.MaxInt
	}
	now, n := binary.Uvarint(body[at:])
	if n < 0 || now > math.MaxInt64/2 {
		return record{}, 0
	}
	if n == 0 {
		return record{}, math.MaxInt
	}
	size := at + n + int(length) + crc32.Size
	if len(body) != size {
		return record{}, size
	}
	return record{body[1], binary.LittleEndian.Uint64(body[at-8:]), time.Duration(now), body[at+n : size-crc32.Size]}, size
}

func (c *codec) unescape(data []byte) []byte {
	i := bytes.IndexByte(data, escape)
	if i < 0 {
		return data
	}
	body := c.body[:0]
	for ; i >= 0 && i+1 < len(data); i = bytes.IndexByte(data, escape) {
		body = append(append(body, data[:i]...), data[i+1]^escapeMask)
		data = data[i+2:]
	}
	c.body = append(body, data...)
	return c.body
}

// kindOther marks a frame that is kept outside the log.
const kindOther = 'H'

// Frame wraps a payload as the log wraps a record, for another file that many
// processes append to. A reader can then find it again after any damage before it.
func Frame(payload []byte) []byte {
	c := codec{body: make([]byte, 0, len(payload)+32)}
	return c.encode(record{kind: kindOther, payload: payload})
}

// Unframe returns the payloads of the sound frames in data, and how many bytes it has
// used. What it leaves may be a frame that is still being written.
func Unframe(data []byte) (payloads []string, used int) {
	var c codec
	for used < len(data) {
		r, shape, n := c.decode(data[used:])
		if shape == unfinished {
			break
		}
		if shape == whole && r.kind == kindOther {
			payloads = append(payloads, string(r.payload))
		}
		used += n
	}
	return payloads, used
}
