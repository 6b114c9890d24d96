package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
)

// control runs one attempt. It may die at any line: everything is recorded before
// it is used, so the reconciler can always finish.
func control(ledger, want string) error {
	a, err := nextAttempt(ledger)
	if err != nil {
		return err
	}
	fence, err := attemptfence.Create(filepath.Join(a.dir, "fence.sqlite"), attemptfence.Owner{RunID: "verify", Epoch: a.epoch, Worker: "sha256"})
	if err != nil {
		return err
	}
	if _, err := recordJSON(a, fenceRecord, fence); err != nil {
		return err
	}
	hold, err := attemptfence.TryAcquire(fence)
	if err != nil {
		return err
	}
	got, workErr := runWorker(a, fence, hold)
	if err := hold.Release(); err != nil {
		return err
	}
	if workErr == nil && got != want {
		workErr = fmt.Errorf("the input's SHA-256 is %s", got)
	}

	// The worker's exit proves nothing about other holders. Closing the fence does.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if _, err := attemptfence.Fence(ctx, fence); err != nil {
		return errors.Join(workErr, err)
	}
	verdict := "verified"
	if workErr != nil {
		verdict = "failed"
	}
	return errors.Join(workErr, a.settle(verdict))
}

// runWorker returns the worker's answer, if the attempt was held all the while.
func runWorker(a attempt, fence attemptfence.Identity, hold *attemptfence.Hold) (string, error) {
	workspace, err := attemptworkspace.Provision(a.dir, fence, hold)
	if err != nil {
		return "", err
	}
	workspaceJSON, err := recordJSON(a, workspaceRecord, workspace)
	if err != nil {
		return "", err
	}
	fenceJSON, err := fence.MarshalJSON()
	if err != nil {
		return "", err
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if err := attemptworkspace.CheckHold(fence, hold); err != nil {
		return "", err
	}
	worker := exec.Command(self, "worker", string(fenceJSON), string(workspaceJSON))
	worker.Stdin, worker.Stderr = os.Stdin, os.Stderr
	answer, err := worker.Output()
	if err != nil {
		return "", fmt.Errorf("the worker failed: %w", err)
	}
	return strings.TrimSpace(string(answer)), attemptworkspace.CheckHold(fence, hold)
}

func recordJSON(a attempt, name string, value json.Marshaler) ([]byte, error) {
	data, err := value.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return data, a.record(name, data)
}
