//go:build unix

package attemptworkspace_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	root := must(filepath.EvalSymlinks(must(os.MkdirTemp("", "example"))))
	defer func() { check(os.RemoveAll(root)) }()
	fence := must(attemptfence.Create(filepath.Join(root, "fence.sqlite"), attemptfence.Owner{RunID: "build", Epoch: 1, Worker: "make"}))

	// Only a holder gets a workspace.
	hold := must(attemptfence.TryAcquire(fence))
	workspace := must(attemptworkspace.Provision(root, fence, hold))
	output := filepath.Join(workspace.Path(), "output")
	check(os.WriteFile(output, []byte("half done"), 0o600))
	check(hold.Release())

	// Dispose of it only after the fence is closed. Files are never deleted.
	must(attemptfence.TryFence(fence))
	disposal := must(attemptworkspace.Dispose(workspace))
	fmt.Printf("%s: %s\n", disposal.State, disposal.Reason)

	check(os.Remove(output))
	fmt.Println(must(attemptworkspace.Dispose(workspace)).State)
	fmt.Println(must(attemptworkspace.Dispose(workspace)).State)
	// Output:
	// quarantined: it is not empty
	// removed
	// absent
}
