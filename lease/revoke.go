package lease

import (
	"fmt"
	"path/filepath"
	"slices"
)

// revokeOlder calls off every write of an earlier holder that could land on g's files.
//
//  1. The old holder logs its intent, and freezes just before the rename.
//  2. Its lease expires, and g is granted. The intent is earlier in the log, so
//     whoever sees g sees it.
//  3. This removes the temporary file, before g's holder is told anything.
//  4. The old holder wakes, and the kernel has nothing to rename.
func (s *Store) revokeOlder(g *grant) error {
	if g.view == 0 {
		return nil
	}
	return s.revoke(func(in *intent) bool {
		return in.token < g.token && (in.view != g.view || g.overlaps(in.target))
	})
}

func (s *Store) revoke(which func(*intent) bool) error {
	for i := range s.state.intents {
		if in := &s.state.intents[i]; which(in) {
			if err := s.revokeOne(in); err != nil {
				return fmt.Errorf("a write of token %d to %s could still land, because its temporary file cannot be removed (%w); %s",
					in.token, quote(in.target.Label), err, s.remedy(in))
			}
		}
	}
	return nil
}

// remedy says how to get past an intent that cannot be revoked.
func (s *Store) remedy(in *intent) string {
	remove := "remove " + quote(in.temp.Path())
	if in.view == s.seen.sum {
		return remove
	}
	// From here its absence may prove nothing, so removing it may not be enough.
	return fmt.Sprintf("%s, or make any claim from where the store is at %s; if that place is gone, wait until no lease is in use and delete %s",
		remove, quote(in.store), quote(filepath.Join(s.dir, "log")))
}

func (s *Store) revokeOne(in *intent) error {
	view, err := s.view()
	if err != nil {
		return err
	}
	if in.view == view {
		return in.temp.Revoke()
	}
	// The writer has other names for files. Try the same way from the store, and then the same path.
	store, err := s.key()
	if err != nil {
		return err
	}
	if way, err := filepath.Rel(in.store, in.temp.Dir); err == nil && in.temp.RevokeIn(filepath.Join(store.Label, way)) == nil {
		return nil
	}
	return in.temp.RevokeIn(in.temp.Dir)
}

// retireIntents clears away the writes that ended leases left in flight. Whatever
// it fails to clear stays in the log, and is revoked by whoever it concerns.
func (s *Store) retireIntents() {
	for _, in := range slices.Clone(s.state.intents) {
		if g := s.state.find(in.token); (g == nil || !g.renewable(s.now)) && s.revokeOne(&in) == nil {
			if _, err := s.append(&op{kind: opDone, id: in.temp.ID}); err != nil {
				return
			}
		}
	}
}
