package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
)

// A predecessor is the process tree of a command whose lease has ended, and which may still be
// running.
type predecessor struct {
	file   trees.File
	record trees.Record
	// unreadable is set if the record could not be read. Nothing is known then of what the tree
	// held, so it is taken to conflict with every claim.
	unreadable error
}

func readPredecessor(file trees.File) predecessor {
	record, err := file.Read()
	return predecessor{file, record, err}
}

// records returns the files of all the trees that this host has on record for a store.
func (s *Store) records(ctx context.Context) ([]trees.File, error) {
	dirs, err := s.TreeDirs(ctx)
	if err == nil && s.Remote() != nil {
		err = s.Remote().ImportTrees(ctx, dirs)
	}
	if err != nil {
		return nil, err
	}
	return trees.List(dirs...)
}

// predecessors returns the trees that must be stopped before a new lease is used. It does not
// compare tokens, because after a restore of the store an earlier holder's can be as high as the
// new one, or higher. It skips a tree whose lease is still current, whatever its record says, since
// the store would not have granted a lease that conflicts with that.
func (s *Store) predecessors(ctx context.Context, granted Lease) ([]predecessor, error) {
	files, err := s.records(ctx)
	if err != nil {
		return nil, err
	}
	var inTheWay []predecessor
	for _, file := range files {
		// The new holder has recorded nothing yet. So a record with its token is from before the
		// store was restored, and always in the way.
		if file.Token != granted.Token {
			if p := readPredecessor(file); p.unreadable == nil && !granted.Displaces(p.record.Scope()) {
				continue
			}
			if _, err := s.Find(ctx, file.Token); err == nil {
				continue
			} else if !errors.Is(err, ErrStale) {
				return nil, err
			}
		}
		// Read the record again. If the command has ended normally meanwhile, the record is gone,
		// and the daemons that it left must not be stopped.
		if p := readPredecessor(file); !errors.Is(p.unreadable, trees.ErrNoTree) {
			inTheWay = append(inTheWay, p)
		} else if file.Token != granted.Token {
			_ = file.Remove()
		}
	}
	return inTheWay, nil
}

// running returns the tree's processes. It returns none if the record came here in a copy of
// another store, since the tree is that store's business. No processes and no error is proof that
// nothing has to be stopped.
func (p predecessor) running() ([]proctree.Process, error) {
	if p.unreadable != nil {
		return nil, p.unreadable
	}
	alive, err := p.file.Survivors(p.record)
	if err == nil && len(alive) == 0 {
		return nil, nil
	}
	if copied, copyErr := p.file.IsCopied(p.record); copied || copyErr != nil {
		return nil, copyErr
	}
	return alive, err
}

// isDraining reports whether a keeper of p's tree still waits for a server.
func (p predecessor) isDraining(keeper proctree.Process) bool {
	now, _ := p.record.Marks.Find(keeper)
	return now.IsDraining()
}

func (p predecessor) serversAtWork() string {
	return fmt.Sprintf("the command of token %d is gone, but %s", p.file.Token, cmp.Or(p.file.Servers(), errDraining.Error()))
}

// nameServers adds to a refusal what the keeper of a lease in its way is waiting for.
func (s *Store) nameServers(ctx context.Context, held *HeldError) {
	files, _ := s.records(ctx)
	for _, file := range files {
		if slices.ContainsFunc(held.Holders, func(l Lease) bool { return l.Token == file.Token }) && file.Servers() != "" {
			held.servers = predecessor{file: file}.serversAtWork() + fmt.Sprintf(" (to go on without that proof, run `fencepost break %d --why TEXT` twice)", file.Token)
		}
	}
}

// ending returns an event for the expiry of p's lease, built from p's record.
func (p predecessor) ending(successor Lease) *Event {
	claim := rules.Claim{Scope: p.record.Scope(), Tied: true}
	if p.unreadable != nil {
		claim.Scope = successor.Scope
	}
	return &Event{Event: rules.Event{Kind: rules.Expired, Token: p.file.Token, Claim: &claim}, Date: time.Now()}
}

// waive is what Break does for a lease that has ended already. If its command may still run, waive
// marks the record, so that the next claim goes on even if it cannot stop the command. If there is
// no such command, it returns stale.
func (s *Store) waive(ctx context.Context, token Token, stale error) error {
	files, err := s.records(ctx)
	if err != nil {
		return errors.Join(stale, err)
	}
	for _, file := range files {
		if file.Token != token || file.IsWaived() {
			continue
		}
		if alive, err := readPredecessor(file).running(); len(alive) > 0 || err != nil && !errors.Is(err, trees.ErrNoTree) {
			return file.Waive()
		}
	}
	return stale
}

// refuseSecondMount fails while a command is running under this same store through another file
// system, such as bindfs. The file lock that shows its keeper to be alive cannot be seen from here,
// so a claim would take the keeper for dead and end a healthy lease. This must therefore run before
// any claim.
func (s *Store) refuseSecondMount(ctx context.Context) error {
	if s.Remote() != nil {
		return nil
	}
	files, _ := s.records(ctx) // The claim or its takeover reports a store that cannot be read.
	for _, file := range files {
		p := readPredecessor(file)
		if p.unreadable != nil || !file.IsFromAnotherMount(p.record) {
			continue
		}
		if alive, err := file.Survivors(p.record); err != nil || len(alive) > 0 {
			return p.refusal(fmt.Sprintf(
				"the command of token %d uses this store through another file system, at %s, and the two do not see each other's locks; use that path, or once the command is gone, delete %s",
				file.Token, p.record.Store, file.Path()))
		}
	}
	return nil
}

func (p predecessor) refusal(why string) error {
	ended := Lease{Token: p.file.Token, Claim: rules.Claim{Scope: p.record.Scope(), Tied: true}, Seen: time.Now()}
	return &HeldError{Holders: []Lease{ended}, Unstopped: why}
}
