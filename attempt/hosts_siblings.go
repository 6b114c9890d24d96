package attempt

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A host has one directory for each id that it has seen under a prefix. The others are the
// store's siblings. A sibling may be another cluster's, or this one's from before a restore
// took its id away. No attempt is started in a sibling.

// attached is a shared store, with what lists this host's directories for its prefix.
type attached struct {
	head.Store
	dirs func() ([]string, error)
}

func (s *Store) siblings() (others []journal.Journal, err error) {
	shared, ok := s.heads.(attached)
	if !ok {
		return nil, nil
	}
	dirs, err := shared.dirs()
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		if dir, err = realpath.Of(dir); err != nil {
			return nil, err
		} else if dir != s.dir {
			others = append(others, journal.In(dir))
		}
	}
	return others, nil
}

// localRuns returns the records on this host that may be a run's, with its own last. A sibling's
// are among them if it has the head e, or was used with one of the store's endpoints.
func (s *Store) localRuns(own journal.Run, e head.Entry) (runs []journal.Run, err error) {
	others, err := s.siblings()
	if err != nil {
		return nil, fmt.Errorf("look for this host's other records of the store: %w", err)
	}
	for _, other := range others {
		if run := other.Run(own.ID); setupIn(run, e) != nil || s.sharesEndpoint(other) {
			runs = append(runs, run)
		}
	}
	return append(runs, own), nil
}

func (s *Store) sharesEndpoint(other journal.Journal) bool {
	endpoints := s.heads.Endpoints()
	return len(other.Unnoted(endpoints)) < len(endpoints)
}

// isTwins reports whether a run is in a sibling that an earlier version had this store share with
// another cluster. That has the same flags, and so the id in the sibling's name, but other endpoints.
func (s *Store) isTwins(ctx context.Context, run journal.Run) (bool, error) {
	other := run.Attempt(1).Journal()
	if other == s.journal || s.sharesEndpoint(other) {
		return false, nil
	}
	id, err := s.heads.ClusterID(ctx)
	name := filepath.Base(filepath.Dir(filepath.Dir(run.Dir())))
	return strings.HasPrefix(name, fmt.Sprintf("etcd-%016x-", id)), err
}

// withoutHeads returns a store that reads only journals.
func (s *Store) withoutHeads() *Store { return &Store{dir: s.dir, journal: s.journal} }
