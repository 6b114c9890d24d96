// Package trees keeps a record, in a store, of each command that runs under a lease. The record
// says how to find the command's whole process tree, so that the lease's next holder can stop it.
package trees

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/sys/process"
)

const format = "lease-tree/1"

// A Record says that a command may be running under the token that is its file's name. Its JSON, on
// one line, is a stored format. A record of version 165fe8a has only the first four fields.
type Record struct {
	Format string `json:"format"`
	// Store is the path at which the keeper had the store.
	Store     string         `json:"store"`
	Marks     proctree.Marks `json:"marks"`
	Resources []rules.Key    `json:"resources"`

	// Granted is what the lease was for, as the store's log has it.
	Granted *rules.Scope `json:"granted,omitempty"`
	// StoreInode tells the keeper's store from a later one at the same path.
	StoreInode rules.Inode `json:"storeInode,omitzero"`
	// Keeper is set where the system ends a tree with its keeper, as Windows does.
	Keeper process.Identity `json:"keeper,omitzero"`
}

// checksumKey starts the last member of a record, a CRC-32 of all that precedes it.
const checksumKey = `,"crc32":`

var (
	errCutShort = errors.New("its record is cut short")
	errDamaged  = errors.New("its record is damaged, or in a format that this version does not know")
)

func withChecksum(members []byte) []byte {
	return fmt.Appendf(slices.Clip(members), "%s\"%08x\"}\n", checksumKey, crc32.ChecksumIEEE(members))
}

func (r Record) encode() ([]byte, error) {
	object, err := json.Marshal(r)
	return withChecksum(bytes.TrimSuffix(object, []byte("}"))), err
}

func decode(line []byte) (Record, error) {
	if !bytes.HasSuffix(line, []byte("\n")) {
		return Record{}, errCutShort
	}
	var r Record
	if json.Unmarshal(line, &r) != nil || r.Format != format || r.Marks.ID == 0 || len(r.Resources) == 0 {
		return Record{}, errDamaged
	}
	end := bytes.LastIndex(line, []byte(checksumKey))
	if end < 0 && r.Granted != nil || end >= 0 && !bytes.Equal(line, withChecksum(line[:end])) {
		return Record{}, errDamaged
	}
	return r, nil
}

// Scope returns what the tree's lease was for.
//
// A record of version 165fe8a has no hash of the store's path. Its files still have the names that
// it gives, unless the store or one of their directories has moved. In that case it gets a hash
// that matches no store, so that it conflicts with a claim on any file.
func (r Record) Scope() rules.Scope {
	if r.Granted != nil {
		return *r.Granted
	}
	scope := rules.Scope{Keys: r.Resources}
	for _, key := range r.Resources {
		if key.Kind != rules.KindFile {
			continue
		}
		store, storeErr := resolve.Path(r.Store)
		dir, dirErr := resolve.Path(filepath.Dir(key.Label))
		if storeErr != nil || dirErr != nil || dir.Label != filepath.Dir(key.Label) {
			scope.StorePathHash = rules.HashStorePath(rules.Key{}) // no store is at the empty path
			break
		}
		scope.StorePathHash = rules.HashStorePath(store)
	}
	return scope
}
