package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) attemptLogs() *cobra.Command {
	var opts attempt.LogOptions
	cmd := &cobra.Command{
		Use: "logs ID [flags]", Short: "Print the output that an attempt logged",
		Long: `Print what "attempt run --log" kept of the run's last try, stdout and stderr
together. On a terminal, control characters are spelled out. Exit with 1 if
there is no such log, and otherwise with 0, however the attempt has ended.
--follow stays with one attempt, and does not go on to a retry.`,
		Example: `  fencepost attempt logs backup --follow
  fencepost attempt logs backup --epoch 3`,
		Args: cobra.MatchAll(takes("the run's ID"), func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("epoch") && opts.Epoch < 1 {
				return errors.New("--epoch starts at 1")
			}
			return nil
		}),
	}
	cmd.Flags().IntVar(&opts.Epoch, "epoch", 0, "print attempt `N` (default: the last)")
	cmd.Flags().BoolVarP(&opts.Follow, "follow", "f", false, "go on printing until the attempt has ended")
	return a.runs(cmd, func(args []string) error {
		store, err := a.attempts(a.storeToRead())
		if err != nil {
			return err
		}
		return printLog(a.stdout, func(w io.Writer) error { return store.Logs(context.Background(), args[0], w, opts) })
	})
}

// printLog has copyLog write a log to a stream: byte for byte, unless that is a terminal.
func printLog(stream io.Writer, copyLog func(io.Writer) error) error {
	if f, ok := stream.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		return copyLog(childproc.BlockingWriter(stream))
	}
	screen := &escaper{to: childproc.BlockingWriter(stream)}
	return errors.Join(copyLog(screen), screen.flush())
}

// An escaper spells out control characters, but for newlines and tabs.
type escaper struct {
	to io.Writer
	// partial is the start of a character that the last write cut in two.
	partial []byte
}

func (e *escaper) Write(p []byte) (int, error) {
	var out strings.Builder
	e.partial = append(e.partial, p...)
	for utf8.FullRune(e.partial) {
		r, size := utf8.DecodeRune(e.partial)
		if r == '\n' || r == '\t' {
			out.WriteRune(r)
		} else {
			out.WriteString(termtext.Escape(string(e.partial[:size])))
		}
		e.partial = e.partial[size:]
	}
	_, err := io.WriteString(e.to, out.String())
	return len(p), err
}

func (e *escaper) flush() error {
	_, err := io.WriteString(e.to, termtext.Escape(string(e.partial)))
	return err
}
