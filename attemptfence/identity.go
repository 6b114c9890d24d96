package attemptfence

import (
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"

	"github.com/fencepost/fencepost/internal/attemptid"
)

// Protocol names the format of the fence file and of its identity.
const Protocol = "attempt-fence/1"

// MaxEpoch is the highest epoch that an Owner can have.
const MaxEpoch = attemptid.MaxEpoch

const (
	journalSuffix = "-journal"
	walSuffix     = "-wal"

	// SQLite stops at 512 bytes, the journal's suffix included.
	maxPath = 448
	// With a longer name the journal could not be made, nor the fence ever closed.
	maxName = 255 - len(journalSuffix)
)

// An Owner says which attempt a fence belongs to.
type Owner struct {
	RunID  string // [A-Za-z0-9][A-Za-z0-9._-]{0,127}
	Epoch  int    // 1 to MaxEpoch
	Worker string // 1 to 256 bytes of printable UTF-8
}

// An Identity pins one fence: its path, its inode, its owner and a random nonce.
// Identities are comparable with ==. The zero Identity names no fence.
//
// Record the one that Create returns, and never rebuild one from a file: a fence
// whose identity was not recorded belongs to no attempt.
type Identity struct{ record attemptid.Record }

var identityFormat = attemptid.Format{
	Protocol:  Protocol,
	NonceKey:  "nonce",
	Noun:      "fence",
	CheckPath: func(r attemptid.Record) error { return checkPath(r.Path) },
}

// ParseIdentity reads what [Identity.MarshalJSON] writes. Keys may come in any
// order, but every other departure is ErrInvalidInput. It touches no file.
func ParseIdentity(data []byte) (Identity, error) {
	record, err := identityFormat.Parse(data)
	if err != nil {
		return Identity{}, &Error{Op: "parse fence identity", Code: ErrInvalidInput, Err: err}
	}
	return Identity{record}, nil
}

// Owner returns the attempt that the fence belongs to.
func (id Identity) Owner() Owner {
	return Owner{RunID: id.record.RunID, Epoch: id.record.Epoch, Worker: id.record.Worker}
}

// Path returns the fence file's path.
func (id Identity) Path() string { return id.record.Path }

// Nonce returns the 32 hexadecimal digits that tell this fence from any other,
// even from one that reuses its path and inode.
func (id Identity) Nonce() string { return id.record.Nonce }

// Dev returns the fence file's device number.
func (id Identity) Dev() uint64 { return id.record.Dev }

// Ino returns the fence file's inode number.
func (id Identity) Ino() uint64 { return id.record.Ino }

// String describes the fence for people, on one line that is safe to print on a
// terminal. It cannot be parsed back: store what [Identity.MarshalJSON] returns.
func (id Identity) String() string { return identityFormat.Describe(id.record) }

// LogValue logs the identity as a group of path, runId, epoch, worker and nonce,
// and the zero Identity as "no fence". Like String, it is not the form to store.
func (id Identity) LogValue() slog.Value { return identityFormat.LogValue(id.record) }

// MarshalJSON returns the identity as one line of JSON. The zero Identity is ErrInvalidInput.
func (id Identity) MarshalJSON() ([]byte, error) {
	data, err := identityFormat.Marshal(id.record)
	if err != nil {
		return nil, &Error{Op: "marshal fence identity", Code: ErrInvalidInput, Err: err}
	}
	return data, nil
}

// UnmarshalJSON is as strict as [ParseIdentity], and so refuses null. After an
// error, id is unchanged.
func (id *Identity) UnmarshalJSON(data []byte) error {
	parsed, err := ParseIdentity(data)
	if err == nil {
		*id = parsed
	}
	return err
}

func checkPath(p string) error {
	if err := attemptid.CheckPath(p, maxPath); err != nil {
		return err
	}
	_, name := path.Split(p)
	if name == "" {
		return errors.New("path must name a file")
	}
	if len(name) > maxName {
		return fmt.Errorf("path ends in a name of %d bytes, and the limit is %d", len(name), maxName)
	}
	// SQLite would take such a file for a neighbour's, and might delete it.
	for _, suffix := range []string{journalSuffix, walSuffix, "-shm"} {
		if strings.HasSuffix(name, suffix) {
			return fmt.Errorf("path must not end in %q, which SQLite reserves", suffix)
		}
	}
	return nil
}
