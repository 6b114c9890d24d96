//go:build !linux

package confine

import (
	"errors"
	"fmt"
	"runtime"
)

// CheckIsolation returns an error that matches [errors.ErrUnsupported].
func CheckIsolation() error {
	return fmt.Errorf("%w: isolation needs Linux, and this is %s", errors.ErrUnsupported, runtime.GOOS)
}

// CheckSandbox returns an error that matches [errors.ErrUnsupported].
func CheckSandbox() error {
	return fmt.Errorf("%w: a sandbox needs Linux, and this is %s", errors.ErrUnsupported, runtime.GOOS)
}

// InSandbox returns an error that matches [errors.ErrUnsupported].
func InSandbox([]string, []int, func() error) error { return CheckSandbox() }
