package keep

import (
	"fmt"
	"os"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/keeper"
)

// verify runs Options.Verify, in the keeper's process, for a command that has finished with 0.
// The exit is not yet on record, so after a crash in here the attempt is interrupted.
func verify(k *keeper.Keeper, start func() error, output string, exit *journal.Exit) {
	endTree(k)
	if !k.EndedUnasked() {
		return
	}
	if _, err := os.Lstat(output); err != nil {
		exit.Unverified = "the command did not create $FENCEPOST_OUTPUT"
		return
	}
	if err := start(); err != nil {
		exit.Unverified = fmt.Sprintf("its check cannot be started: %v", err)
		return
	}
	k.Attend(k.Tree.Exited())
	if status := k.Tree.Exit().Status; status != 0 {
		exit.Unverified = fmt.Sprintf("its check failed with status %d", status)
	}
	exit.Verified = exit.Unverified == ""
	endTree(k)
}
