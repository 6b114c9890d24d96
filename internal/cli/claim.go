package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/leaserun"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/renewloop"
)

const defaultTTL = 30 * time.Second

// A selection is what --lock, --file and --holder name.
type selection struct {
	locks, files []string
	holder       string
}

func resourceFlags(cmd *cobra.Command, named *selection) {
	cmd.GroupID = groupLeases
	cmd.Flags().StringArrayVar(&named.locks, "lock", nil, "a lock's `NAME`; may repeat")
	cmd.Flags().StringArrayVar(&named.files, "file", nil, "the `PATH` of a file or directory; may repeat")
}

func (s selection) resources() (resources []service.Resource) {
	for _, name := range s.locks {
		resources = append(resources, service.Lock(name))
	}
	for _, path := range s.files {
		resources = append(resources, service.File(path))
	}
	return resources
}

func claimFlags(cmd *cobra.Command, named *selection, claim *leaserun.Claim) {
	req := &claim.Request
	resourceFlags(cmd, named)
	durationFlag(cmd, &req.TTL, "ttl", defaultTTL, "how long the lease lasts unless it is renewed")
	durationFlag(cmd, &claim.Wait, "wait", 0, "wait this long for a held resource")
	ownerFlag(cmd, &req.Owner)
	cmd.Flags().StringVar(&req.Why, "why", "", "the reason, as `TEXT` for whoever is refused")
	cmd.Flags().BoolVar(&claim.Strict, "strict", true, "give up, with exit 3, if an earlier holder's command cannot be stopped; --strict=false goes on")
	cmd.Flags().BoolVar(&req.Shared, "shared", false, "share the resources with other --shared claims; the token cannot write")
	cmd.Flags().Var(positive{&req.Slots, "N"}, "slots", "be one of at most N holders of the lock")
	cmd.Flags().StringVar(&req.Holder, "holder", "", "the `ID` of whoever the lease belongs to, across processes (default: $FENCEPOST_HOLDER, else the coding agent that runs this)")
	cmd.Flags().BoolVar(&req.Reentrant, "reentrant", false, "neither block nor be blocked by the holder's other leases")
	cmd.Flags().Var(positive{&req.HolderPID, "PID"}, "holder-pid", "also end the lease when this process does, such as $$ for the calling shell")
}

// checkCombination refuses flags that make no sense together.
func checkCombination(named selection, req service.Request, port bool) error {
	var problem string
	switch {
	case req.Shared && req.Slots > 0:
		problem = "--shared and --slots cannot be combined; --shared admits any number of readers, and --slots N at most N holders"
	case port && req.Shared:
		problem = "--port and --shared cannot be combined, since a port has one user; nest one run in another"
	case port && req.Slots > 0:
		problem = "--port and --slots cannot be combined, since a port has one user; nest one run in another"
	case port && req.Reentrant:
		problem = "--port and --reentrant cannot be combined, since two runs of one holder could get the same port; nest one run in another"
	case req.Slots > 0 && len(named.files) > 0:
		problem = "--slots and --file cannot be combined; slots are for a --lock"
	case req.Slots > 0 && len(named.locks) > 1:
		problem = "--slots takes exactly one --lock; nest one run in another"
	case req.Reentrant && req.Holder == "":
		problem = "--reentrant needs a holder; give --holder ID, or set " + service.HolderVariable
	case len(named.locks)+len(named.files) == 0 && !port:
		problem = "nothing to claim; name a resource with --lock NAME or --file PATH"
	default:
		return nil
	}
	return usageError{errors.New(problem)}
}

func ownerFlag(cmd *cobra.Command, owner *string) {
	cmd.Flags().StringVar(owner, "owner", "", "your `NAME` (default: $FENCEPOST_OWNER, else the user's name)")
}

func ownerOr(given string) string {
	if name := cmp.Or(given, os.Getenv("FENCEPOST_OWNER")); name != "" {
		return name
	}
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
}

// complete fills in a claim's defaults and its store, and makes its paths absolute.
func (a *app) complete(claim *leaserun.Claim, named selection) (err error) {
	req, port := &claim.Request, claim.Ports.First != 0
	req.Owner = ownerOr(req.Owner)
	if req.Holder == "" {
		req.Holder = a.defaultHolder()
	}
	if err := checkCombination(named, *req, port); err != nil {
		return err
	}
	if err := a.makeAbsolute(named.files); err != nil {
		return err
	}
	req.Resources = named.resources()
	if a.url != "" && port {
		return fmt.Errorf("%w: --port cannot be used on etcd, since a port belongs to one host; nest a run with a local store", errors.ErrUnsupported)
	}
	if claim.Store, err = a.storeToClaim(named.files...); err == nil && a.url == "" && len(named.files) > 0 {
		// This store only looks on, and stays open for as long as the claim may wait.
		rival := claims.Rival{Holder: req.Holder, Owner: req.Owner, Leases: local.Open(claim.Store), Register: holders.In(claim.Store)}
		rival.TakeWhileWaiting(named.files, claim.Wait)
	}
	return err
}

type grantJSON struct {
	OK          bool               `json:"ok"`
	Token       service.Token      `json:"token"`
	ExpiresAtMs int64              `json:"expiresAtMs"`
	HolderID    string             `json:"holderId"`
	Holder      string             `json:"holder,omitempty"`
	Slot        *int               `json:"slot,omitempty"`
	Previous    *service.EventJSON `json:"previous,omitempty"`
}

