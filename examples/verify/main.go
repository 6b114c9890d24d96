// Verify checks the SHA-256 of its standard input in a worker process, and allows
// a retry only once the previous attempt is proven unable to write. It shows the
// three parties of an attempt, on the public API alone.
//
//	verify controller LEDGER SHA256    run one attempt
//	verify reconciler LEDGER WAIT      settle the attempt of a controller that died
//	verify worker FENCE WORKSPACE      what the controller starts
//
// The exit status is 0 for success, 3 if another attempt may still write or this
// one is fenced, and 1 for anything else.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/fencepost/fencepost/attemptfence"
)

func main() {
	roles := map[string]func(a, b string) error{"controller": control, "reconciler": reconcile, "worker": work}
	if len(os.Args) != 4 || roles[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: verify controller LEDGER SHA256 | reconciler LEDGER WAIT | worker FENCE WORKSPACE")
		os.Exit(1)
	}
	err := roles[os.Args[1]](os.Args[2], os.Args[3])
	if err == nil {
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[1], err)
	if errors.Is(err, errUnsettled) || errors.Is(err, attemptfence.ErrHeld) || errors.Is(err, attemptfence.ErrFenced) {
		os.Exit(3)
	}
	os.Exit(1)
}
