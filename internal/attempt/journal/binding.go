package journal

import (
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

const bindingName = ".store"

// A Binding says which shared store a journal serves. Its JSON is a stored format.
type Binding struct {
	Store string `json:"store"`
	// Since is when the journal was bound. Attempts from before may be another store's.
	Since time.Time `json:"since"`
}

// BindingPath is where the journal's Binding is kept.
func (j Journal) BindingPath() string { return filepath.Join(j.dir, bindingName) }

// Binding returns nil for a journal that is bound to no store.
func (j Journal) Binding() (*Binding, error) { return readNote[Binding](j.BindingPath()) }

// Bind binds a journal that exists to a store, unless a rival has bound it first.
func (j Journal) Bind(binding Binding) error {
	if err := writeNote(j.dir, binding, bindingName); err != nil {
		return err
	}
	return dirsync.Sync(j.dir)
}
