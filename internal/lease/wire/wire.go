// Package wire encodes the numbers and texts in the records of the lease log and of its history.
package wire

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed means that a record's fields are not what its type calls for.
var ErrMalformed = errors.New("malformed record")

// A Writer is a record being built.
type Writer []byte

// Byte appends one byte.
func (w *Writer) Byte(b byte) { *w = append(*w, b) }

// Bool appends 0 or 1.
func (w *Writer) Bool(b bool) {
	if b {
		w.Byte(1)
	} else {
		w.Byte(0)
	}
}

// Int appends a number that is not negative, as a varint.
func (w *Writer) Int(n int64) { *w = binary.AppendUvarint(*w, uint64(n)) }

// ID appends eight bytes, low byte first.
func (w *Writer) ID(id uint64) { *w = binary.LittleEndian.AppendUint64(*w, id) }

// OptionalID appends an ID that is often zero, and then takes one byte.
func (w *Writer) OptionalID(id uint64) {
	w.Bool(id != 0)
	if id != 0 {
		w.ID(id)
	}
}

// Text appends a length and that many bytes.
func (w *Writer) Text(s string) {
	w.Int(int64(len(s)))
	*w = append(*w, s...)
}

// A Reader reads what a Writer wrote. After a bad field it returns zeros, and
// End reports the fault. Texts share the record's memory.
type Reader struct {
	rest string
	bad  bool
}

// NewReader reads the fields of record.
func NewReader(record string) Reader { return Reader{rest: record} }

func (r *Reader) take(n int64) string {
	if n > int64(len(r.rest)) {
		r.Fail()
		return ""
	}
	s := r.rest[:n]
	r.rest = r.rest[n:]
	return s
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if s := r.take(1); s != "" {
		return s[0]
	}
	return 0
}

// Bool reads what Writer.Bool wrote.
func (r *Reader) Bool() bool { return r.Byte() != 0 }

// Int reads a varint. It refuses one so large that a sum of two could overflow.
func (r *Reader) Int() int64 {
	n, size := binary.Uvarint([]byte(r.rest[:min(len(r.rest), 9)]))
	if size <= 0 || n > math.MaxInt64/2 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[size:]
	return int64(n)
}

// Count reads the length of a list, which cannot exceed the bytes that are left.
func (r *Reader) Count() int {
	n := r.Int()
	if n > int64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// ID reads what Writer.ID wrote.
func (r *Reader) ID() uint64 {
	if s := r.take(8); s != "" {
		return binary.LittleEndian.Uint64([]byte(s))
	}
	return 0
}

// OptionalID reads what Writer.OptionalID wrote.
func (r *Reader) OptionalID() uint64 {
	if r.Bool() {
		return r.ID()
	}
	return 0
}

// Fail marks the record as malformed.
func (r *Reader) Fail() { r.rest, r.bad = "", true }

// Text reads what Writer.Text wrote.
func (r *Reader) Text() string { return r.take(r.Int()) }

// End returns ErrMalformed unless every field was sound and nothing is left.
func (r *Reader) End() error {
	if r.bad || r.rest != "" {
		return ErrMalformed
	}
	return nil
}
