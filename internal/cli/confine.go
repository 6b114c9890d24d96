package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// confinementFlags adds the flags that confine a command. writable names what its sandbox
// allows without being asked.
func confinementFlags(cmd *cobra.Command, c *confine.Confinement, writable string) {
	cmd.Flags().BoolVar(&c.Sandbox, "sandbox", false, "let the command write only to "+writable+" and a private TMPDIR")
	cmd.Flags().StringArrayVar(&c.Writable, "allow-write", nil, "with --sandbox, also let it write to `PATH`; may repeat")
	cmd.Flags().BoolVar(&c.Isolate, "isolate", false, "run the command in a PID namespace of its own, which no process outlives")
}

// checkConfinement refuses flags that cannot be honoured, before anything is created.
func (a *app) checkConfinement(c *confine.Confinement) (err error) {
	if len(c.Writable) > 0 && !c.Sandbox {
		return usageError{errors.New("--allow-write needs --sandbox; without that, the command can write anywhere")}
	}
	if err := a.makeAbsolute(c.Writable); err != nil {
		return err
	}
	*c, err = c.Checked()
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w: %w", service.ErrInvalidInput, err)
	}
	return err
}
