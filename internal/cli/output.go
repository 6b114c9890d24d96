package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"

	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/termtext"
)

// Warn prints one line on stderr.
func (a *app) Warn(message string) {
	_, _ = fmt.Fprintln(a.stderr, "fencepost: "+termtext.Escape(termtext.Cut(message)))
}

// Waiting tells a person what the command waits for. A log has no use for it.
func (a *app) Waiting(obstacle string) {
	if a.hasReader() {
		signals.Await() // a wrapper that has just started does not catch them all yet
		a.Warn("waiting: " + obstacle)
	}
}

// hasReader reports whether stderr is a terminal.
func (*app) hasReader() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// result prints value with --json, and otherwise text, if there is any.
func (a *app) result(value any, text string) {
	if a.json {
		a.printJSON(value)
	} else if text != "" {
		a.print(text + "\n")
	}
}

func (a *app) print(text string) {
	_, err := fmt.Fprint(a.stdout, text)
	a.broken = cmp.Or(a.broken, err)
}

func (a *app) printJSON(value any) {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	a.broken = cmp.Or(a.broken, encoder.Encode(value))
	// JSON lets DEL and the C1 controls through, and a terminal would act on them.
	var safe strings.Builder
	for _, r := range line.String() {
		if r >= 0x7f && r <= 0xffff && !unicode.IsGraphic(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	a.print(safe.String())
}

// table aligns rows under a heading, and shows an empty cell as a dash.
func table(heading []string, rows [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{heading}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(termtext.Escape(cell), "-")
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
	return strings.TrimSuffix(out.String(), "\n")
}

// messageWait is how long a wrapper waits for stderr to take a message.
const messageWait = time.Second

// An impatientWriter is a wrapper's stderr. The command may have filled that pipe, and nobody
// may be reading it, which must keep the wrapper neither from its work nor from its exit. So a
// message that is not taken in time goes out later, in order, if the wrapper still runs.
type impatientWriter struct {
	to io.Writer

	mu sync.Mutex
	// last is closed once the latest message is out. It is nil before the first.
	last chan struct{}
}

func (w *impatientWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	message, earlier, written := bytes.Clone(p), w.last, make(chan struct{})
	w.last = written
	go func() {
		defer close(written)
		if earlier != nil {
			<-earlier
		}
		_, _ = w.to.Write(message) // a message that cannot be written changes no status
	}()
	select {
	case <-written:
	case <-time.After(messageWait):
	}
	return len(p), nil
}

// logger prints what package attempt logs, as the command's own messages.
func (a *app) logger() *slog.Logger { return slog.New(messages{a}) }

type messages struct{ *app }

func (messages) Enabled(context.Context, slog.Level) bool { return true }
func (m messages) WithAttrs([]slog.Attr) slog.Handler     { return m }
func (m messages) WithGroup(string) slog.Handler          { return m }

func (m messages) Handle(_ context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		m.Warn(record.Message)
		return nil
	}
	record.Attrs(func(obstacle slog.Attr) bool {
		m.Waiting(obstacle.Value.String())
		return false
	})
	return nil
}
