//go:build unix

package attemptfence

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// An image is the bytes of a fence file. See https://sqlite.org/fileformat.html.
type image []byte

const (
	// pageSize is the smallest that fits the schema on one page and the longest
	// row on another. Readers accept any size.
	pageSize = 1024

	magic           = "SQLite format 3\x00"
	headerSize      = 100
	versionsAt      = 18 // two bytes: 1 for a rollback journal, 2 for WAL
	userVersionAt   = 60
	applicationIDAt = 68
)

// newImage returns the file of an open fence. It depends on nothing but id, so
// a file that has these bytes is known to be valid without asking SQLite.
func newImage(id Identity) image {
	m := make(image, 2*pageSize)
	copy(m, magic)
	binary.BigEndian.PutUint16(m[16:], pageSize)
	copy(m[versionsAt:], []byte{1, 1, 0, 64, 32, 32})
	for _, field := range []struct{ at, value uint32 }{
		{24, 1}, // change counter
		{28, 2}, // pages
		{40, 1}, // schema cookie
		{44, 4}, // schema format
		{56, 1}, // UTF-8
		{userVersionAt, userVersion},
		{applicationIDAt, applicationID},
		{92, 1}, // the change counter that the page count is valid for
	} {
		binary.BigEndian.PutUint32(m[field.at:], field.value)
	}
	fillLeaf(m[:pageSize], headerSize,
		record("table", "fence", "fence", int64(2), tableFence),
		record("trigger", "fence_kept", "fence", int64(0), triggerKept),
		record("trigger", "fence_single", "fence", int64(0), triggerSingle),
		record("trigger", "fence_one_way", "fence", int64(0), triggerOneWay))
	fillLeaf(m[pageSize:], 0, record(append(identityColumns(id), stateOpen)...))
	return m
}

// fillLeaf lays out a table's only page, whose header starts at the given offset.
func fillLeaf(page []byte, header int, records ...[]byte) {
	const tableLeaf = 13
	top := len(page)
	for i, r := range records {
		cell := append(appendVarint(appendVarint(nil, len(r)), i+1), r...)
		top -= len(cell)
		copy(page[top:], cell)
		binary.BigEndian.PutUint16(page[header+8+2*i:], uint16(top))
	}
	page[header] = tableLeaf
	binary.BigEndian.PutUint16(page[header+3:], uint16(len(records)))
	binary.BigEndian.PutUint16(page[header+5:], uint16(top))
}

// record encodes one row of strings and 32-bit integers.
func record(columns ...driver.Value) []byte {
	const typeInt32, typeText = 4, 13
	var types, body []byte
	for _, column := range columns {
		switch v := column.(type) {
		case string:
			types, body = appendVarint(types, typeText+2*len(v)), append(body, v...)
		case int64:
			types, body = append(types, typeInt32), binary.BigEndian.AppendUint32(body, uint32(v))
		}
	}
	return append(append([]byte{byte(1 + len(types))}, types...), body...)
}

// appendVarint handles numbers below 2^14, which is far more than a page holds.
func appendVarint(b []byte, n int) []byte {
	if n >= 0x80 {
		b = append(b, byte(n>>7)|0x80)
	}
	return append(b, byte(n&0x7f))
}

// readImage reads a whole fence through our own descriptor, and checks its header.
func readImage(fd int) (image, error) {
	const largest = 1 << 20
	info, err := pin.Fstat(fd)
	if err != nil {
		return nil, err
	}
	if info.Size > largest {
		return nil, unavailable("it is too large to be a fence")
	}
	m := make(image, info.Size)
	for done := 0; done < len(m); {
		var n int
		if err := pin.Retry(func() (err error) { n, err = unix.Pread(fd, m[done:], int64(done)); return err }); err != nil {
			return nil, os.NewSyscallError("pread", err)
		}
		if n == 0 {
			return nil, unavailable("it shrank while it was being read")
		}
		done += n
	}
	return m, m.checkHeader()
}

func (m image) checkHeader() error {
	if len(m) < headerSize || !bytes.HasPrefix(m, []byte(magic)) {
		return unavailable("it is not a SQLite database")
	}
	if m[versionsAt] != 1 || m[versionsAt+1] != 1 {
		return unavailable("it is in WAL mode, where a reader does not stop a writer")
	}
	if binary.BigEndian.Uint32(m[applicationIDAt:]) != applicationID {
		return unavailable("its application_id is not a fence's")
	}
	if version := binary.BigEndian.Uint32(m[userVersionAt:]); version != userVersion {
		return unavailable(fmt.Sprintf("its user_version is %d, and this program reads only %d", version, userVersion))
	}
	return nil
}

// says reports whether the image has id's row in the given state. It relies on a
// record's columns lying end to end, and on the longest row fitting the smallest page.
func (m image) says(id Identity, fenced bool) bool {
	if bytes.Contains(m, []byte(id.Nonce()+stateFenced)) {
		return fenced
	}
	return !fenced && bytes.Contains(m, []byte(id.Nonce()+stateOpen))
}
