package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/leaserun"
	"github.com/fencepost/fencepost/internal/renewloop"
)

func (a *app) run() *cobra.Command {
	var named selection
	var claim leaserun.Claim
	var ports leaserun.PortRange
	cmd := &cobra.Command{
		Use: "run (--lock NAME | --file PATH | --port RANGE)... [flags] -- COMMAND...", Short: "Run a command under a lease",
		Long: `Claim the resources, keep the lease renewed while COMMAND and its background
work run, and release it. A daemon that has detached itself is left alone. Exit
with 3, and start nothing, if a resource is held. If the lease is lost, stop
COMMAND's processes and exit with 4.

COMMAND sees FENCEPOST_TOKEN and, where they apply, FENCEPOST_HOLDER,
FENCEPOST_SLOT (from 0) and PORT. A port is claimed as the lock port:N, and must
be free to bind. For a port beside --shared, --slots or --reentrant, nest one
run in another.`,
		Example: `  fencepost run --lock db:migrations -- npx prisma migrate deploy
  fencepost run --lock gpu --slots 4 --wait 1h -- ./train
  fencepost run --port 3000-3099 -- npm start`,
	}
	claimFlags(cmd, &named, &claim)
	cmd.Flags().Var(portRange{&ports}, "port", "claim the first free TCP port of FIRST-LAST, and export it as PORT")
	linger := lingerFlag(cmd)
	var confinement confine.Confinement
	confinementFlags(cmd, &confinement, "the claimed paths, the store")
	return a.wrapper(cmd, nil, func(_ []string, command keeper.Command) error {
		if err := a.checkConfinement(&confinement); err != nil {
			return err
		}
		command.Confinement = confinement
		if err := a.complete(&claim, named, ports.First != 0); err != nil {
			return err
		}
		if claim.Remote != nil && claim.Request.TTL < renewloop.LeastRemoteTTL {
			return usageError{fmt.Errorf("--ttl is %v, and on etcd must be at least %v, so that the command can be stopped in time", claim.Request.TTL, renewloop.LeastRemoteTTL)}
		}
		// The command must find this store, whichever directory it is in.
		if a.store != "" || a.cwd != "" || os.Getenv(storeVariable) != "" {
			command.Env = append(command.Env, storeVariable+"="+claim.Store)
		}
		command.Linger = linger()
		return passOn(leaserun.Run(command, claim, ports, a))
	})
}
