package keeper

import (
	"os"

	"github.com/fencepost/fencepost/internal/childproc"
)

// PrepareSequel must come before Start. The function that it returns starts a shell command as
// the keeper's next Tree, once the first is empty. That has the first command's environment,
// directory, confinement and deadline. It has no input, and prints to the first one's stderr.
func (k *Keeper) PrepareSequel(script string, share *os.File) (start func() error, err error) {
	useStderr, err := childproc.SetStderrAside()
	if err != nil {
		return nil, err
	}
	return func() error {
		if err := useStderr(); err != nil {
			return err
		}
		if k.Marks.Isolated { // the first namespace has ended with its tree
			if k.namespace, err = k.Marks.NewNamespace(); err != nil {
				return err
			}
		}
		tree, err := k.startConfined(k.describe("/bin/sh", []string{"sh", "-c", script}, nil, share))
		if err == nil {
			k.Tree = tree
		}
		return err
	}, nil
}
