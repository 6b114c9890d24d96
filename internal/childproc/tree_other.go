//go:build !linux

package childproc

import (
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// Tether does nothing. On Windows a tree ends with its keeper anyway, and macOS has no way.
func (*Tree) Tether() (fd int, err error) { return 0, nil }

// ShareTether does nothing.
func ShareTether(_, _, _ int) (letGo func()) { return func() {} }

// A Namespace cannot be had on this system.
type Namespace struct{}

// NewNamespace returns an error that matches [errors.ErrUnsupported].
func NewNamespace(proctree.Marks, *confine.Credential) (*Namespace, error) {
	return nil, confine.CheckIsolation()
}

// Close does nothing.
func (*Namespace) Close() {}
