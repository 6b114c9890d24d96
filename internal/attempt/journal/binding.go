package journal

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// Bind binds a journal that exists to a store, unless a rival has bound it first, and notes
// the endpoints at which that store is reached.
func (j Journal) Bind(binding Binding, endpoints []string) error {
	if err := writeNote(j.dir, binding, bindingName); err != nil {
		return err
	}
	bound, err := j.Binding()
	if err == nil && bound != nil && bound.Store == binding.Store {
		var names []string
		for _, endpoint := range endpoints {
			names = append(names, endpointName(endpoint))
		}
		err = writeNote(j.dir, *bound, names...)
	}
	if err != nil {
		return err
	}
	return dirsync.Sync(j.dir)
}

// Unnoted returns those of the endpoints that Bind was never given.
func (j Journal) Unnoted(endpoints []string) []string {
	return slices.DeleteFunc(slices.Clone(endpoints), func(endpoint string) bool {
		_, err := os.Lstat(filepath.Join(j.dir, endpointName(endpoint)))
		return err == nil
	})
}

func endpointName(endpoint string) string {
	return fmt.Sprintf(".endpoint-%.16x", sha256.Sum256([]byte(endpoint)))
}
