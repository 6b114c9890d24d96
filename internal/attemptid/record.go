package attemptid

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/strictjson"
	"github.com/fencepost/fencepost/internal/termtext"
)

const maxJSON = 16 << 10

// A Record ties an attempt to one inode at one path.
type Record struct {
	Path     string
	RunID    string
	Epoch    int
	Worker   string
	Nonce    string
	Dev, Ino uint64
}

// WorkspaceName is the name of an attempt's workspace within its root.
func WorkspaceName(runID string, epoch int, nonce string) string {
	return fmt.Sprintf("%s.%d.%s", runID, epoch, nonce)
}

// SplitWorkspaceName returns the run id and the epoch in a workspace's name.
func SplitWorkspaceName(name string) (runID string, epoch int) {
	name = strings.TrimSuffix(name, path.Ext(name))
	epoch, _ = strconv.Atoi(strings.TrimPrefix(path.Ext(name), "."))
	return strings.TrimSuffix(name, path.Ext(name)), epoch
}

// A Format is one protocol's JSON form of a Record.
type Format struct {
	Protocol string
	NonceKey string
	Noun     string // what the record pins, as people call it
	// CheckPath applies the protocol's rule for the path, once the other fields are valid.
	CheckPath func(Record) error
}

// Marshal writes the keys in their fixed order. Device and inode are decimal
// strings, because many JSON readers round numbers above 2^53.
func (f Format) Marshal(r Record) ([]byte, error) {
	if r == (Record{}) {
		return nil, errors.New("the zero value has no JSON form")
	}
	path, pathErr := json.Marshal(r.Path)
	worker, workerErr := json.Marshal(r.Worker)
	// The remaining fields are made of characters that need no escape.
	return fmt.Appendf(nil, `{"protocol":"%s","path":%s,"runId":"%s","epoch":%d,"worker":%s,"%s":"%s","dev":"%d","ino":"%d"}`,
		f.Protocol, path, r.RunID, r.Epoch, worker, f.NonceKey, r.Nonce, r.Dev, r.Ino), errors.Join(pathErr, workerErr)
}

// Parse reads what Marshal writes, in any order and with any white space.
func (f Format) Parse(data []byte) (Record, error) {
	if len(data) > maxJSON {
		return Record{}, fmt.Errorf("the JSON is longer than %d bytes", maxJSON)
	}
	var r Record
	var protocol, dev, ino string
	err := strictjson.Decode(data,
		strictjson.String("protocol", &protocol),
		strictjson.String("path", &r.Path),
		strictjson.String("runId", &r.RunID),
		strictjson.Int("epoch", &r.Epoch),
		strictjson.String("worker", &r.Worker),
		strictjson.String(f.NonceKey, &r.Nonce),
		strictjson.String("dev", &dev),
		strictjson.String("ino", &ino))
	if err != nil {
		return Record{}, err
	}
	if protocol != f.Protocol {
		return Record{}, fmt.Errorf("protocol %.64q is not %q", protocol, f.Protocol)
	}
	if err := CheckOwner(r.RunID, r.Epoch, r.Worker); err != nil {
		return Record{}, err
	}
	if len(r.Nonce) != NonceLen || strings.Trim(r.Nonce, "0123456789abcdef") != "" {
		return Record{}, fmt.Errorf("%s must be %d lower-case hexadecimal digits", f.NonceKey, NonceLen)
	}
	if r.Dev, err = parseDecimal("dev", dev); err != nil {
		return Record{}, err
	}
	if r.Ino, err = parseDecimal("ino", ino); err != nil {
		return Record{}, err
	}
	if err := f.CheckPath(r); err != nil {
		return Record{}, err
	}
	return r, nil
}

func parseDecimal(field, s string) (uint64, error) {
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil || strconv.FormatUint(n, 10) != s {
		return 0, fmt.Errorf("%s %.32q must be an unsigned 64-bit decimal with no leading zero", field, s)
	}
	return n, nil
}

// Message words an error of the fence or the workspace. The path is quoted, so
// that whatever it contains stays text on a terminal.
func Message(op, path, code string, cause error) string {
	s := op
	if path != "" {
		s += " " + strconv.Quote(path)
	}
	s += ": " + code
	if cause != nil {
		s += ": " + cause.Error()
	}
	return s
}

// Describe returns a record as one line for people.
func (f Format) Describe(r Record) string {
	if r == (Record{}) {
		return "no " + f.Noun
	}
	return fmt.Sprintf("%s %q of run %s, epoch %d, worker %q", f.Noun, r.Path, r.RunID, r.Epoch, r.Worker)
}

// LogValue returns a record as a group with the keys of its JSON form, or in the
// words of Describe if it is zero. The path is escaped, since not every handler does that.
func (f Format) LogValue(r Record) slog.Value {
	if r == (Record{}) {
		return slog.StringValue(f.Describe(r))
	}
	return slog.GroupValue(slog.String("path", termtext.Escape(r.Path)), slog.String("runId", r.RunID),
		slog.Int("epoch", r.Epoch), slog.String("worker", r.Worker), slog.String(f.NonceKey, r.Nonce))
}
