//go:build !linux

package confine

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/fencepost/fencepost/internal/sys/landlock"
)

// CheckIsolation returns an error that matches [errors.ErrUnsupported].
func CheckIsolation() error {
	return fmt.Errorf("%w: isolation needs Linux, and this is %s", errors.ErrUnsupported, runtime.GOOS)
}

// InSandbox returns an error that matches [errors.ErrUnsupported].
func InSandbox([]string, []int, func() error) error { return landlock.Check() }
