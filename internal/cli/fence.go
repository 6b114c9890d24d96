package cli

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/keeper"
)

func (a *app) fence() *cobra.Command {
	cmd := group("fence", "Use a bare fence, with a journal of your own", a.fenceCreate(), a.fenceHold(), a.fenceTry())
	cmd.GroupID = groupAttempts
	cmd.Example = `  fencepost fence create job.fence --run-id job > job.json
  fencepost fence hold job.json -- make
  fencepost fence try job.json`
	return cmd
}

func (a *app) fenceCreate() *cobra.Command {
	var owner attemptfence.Owner
	cmd := &cobra.Command{
		Use: "create PATH --run-id ID [flags]", Short: "Create a fence, and print its identity",
		Long: `Create an open fence at PATH, in a directory that only you can write to. Keep
the identity that it prints: the fence cannot be used without it. It may be
re-indented, and may have CRLF or a byte-order mark.`,
		Example: "  fencepost fence create job.fence --run-id job > job.json",
		Args:    takes("PATH"),
	}
	cmd.Flags().StringVar(&owner.RunID, "run-id", "", "the run's `ID`")
	cmd.Flags().IntVar(&owner.Epoch, "epoch", 1, "the attempt's number, `N`")
	cmd.Flags().StringVar(&owner.Worker, "worker", "cli", "the worker's `NAME`")
	_ = cmd.MarkFlagRequired("run-id")
	return a.verb(cmd, func(args []string) error {
		dir, name := filepath.Split(args[0])
		if name == "" || name == "." || name == ".." {
			return usageError{fmt.Errorf("path %q must end in a file name", args[0])}
		}
		dir, err := a.physical(dir + ".")
		if err != nil {
			return err
		}
		id, err := attemptfence.Create(filepath.Join(dir, name), owner)
		if err == nil {
			a.printJSON(id)
		}
		return err
	})
}

func (a *app) fenceHold() *cobra.Command {
	return a.wrapper(&cobra.Command{
		Use: "hold IDENTITY [flags] -- COMMAND...", Short: "Run a command under a hold on a fence",
		Long: `Hold the fence until COMMAND and every process that it started are gone. If the
fence is closed, start nothing and exit with 3. IDENTITY is a file, or - for stdin.`,
		Example: "  fencepost fence hold job.json -- make",
	}, []string{"IDENTITY"}, func(args []string, command keeper.Command) error {
		id, err := a.readIdentityUnlessSignalled(args[0], command.Signals)
		if err != nil {
			return err
		}
		return passOn(keep.UnderHold(command, id, a))
	})
}

// readIdentityUnlessSignalled gives up at a signal that would have ended the command. The
// identity may be coming from a terminal, or from a pipe that stays silent.
func (a *app) readIdentityUnlessSignalled(name string, caught <-chan os.Signal) (attemptfence.Identity, error) {
	var id attemptfence.Identity
	var err error
	reading, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		id, err = a.readIdentity(name)
	}()
	if sig, ok := signals.AwaitFatal(reading, caught); ok {
		return attemptfence.Identity{}, exitStatus(128 + int(sig.Number))
	}
	return id, err
}

type fenceJSON struct {
	Status        string `json:"status"`
	AlreadyFenced *bool  `json:"alreadyFenced,omitempty"`
}

func (a *app) fenceTry() *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "try IDENTITY [flags]", Short: "Close a fence for good, unless it is held",
		Long: `Close the fence if nobody holds it. Exit with 0 only on proof that nobody ever
will, and with 3 while it is held. IDENTITY is a file, or - for stdin. If "fence
hold" and its keeper were both killed, only the processes that kept the
inherited descriptor still hold.`,
		Example: "  fencepost fence try job.json --wait 30s",
		Args:    takes("IDENTITY"),
	}
	durationFlag(cmd, &wait, "wait", 0, "wait this long for the holders to go")
	return a.verb(cmd, func(args []string) error {
		id, err := a.readIdentity(args[0])
		if err != nil {
			return err
		}
		already, err := attemptfence.TryFence(id)
		if errors.Is(err, attemptfence.ErrHeld) && wait > 0 {
			a.Waiting(id.Path() + " is held")
			ctx, cancel := context.WithTimeout(context.Background(), wait)
			defer cancel()
			already, err = attemptfence.Fence(ctx, id)
		}
		if errors.Is(err, attemptfence.ErrHeld) {
			a.printJSON(fenceJSON{Status: "held"})
			return exitStatus(exitHeld)
		} else if err == nil {
			a.printJSON(fenceJSON{"fenced", &already})
		}
		return err
	})
}

func (a *app) readIdentity(name string) (attemptfence.Identity, error) {
	source := a.stdin
	if name != "-" {
		path, err := a.absolute(name)
		if err != nil {
			return attemptfence.Identity{}, err
		}
		f, err := os.Open(path)
		if err != nil {
			return attemptfence.Identity{}, unreadableIdentity(err)
		}
		defer func() { _ = f.Close() }()
		source = f
	}
	const enough = 64 << 10 // more than ParseIdentity accepts, in any encoding
	data, err := io.ReadAll(io.LimitReader(source, enough))
	if err != nil {
		return attemptfence.Identity{}, unreadableIdentity(err)
	}
	if bytes.HasPrefix(data, []byte("SQLite format")) {
		return attemptfence.Identity{}, unreadableIdentity(fmt.Errorf("%s is the fence itself", name))
	}
	return attemptfence.ParseIdentity(withoutMark(data))
}

func unreadableIdentity(cause error) error {
	return &attemptfence.Error{Op: "read identity", Code: attemptfence.ErrInvalidInput,
		Err: fmt.Errorf("%w; give a file with the JSON that `fencepost fence create` printed", cause)}
}

// withoutMark drops a byte-order mark, and decodes the UTF-16 that one announces,
// which is what PowerShell's > writes.
func withoutMark(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data)%2 == 0 && bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case len(data)%2 == 0 && bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	units := make([]uint16, len(data)/2)
	_, _ = binary.Decode(data, order, units)
	return []byte(string(utf16.Decode(units[1:])))
}
