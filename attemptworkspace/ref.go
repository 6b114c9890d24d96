package attemptworkspace

import (
	"fmt"
	"log/slog"
	"path"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attemptid"
)

// Protocol names the format of a ref.
const Protocol = "attempt-workspace/1"

// maxPath is what macOS allows, the least of the supported systems.
const maxPath = 1023

// A Ref pins one workspace: its path, its inode and the fence that it is bound
// to. Refs are comparable with ==. The zero Ref names no workspace.
type Ref struct{ record attemptid.Record }

var refFormat = attemptid.Format{Protocol: Protocol, NonceKey: "fenceNonce", Noun: "workspace", CheckPath: checkRefPath}

// ParseRef reads what [Ref.MarshalJSON] writes. Keys may come in any order, but
// every other departure is ErrInvalidInput. It touches no file.
func ParseRef(data []byte) (Ref, error) {
	record, err := refFormat.Parse(data)
	if err != nil {
		return Ref{}, &Error{Op: "parse workspace ref", Code: ErrInvalidInput, Err: err}
	}
	return Ref{record}, nil
}

// Owner returns the attempt that the workspace belongs to.
func (r Ref) Owner() attemptfence.Owner {
	return attemptfence.Owner{RunID: r.record.RunID, Epoch: r.record.Epoch, Worker: r.record.Worker}
}

// Path returns the workspace's path.
func (r Ref) Path() string { return r.record.Path }

// FenceNonce returns the nonce of the fence that the workspace is bound to.
func (r Ref) FenceNonce() string { return r.record.Nonce }

// Dev returns the directory's device number.
func (r Ref) Dev() uint64 { return r.record.Dev }

// Ino returns the directory's inode number.
func (r Ref) Ino() uint64 { return r.record.Ino }

// String describes the workspace for people, on one line that is safe to print on
// a terminal. It cannot be parsed back: store what [Ref.MarshalJSON] returns.
func (r Ref) String() string { return refFormat.Describe(r.record) }

// LogValue logs the ref as a group of path, runId, epoch, worker and fenceNonce,
// and the zero Ref as "no workspace". Like String, it is not the form to store.
func (r Ref) LogValue() slog.Value { return refFormat.LogValue(r.record) }

// MarshalJSON returns the ref as one line of JSON. The zero Ref is ErrInvalidInput.
func (r Ref) MarshalJSON() ([]byte, error) {
	data, err := refFormat.Marshal(r.record)
	if err != nil {
		return nil, &Error{Op: "marshal workspace ref", Code: ErrInvalidInput, Err: err}
	}
	return data, nil
}

// UnmarshalJSON is as strict as [ParseRef], and so refuses null. After an error,
// r is unchanged.
func (r *Ref) UnmarshalJSON(data []byte) error {
	parsed, err := ParseRef(data)
	if err == nil {
		*r = parsed
	}
	return err
}

// checkRefPath keeps a ref from aiming Dispose at a directory that is no workspace.
func checkRefPath(r attemptid.Record) error {
	if err := attemptid.CheckPath(r.Path, maxPath); err != nil {
		return err
	}
	if name := attemptid.WorkspaceName(r.RunID, r.Epoch, r.Nonce); path.Base(r.Path) != name {
		return fmt.Errorf("path must end in %q", name)
	}
	return nil
}
