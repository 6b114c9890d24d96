//go:build unix

package attemptfence

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// The file format. Every fence on disk is compared with it verbatim, so a change
// to any of it, white space included, needs a new Protocol.
const (
	applicationID = 0x53464631
	userVersion   = 1

	stateOpen   = "open"
	stateFenced = "fenced"

	tableFence = `CREATE TABLE fence (protocol TEXT, run_id TEXT, epoch INTEGER, worker TEXT, nonce TEXT, state TEXT)`

	triggerKept = `CREATE TRIGGER fence_kept BEFORE DELETE ON fence
BEGIN SELECT RAISE(ABORT, 'a fence is never deleted'); END`

	// REPLACE removes a row without firing delete triggers, but does fire this one.
	triggerSingle = `CREATE TRIGGER fence_single BEFORE INSERT ON fence
BEGIN SELECT RAISE(ABORT, 'a fence has one row'); END`

	triggerOneWay = `CREATE TRIGGER fence_one_way BEFORE UPDATE ON fence
WHEN (old.state, new.state, new.rowid, new.protocol, new.run_id, new.epoch, new.worker, new.nonce)
IS NOT ('open', 'fenced', old.rowid, old.protocol, old.run_id, old.epoch, old.worker, old.nonce)
BEGIN SELECT RAISE(ABORT, 'a fence only goes from open to fenced'); END`
)

// pageSize is the smallest that fits the schema on one page and the row on
// another. Small pages keep a hold's memory small. Readers accept any size.
const pageSize = 1024

func identityColumns(id Identity) []driver.Value {
	return []driver.Value{Protocol, id.record.RunID, int64(id.record.Epoch), id.record.Worker, id.record.Nonce}
}

// buildImage returns the bytes of a new fence. It is built in memory, since a
// file that has no name yet needs neither locks nor a journal.
func buildImage(id Identity) (image []byte, err error) {
	db, err := openDatabase(":memory:")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	err = db.exec(fmt.Sprintf("PRAGMA page_size=%d; BEGIN; PRAGMA application_id=%d; PRAGMA user_version=%d; %s",
		pageSize, applicationID, userVersion, tableFence))
	if err != nil {
		return nil, err
	}
	if err := db.exec("INSERT INTO fence VALUES (?, ?, ?, ?, ?, '"+stateOpen+"')", identityColumns(id)...); err != nil {
		return nil, err
	}
	if err := db.exec(triggerKept + ";" + triggerSingle + ";" + triggerOneWay + "; COMMIT"); err != nil {
		return nil, err
	}
	return db.conn.Serialize()
}

// readImage reads a whole fence through our own descriptor, and checks its header.
// See https://sqlite.org/fileformat.html#the_database_header.
func readImage(fd int) ([]byte, error) {
	const headerSize, largest = 100, 1 << 20
	info, err := pin.Fstat(fd)
	if err != nil {
		return nil, err
	}
	if info.Size > largest {
		return nil, unavailable("it is too large to be a fence")
	}
	image := make([]byte, info.Size)
	for done := 0; done < len(image); {
		var n int
		if err := pin.Retry(func() (err error) { n, err = unix.Pread(fd, image[done:], int64(done)); return err }); err != nil {
			return nil, os.NewSyscallError("pread", err)
		}
		if n == 0 {
			return nil, unavailable("it shrank while it was being read")
		}
		done += n
	}
	switch {
	case len(image) < headerSize || !bytes.HasPrefix(image, []byte("SQLite format 3\x00")):
		return nil, unavailable("it is not a SQLite database")
	case image[18] != 1 || image[19] != 1:
		return nil, unavailable("it is in WAL mode, where a reader does not stop a writer")
	case binary.BigEndian.Uint32(image[68:]) != applicationID:
		return nil, unavailable("its application_id is not a fence's")
	case binary.BigEndian.Uint32(image[60:]) != userVersion:
		return nil, unavailable(fmt.Sprintf("its user_version is %d, and this program reads only %d", binary.BigEndian.Uint32(image[60:]), userVersion))
	}
	return image, nil
}

// imageIsFenced relies on a record's columns lying end to end, and on the longest
// row fitting the smallest page.
func imageIsFenced(image []byte, id Identity) bool {
	return bytes.Contains(image, []byte(id.Nonce()+stateFenced))
}

// readState validates the database against id, and returns its state. In a
// holder's transaction, the first SELECT is what takes the lock.
func (db *database) readState(id Identity) (fenced bool, err error) {
	for _, check := range []struct {
		query, problem string
		want           []driver.Value
	}{
		{"SELECT sql FROM sqlite_schema", "its schema is not a fence's", []driver.Value{tableFence, triggerKept, triggerSingle, triggerOneWay}},
		{"PRAGMA journal_mode", "its journal mode is not delete", []driver.Value{"delete"}},
		{"PRAGMA quick_check", "it is corrupt", []driver.Value{"ok"}},
	} {
		got, err := db.values(check.query)
		if err != nil {
			return false, err
		}
		if !slices.Equal(got, check.want) {
			return false, unavailable(check.problem)
		}
	}

	row, err := db.values("SELECT * FROM fence")
	if err != nil {
		return false, err
	}
	want := identityColumns(id)
	if len(row) != len(want)+1 {
		return false, unavailable("it does not have exactly one row")
	}
	for i, field := range []string{"protocol", "run id", "epoch", "worker", "nonce"} {
		if row[i] != want[i] {
			return false, unavailable("it is another fence: its " + field + " differs from the identity's")
		}
	}
	state := row[len(want)]
	if state != stateOpen && state != stateFenced {
		return false, unavailable("its state is neither open nor fenced")
	}
	return state == stateFenced, nil
}

func (db *database) commitFenced() error {
	if err := db.exec("UPDATE fence SET state = '" + stateFenced + "'"); err != nil {
		return err
	}
	reach(updated)
	return db.exec("COMMIT")
}
