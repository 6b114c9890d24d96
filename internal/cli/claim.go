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

	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/claimview"
	"github.com/fencepost/fencepost/internal/lease/eventview"
	"github.com/fencepost/fencepost/internal/lease/takeover"
	"github.com/fencepost/fencepost/lease"
)

const defaultTTL = 30 * time.Second

func resourceFlags(cmd *cobra.Command, claim *takeover.Claim) {
	cmd.GroupID = groupLeases
	cmd.Flags().StringArrayVar(&claim.Locks, "lock", nil, "a lock's `NAME`; may repeat")
	cmd.Flags().StringArrayVar(&claim.Files, "file", nil, "the `PATH` of a file or directory; may repeat")
}

func claimFlags(cmd *cobra.Command, claim *takeover.Claim) {
	resourceFlags(cmd, claim)
	durationFlag(cmd, &claim.TTL, "ttl", defaultTTL, "how long the lease lasts unless it is renewed")
	durationFlag(cmd, &claim.Wait, "wait", 0, "wait this long for a held resource")
	ownerFlag(cmd, &claim.Owner)
	cmd.Flags().StringVar(&claim.Why, "why", "", "the reason, as `TEXT` for whoever is refused")
	cmd.Flags().BoolVar(&claim.Strict, "strict", true, "give up, with exit 3, if an earlier holder's command cannot be stopped; --strict=false goes on")
	cmd.Flags().BoolVar(&claim.Shared, "shared", false, "share the resources with other --shared claims; the token cannot write")
	cmd.Flags().Var(positive{&claim.Slots, "N"}, "slots", "be one of at most N holders of the lock")
	cmd.Flags().StringVar(&claim.Holder, "holder", "", "the `ID` of whoever the lease belongs to, across processes (default: $FENCEPOST_HOLDER, else the coding agent that runs this)")
	cmd.Flags().BoolVar(&claim.Reentrant, "reentrant", false, "neither block nor be blocked by the holder's other leases")
	cmd.Flags().Var(positive{&claim.HolderPID, "PID"}, "holder-pid", "also end the lease when this process does, such as $$ for the calling shell")
}

// checkCombination refuses flags that make no sense together.
func checkCombination(claim takeover.Claim, port bool) error {
	var problem string
	switch {
	case claim.Shared && claim.Slots > 0:
		problem = "--shared and --slots cannot be combined; --shared admits any number of readers, and --slots N at most N holders"
	case port && claim.Shared:
		problem = "--port and --shared cannot be combined, since a port has one user; nest one run in another"
	case port && claim.Slots > 0:
		problem = "--port and --slots cannot be combined, since a port has one user; nest one run in another"
	case port && claim.Reentrant:
		problem = "--port and --reentrant cannot be combined, since two runs of one holder could get the same port; nest one run in another"
	case claim.Slots > 0 && len(claim.Files) > 0:
		problem = "--slots and --file cannot be combined; slots are for a --lock"
	case claim.Slots > 0 && len(claim.Locks) > 1:
		problem = "--slots takes exactly one --lock; nest one run in another"
	case claim.Reentrant && claim.Holder == "":
		problem = "--reentrant needs a holder; give --holder ID, or set " + takeover.HolderVariable
	case len(claim.Resources()) == 0 && !port:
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
// port says that a port is to be claimed with it.
func (a *app) complete(claim *takeover.Claim, port bool) (err error) {
	claim.Owner = ownerOr(claim.Owner)
	if claim.Holder == "" {
		claim.Holder = a.defaultHolder()
	}
	if err := checkCombination(*claim, port); err != nil {
		return err
	}
	if err := a.makeAbsolute(claim.Files); err != nil {
		return err
	}
	if a.url != "" {
		claim.Remote = a.etcd.Leases
		if port {
			return fmt.Errorf("%w: --port cannot be used on etcd, since a port belongs to one host; nest a run with a local store", errors.ErrUnsupported)
		}
	}
	claim.Store, err = a.storeToClaim(claim.Files...)
	return err
}

type grantJSON struct {
	OK          bool             `json:"ok"`
	Token       lease.Token      `json:"token"`
	ExpiresAtMs int64            `json:"expiresAtMs"`
	HolderID    string           `json:"holderId"`
	Holder      string           `json:"holder,omitempty"`
	Slot        *int             `json:"slot,omitempty"`
	Previous    *eventview.Event `json:"previous,omitempty"`
}

func grantOf(l lease.Lease) grantJSON {
	return grantJSON{true, l.Token, l.ExpiresAt.UnixMilli(), l.HolderID, l.Holder, claimview.Slot(l.Slots, l.Slot), eventview.Of(l.Previous)}
}

type refusalJSON struct {
	OK      bool            `json:"ok"`
	HeldBy  string          `json:"heldBy"`
	Reason  string          `json:"reason"`
	Holders []claimview.Row `json:"holders"`
}

func (a *app) claim() *cobra.Command {
	var claim takeover.Claim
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
	claimFlags(cmd, &claim)
	graceFlag(cmd, &claim.Grace)
	return a.verb(cmd, func([]string) error {
		if err := a.complete(&claim, false); err != nil {
			return err
		}
		a.tieToAgent(&claim)
		signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error to act on
		ctx := untilSignal()
		err := takeover.Acquire(ctx, claim, a, func(granted lease.Lease) error {
			a.result(grantOf(granted), tokenText(granted.Token))
			return a.broken
		})
		if caught, ok := errors.AsType[interruption](context.Cause(ctx)); ok && err != nil {
			caught.die()
		}
		if errors.Is(err, lease.ErrHeld) || errors.Is(err, keeper.ErrRefused) {
			return a.refuseClaim(err)
		}
		return err
	})
}

func (a *app) refuseClaim(err error) error {
	refusal := refusalJSON{Reason: err.Error(), Holders: []claimview.Row{}}
	if held, ok := errors.AsType[*lease.HeldError](err); ok {
		refusal.Reason, refusal.Holders = takeover.Refusal(held), claimview.Holders(held)
		if len(held.Holders) > 0 {
			refusal.HeldBy = held.Holders[0].Owner
		} else if len(held.Waiters) > 0 {
			refusal.HeldBy = held.Waiters[0].Owner
		}
	}
	return a.refuse(refusal, "", refusal.Reason)
}

// refuse prints a result that means "no", with the reason on stderr.
func (a *app) refuse(value any, text, reason string) error {
	a.result(value, text)
	a.Warn(reason)
	return exitStatus(exitHeld)
}
