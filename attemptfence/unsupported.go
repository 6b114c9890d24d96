//go:build !unix

package attemptfence

import (
	"errors"
	"fmt"
	"os"
	"runtime"
)

type session struct{}

func create(path string, _ Owner) (Identity, error) { return Identity{}, unsupported(opCreate, path) }
func acquire(id Identity) (*session, error)         { return nil, unsupported(opHold, id.Path()) }
func closeFence(id Identity) (bool, error)          { return false, unsupported(opFence, id.Path()) }
func (*session) share() (*os.File, error)           { return nil, unsupported(opShare, "") }
func (*session) release() error                     { return unsupported(opRelease, "") }

func unsupported(op, path string) error {
	return &Error{Op: op, Path: path, Code: ErrUnavailable, Err: fmt.Errorf("%w on %s", errors.ErrUnsupported, runtime.GOOS)}
}
