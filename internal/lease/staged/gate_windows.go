package staged

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
)

// On Windows a gate is a handle by which the temporary file is renamed. While that is open
// nobody can move or remove the file, so a rival cannot miss it: Revoke fails instead.
type gate struct{ handle windows.Handle }

// AddGate has nothing to do on Windows.
func (*File) AddGate(string) error { return nil }

// CloseGate has nothing to do on Windows.
func (Temp) CloseGate(string) error { return nil }

// Hold keeps the temporary file in its place until Commit. Call it before the last check
// that the write may land.
func (f *File) Hold() error {
	if f.gate != nil {
		return nil
	}
	err := whileBusy(func() error {
		h, err := winfile.OpenToRename(f.Temp.Path())
		if err == nil {
			f.gate = &gate{h}
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return ErrRevoked
	}
	return err
}

func (g *gate) close() { _ = windows.CloseHandle(g.handle) }