func grantOf(l service.Lease) grantJSON {
	return grantJSON{true, l.Token, l.ExpiresAt().UnixMilli(), l.HolderID(), l.Holder, l.SlotJSON(), l.Previous.JSON()}
}

type refusalJSON struct {
	OK      bool          `json:"ok"`
	HeldBy  string        `json:"heldBy"`
	Reason  string        `json:"reason"`
	Holders []service.Row `json:"holders"`
}

func (a *app) claim() *cobra.Command {
	var named selection
	var claim leaserun.Claim
	takeover := service.Takeover{Listener: a}
	cmd := &cobra.Command{
		Use: "claim (--lock NAME | --file PATH)... [flags]", Short: "Claim resources, and print the token", Args: takes(),
		Long: `Claim all of the resources or none, and print the lease's token. Exit with 3 if
one is held. Nothing renews the lease: it ends after --ttl unless you do.

A TTL is from 10 ms to 7 days. A claim has up to 1,000 resources or slots, and a
store holds up to 10,000 resources. A name, owner, holder or reason has up to 1
KiB. Passwords in a reason are masked before it is stored.

If TERM, INT, HUP, QUIT, ABRT or ALRM arrives before the token is printed, claim
leaves the queue, gives back any grant and exits with 128+n. So does run before
its command starts. A token that cannot be printed is released too.

The JSON has holder and slot where they apply, and previous, an event as in
history, if the lease before died, expired or was broken. expiresAtMs is for
display only.`,
		Example: `  token=$(fencepost claim --lock db:migrations --ttl 30s)
  fencepost claim --file src/api --file go.mod --why "renaming the client" --wait 1m`,
	}
	claimFlags(cmd, &named, &claim)
	graceFlag(cmd, &takeover.Grace)
	return a.verb(cmd, func([]string) error {
		if err := a.complete(&claim, named); err != nil {
			return err
		}
		a.tieToAgent(&claim.Request)
		takeover.Lenient = !claim.Strict
		signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error to act on
		ctx := untilSignal()
		err := a.claimAndPrint(ctx, claim, takeover)
		if caught, ok := errors.AsType[interruption](context.Cause(ctx)); ok && err != nil {
			caught.die()
		}
		if errors.Is(err, service.ErrHeld) {
			return a.refuseClaim(err)
		}
		return err
	})
}

// printLimit is how long after a signal a token that is being printed may take to get out.
const printLimit = 500 * time.Millisecond

// claimAndPrint takes a lease and prints its token. If that fails, or ctx ends first, it releases
// the lease, since nobody would have the token.
func (a *app) claimAndPrint(ctx context.Context, claim leaserun.Claim, takeover service.Takeover) error {
	store, err := a.openLeases(claim.Store)
	if err != nil {
		return err
	}
	granted, err := store.Claim(ctx, claim.Request, claim.Wait, takeover)
	if errors.Is(err, service.ErrHung) {
		return err
	}
	defer func() { _ = store.Close() }()
	if err != nil {
		return err
	}
	if err = ctx.Err(); err == nil {
		printed := make(chan error, 2)
		go func() {
			a.result(grantOf(granted), tokenText(granted.Token))
			printed <- a.broken
		}()
		// Stdout may be a full pipe that nobody reads.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(printLimit, func() { printed <- ctx.Err() }) })()
		err = <-printed
	}
	if err != nil {
		_ = store.Release(ctx, granted.Token)
	}
	return err
}

func (a *app) refuseClaim(err error) error {
	refusal := refusalJSON{Reason: service.Advise(err), Holders: []service.Row{}}
	if held, ok := errors.AsType[*service.HeldError](err); ok {
		refusal.Holders = service.RowsOf(held.Holders...)
		if len(held.Holders) > 0 {
			refusal.HeldBy = held.Holders[0].Owner
		} else if len(held.Waiters) > 0 {
			refusal.HeldBy = held.Waiters[0].Owner
		}
	}
	return a.refuse(refusal, "", refusal.Reason)
}

// refuse prints the result of a verb that was refused, with the reason on stderr, and returns
// status 3.
func (a *app) refuse(value any, text, reason string) error {
	a.result(value, text)
	a.Warn(reason)
	return exitStatus(exitHeld)
}

func (a *app) run() *cobra.Command {
	var named selection
	var claim leaserun.Claim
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
	cmd.Flags().Var(portRange{&claim.Ports}, "port", "claim the first free TCP port of FIRST-LAST, and export it as PORT")
	linger := lingerFlag(cmd)
	var confinement confine.Confinement
	confinementFlags(cmd, &confinement, "the claimed paths, the store")
	return a.wrapper(cmd, nil, func(_ []string, command keeper.Command) error {
		if err := a.checkConfinement(&confinement); err != nil {
			return err
		}
		command.Confinement = confinement
		if err := a.complete(&claim, named); err != nil {
			return err
		}
		if a.url != "" && claim.Request.TTL < renewloop.LeastRemoteTTL {
			return usageError{fmt.Errorf("--ttl is %v, and on etcd must be at least %v, so that the command can be stopped in time", claim.Request.TTL, renewloop.LeastRemoteTTL)}
		}
		// The command must find this store, whichever directory it is in.
		if a.store != "" || a.cwd != "" || os.Getenv(storeVariable) != "" {
			command.Env = append(command.Env, storeVariable+"="+claim.Store)
		}
		command.Linger, command.Keeper = linger(), a.etcd.program
		return passOn(leaserun.Run(command, claim, a))
	})
}
