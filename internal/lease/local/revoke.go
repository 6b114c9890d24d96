package local

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
)

// revokeOlder calls off every write of an earlier holder that could land on g's files.
//
//  1. The old holder logs its intent, and freezes just before the rename.
//  2. Its lease expires, and g is granted. The intent is earlier in the log, so
//     whoever sees g sees it.
//  3. This removes the temporary file, before g's holder is told anything.
//  4. The old holder wakes, and the kernel has nothing to rename.
func (s *Store) revokeOlder(g *rules.Grant) error {
	return s.revoke(s.state.Intents, func(in *rules.Intent) bool { return s.state.Fences(g, in, s.now) })
}

// revoke calls off those of the writes that which picks.
func (s *Store) revoke(intents []rules.Intent, which func(*rules.Intent) bool) error {
	for i := range intents {
		if in := &intents[i]; which(in) {
			if err := s.revokeOne(in); err != nil {
				return fmt.Errorf("a write of token %d to %s could still land, because its temporary file cannot be removed (%w); %s",
					in.Token, service.Quote(in.Target.Label), err, s.remedy(in))
			}
		}
	}
	return nil
}

// remedy says how to get past an intent that cannot be revoked.
func (s *Store) remedy(in *rules.Intent) string {
	remove := "remove " + service.Quote(staged.Temp(in.Temp).Path())
	if store, err := s.key(); err == nil && in.StorePathHash == rules.HashStorePath(store) {
		return remove
	}
	// This process sees the store at another path than the writer did, so it may be unable to tell
	// that the file is gone. Removing it may therefore not be enough.
	return fmt.Sprintf("%s, or make any claim from where the store is at %s; if that place is gone, wait until no lease is in use and delete %s",
		remove, service.Quote(in.Store), service.Quote(filepath.Join(s.dir, "log")))
}

func (s *Store) revokeOne(in *rules.Intent) error {
	store, err := s.key()
	if err != nil {
		return err
	}
	temp := staged.Temp(in.Temp)
	if err := temp.RevokePermit(s.dir); err != nil {
		return err
	}
	if in.StorePathHash == rules.HashStorePath(store) {
		return temp.Revoke()
	}
	// The writer has other names for files. Look for its directory at the same position relative to
	// the store, and then at the same absolute path.
	if way, err := filepath.Rel(in.Store, temp.Dir); err == nil && temp.RevokeIn(filepath.Join(store.Label, way)) == nil {
		return nil
	}
	return temp.RevokeIn(temp.Dir)
}

// retireIntents calls off the writes that ended leases have left in flight, and drops their
// intents. An intent that it fails on stays in the log, where the file's next holder must deal with
// it.
func (s *Store) retireIntents() {
	for _, in := range slices.Clone(s.state.Intents) {
		if g := s.state.Find(in.Token); (g == nil || !g.Renewable(s.now)) && s.revokeOne(&in) == nil {
			if _, err := s.append(&rules.Op{Kind: rules.OpDone, ID: in.Temp.ID}); err != nil {
				return
			}
		}
	}
}
