package attemptid

import (
	"fmt"
	"log/slog"
	"strconv"

	"github.com/fencepost/fencepost/internal/termtext"
)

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
