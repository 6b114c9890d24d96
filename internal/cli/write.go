package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
)

func (a *app) write() *cobra.Command {
	var named selection
	var opts service.Write
	cmd := &cobra.Command{
		Use: "write --file PATH TOKEN [flags] [-- COMMAND [ARG...]]", Short: "Replace a file, if the token is current",
		Long: `Replace the file with what stdin gives, atomically and durably, and create
missing directories. The token must hold the file or a directory above it.
Otherwise change nothing and exit with 3. If --if-sha256 refuses, the JSON has
"changed":true. The store, .git and a file that is a mount point are never
written.

With a command, write its output instead, and only if it exits with 0. Any other
status passes through. The command is not started if the token or the hash is
refused at once. An empty pipe, socket or terminal empties no file, since that
is how a failed producer looks, and a closed stdin is refused. Use </dev/null to
empty a file. With --size, input of any other length changes nothing, so a pipe
whose feeder dies halfway does no harm.

The new file keeps the old one's permissions without the set-ID bits, and its
access list. A read-only file is replaced with a warning. The owner and group
are kept where you may set them. A lost owner is reported as
"ownerChanged":true, and if the group changes, it and "others" get only what
both had. On Linux and macOS extended attributes are kept, except capabilities,
signatures and those that you may not read or set. If an access list or a
security label cannot be kept, nothing is written.`,
		Example: `  fencepost write --file schema.sql "$token" -- ./generate
  fencepost write --file notes.md --if-sha256 "$sum" "$token" <notes.new`,
	}
	cmd.Flags().StringArrayVar(&named.files, "file", nil, "the `PATH` to write")
	cmd.Flags().StringVar(&opts.IfSHA256, "if-sha256", "", "exit with 3 unless the file has this SHA-256, in `HEX`; \"none\" if it must not exist")
	size := cmd.Flags().String("size", "", "change nothing unless the content has exactly this many `BYTES`")
	var command []string
	a.tokenVerb(cmd, &named, func(c tokenCall) error {
		expect := func(content io.Reader) io.Reader { return content }
		if cmd.Flags().Changed("size") {
			want, err := strconv.ParseUint(strings.TrimSpace(*size), 10, 63)
			if err != nil {
				return usageError{fmt.Errorf("--size is %.40q, and must be a whole number of bytes", *size)}
			}
			expect = func(content io.Reader) io.Reader { return &sizedReader{from: content, want: int64(want)} }
		}
		switch badSum := service.CheckSHA256(opts.IfSHA256); {
		case len(named.files) != 1:
			return usageError{errors.New("write takes exactly one --file PATH")}
		case badSum != nil && cmd.Flags().Changed("if-sha256"):
			return fmt.Errorf("--if-sha256: %w", badSum)
		case len(command) > 0:
			return a.writeOutput(c, named.files[0], opts, command, expect)
		case wasClosed(os.Stdin):
			return usageError{errors.New("stdin is closed, so there is nothing to write; to empty the file, use </dev/null")}
		}
		return a.writeFrom(c, named.files[0], opts, expect(a.stdin))
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash > 0 { // at 0, it only comes before the token
			args, command = args[:dash], args[dash:]
			if len(command) == 0 {
				return errors.New(`the command to run is missing after "--"`)
			}
		}
		return takes("TOKEN")(cmd, args)
	}
	return cmd
}

func (a *app) writeOutput(c tokenCall, path string, opts service.Write, command []string, expect func(io.Reader) io.Reader) error {
	c.ctx = untilSignal()
	output := childproc.NewOutput(c.ctx, command)
	err := a.writeFrom(c, path, opts, expect(output))
	output.Close()
	if sig, ok := errors.AsType[interruption](context.Cause(c.ctx)); ok && err != nil {
		sig.die()
	}
	if status := output.Status(); status != 0 {
		return wrapped{commandFailure{err}, status}
	}
	return err
}

// A sizedReader fails unless it gets exactly the bytes that were announced.
type sizedReader struct {
	from      io.Reader
	want, got int64
}

func (r *sizedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	switch r.got += int64(n); {
	case r.got > r.want:
		err = service.Invalid(fmt.Errorf("the content is longer than the %d bytes of --size, so the file is unchanged", r.want))
	case r.got < r.want && errors.Is(err, io.EOF):
		err = service.Invalid(fmt.Errorf("the content ended after %d of the %d bytes of --size, so the file is unchanged", r.got, r.want))
	}
	return n, err
}

// A commandFailure is the end of a write whose command did not succeed.
type commandFailure struct{ error }

func (f commandFailure) Error() string { return f.error.Error() + "; the file is unchanged" }

func (a *app) writeFrom(c tokenCall, path string, opts service.Write, content io.Reader) error {
	type result struct {
		Written      bool   `json:"written"`
		Bytes        int64  `json:"bytes"`
		Path         string `json:"path,omitempty"`
		SHA256       string `json:"sha256,omitempty"`
		Changed      bool   `json:"changed,omitempty"`
		OwnerChanged bool   `json:"ownerChanged,omitempty"`
		reason
	}
	readOnly := staged.IsReadOnly(path)
	opts.Token, opts.Path, opts.Content = c.token, path, content
	var w service.Written
	err := c.checkProject()
	if err == nil {
		w, err = c.store.Write(c.ctx, opts)
	}
	if err == nil && readOnly {
		a.Warn("replaced " + path + ", which was read-only")
	}
	if w.OwnerChanged {
		a.Warn("the owner of " + path + " could not be kept, so the file is now yours")
	}
	return answer(a, err, "", "", func(ok bool, why reason) result {
		return result{ok, w.Bytes, w.Path, w.SHA256, errors.Is(err, service.ErrChanged), w.OwnerChanged, why}
	})
}
