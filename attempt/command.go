package attempt

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/keeper"
)

// describe turns cmd into what a keeper runs, apart from its streams.
func describe(cmd *exec.Cmd, opts Options) (keeper.Command, error) {
	confinement, err := confine.Confinement{Sandbox: opts.Sandbox, Writable: opts.AllowWrite, Isolate: opts.Isolate}.Checked()
	if errors.Is(err, errors.ErrUnsupported) {
		return keeper.Command{}, err
	} else if err != nil {
		return keeper.Command{}, fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	command := keeper.Command{
		Confinement: confinement,

		Path: cmd.Path, Args: cmd.Args, Dir: cmd.Dir,
		Timeout: opts.Timeout, Grace: opts.grace(), Linger: orDefault(opts.Linger, keeper.ByKind), Signals: opts.Signals,
		StopSignal: opts.StopSignal, Drain: max(opts.Drain, keeper.NoDrain),
	}
	// A job that shares our process group gets our Ctrl-C, and its `kill 0` reaches us. That is
	// right only if it needs our terminal, or if this whole process is its wrapper.
	stdin, _ := cmd.Stdin.(*os.File)
	command.OwnSession = !signals.StandsIn() && !signals.IsTerminal(stdin)
	if command.Credential, err = userOf(cmd, opts); err != nil {
		return keeper.Command{}, err
	}
	if opts.Keeper != "" {
		if command.Keeper, err = exec.LookPath(opts.Keeper); err != nil {
			return keeper.Command{}, fmt.Errorf("%w: the keeper: %w", ErrInvalidInput, err)
		}
	}
	if len(cmd.Args) == 0 {
		command.Args = []string{cmd.Path}
	}
	if cmd.Env != nil || cmd.Dir != "" {
		command.Env, command.ClearEnv = cmd.Environ(), true
	}
	if opts.InWorkspace && cmd.Path != "" {
		command.Path, err = filepath.Abs(cmd.Path) // the new workspace has no program in it
	}
	return command, err
}

// userOf returns the user that cmd is to run as, or nil.
func userOf(cmd *exec.Cmd, opts Options) (*confine.Credential, error) {
	if cmd.SysProcAttr == nil {
		return nil, nil
	}
	user, ok := confine.CredentialIn(*cmd.SysProcAttr)
	if !ok {
		return nil, fmt.Errorf("%w: of the command's SysProcAttr, only Credential can be honoured", ErrInvalidInput)
	}
	if err := user.Check(); err != nil || user == nil {
		return nil, err
	}
	if cmd.Dir != "" {
		if err := user.CheckAccess(cmd.Dir); err != nil {
			return nil, fmt.Errorf("%w: the command's Dir: %w", ErrInvalidInput, err)
		}
	}
	if opts.Sandbox {
		if err := user.CheckAccess(os.TempDir()); err != nil {
			return nil, fmt.Errorf("%w: the sandbox needs a temporary directory, but %w; set TMPDIR to /tmp", ErrInvalidInput, err)
		}
	}
	return user, nil
}

// checkCommand refuses whatever in cmd cannot be honoured.
func checkCommand(cmd *exec.Cmd, opts Options) error {
	hasNUL := func(s string) bool { return strings.ContainsRune(s, 0) }
	switch {
	case cmd == nil || cmd.Path == "" && len(cmd.Args) == 0:
		return errors.New("there is no command")
	case cmd.Err != nil:
		return cmd.Err
	case cmd.Process != nil:
		return errors.New("the command has been started already")
	case cmd.Cancel != nil:
		return errors.New("the command's Cancel cannot be honoured; use exec.Command, not CommandContext, and give Run the context")
	case cmd.WaitDelay != 0:
		return errors.New("the command's WaitDelay cannot be honoured; use Options.Grace and Options.Linger")
	case hasOwnPipes(cmd):
		return errors.New("the command's StdinPipe, StdoutPipe and StderrPipe cannot be honoured; set its streams instead, as to an io.Pipe")
	case slices.ContainsFunc(slices.Concat(cmd.Args, cmd.Env, []string{cmd.Path}), hasNUL):
		return errors.New("the command's path, arguments or environment have a NUL byte")
	case cmd.Dir == "":
		return nil
	case opts.InWorkspace:
		return errors.New("the command's Dir and Options.InWorkspace are both set")
	}
	if _, err := os.Stat(cmd.Dir + "/."); err != nil {
		return fmt.Errorf("the command's Dir: %w", err)
	}
	return nil
}

// hasOwnPipes reports whether StdoutPipe or its like was called. Only Cmd.Start closes
// the child's end of such a pipe, so its reader would wait for ever. Package exec has
// no public way to ask.
func hasOwnPipes(cmd *exec.Cmd) bool {
	pipes := reflect.ValueOf(cmd).Elem().FieldByName("childIOFiles")
	return pipes.Kind() == reflect.Slice && pipes.Len() > 0
}
