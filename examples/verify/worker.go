package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
)

// work takes a hold of its own before it writes anything, since the controller's
// ends if the controller dies. It never releases: the kernel does that at exit.
func work(fenceJSON, workspaceJSON string) error {
	fence, err := attemptfence.ParseIdentity([]byte(fenceJSON))
	if err != nil {
		return err
	}
	workspace, err := attemptworkspace.ParseRef([]byte(workspaceJSON))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if _, err := attemptfence.Acquire(ctx, fence); err != nil {
		return err
	}
	if err := attemptworkspace.Check(workspace, fence); err != nil {
		return err
	}
	if empty, err := attemptworkspace.IsEmpty(workspace); err != nil {
		return err
	} else if !empty {
		return errors.New("the workspace is not fresh")
	}

	// The copy stands for any work that leaves files behind when it is cut short.
	scratch, err := os.Create(filepath.Join(workspace.Path(), "input"))
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(scratch, hash), os.Stdin)
	if err := errors.Join(err, scratch.Close(), os.Remove(scratch.Name())); err != nil {
		return err
	}
	_, err = fmt.Printf("%x\n", hash.Sum(nil))
	return err
}
