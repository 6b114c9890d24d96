package succession

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
)

// A predecessor is a tree whose lease has ended, and which may still run.
type predecessor struct {
	file   trees.File
	record trees.Record
	// unreadable, if set, is why there is no record. The tree may then have held anything.
	unreadable error
}

func read(file trees.File) predecessor {
	record, err := file.Read()
	return predecessor{file, record, err}
}

// records returns the files of all the trees that this host has on record for a store.
func records(ctx context.Context, store backend.Backend) ([]trees.File, error) {
	dirs, err := store.TreeDirs(ctx)
	if err != nil {
		return nil, err
	}
	var all []trees.File
	for _, dir := range dirs {
		files, err := trees.List(dir)
		if err != nil {
			return nil, err
		}
		all = append(all, files...)
	}
	return all, nil
}

// predecessors returns the trees that a grant leaves no room for. Their tokens may be as high
// as its own or higher, if the store was restored. A tree whose lease still stands is no
// predecessor, whatever its record says: the store would not have made the grant.
func predecessors(ctx context.Context, store backend.Backend, granted backend.Lease) ([]predecessor, error) {
	files, err := records(ctx, store)
	if err != nil {
		return nil, err
	}
	var inTheWay []predecessor
	for _, file := range files {
		// The new holder has recorded nothing yet, so a record with its token is an older one's.
		if file.Token != granted.Token {
			if p := read(file); p.unreadable == nil && !granted.Displaces(p.record.Scope()) {
				continue
			}
			if _, err := store.Find(ctx, file.Token); err == nil {
				continue
			} else if !errors.Is(err, backend.ErrStale) {
				return nil, err
			}
		}
		// Read it again. A command that has ended well meanwhile may leave its daemons running.
		if p := read(file); !errors.Is(p.unreadable, trees.ErrNoTree) {
			inTheWay = append(inTheWay, p)
		} else if file.Token != granted.Token {
			_ = file.Remove()
		}
	}
	return inTheWay, nil
}

// running returns the tree's processes, unless they belong to another store. No process
// and no error is proof that there is none.
func (p predecessor) running() ([]childproc.Process, error) {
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

// ending says what p's record can of the end of its lease.
func (p predecessor) ending(successor backend.Lease) *backend.Event {
	ask := rules.Ask{Scope: p.record.Scope(), Tied: true}
	if p.unreadable != nil {
		ask.Scope = successor.Scope
	}
	return &backend.Event{Event: rules.Event{Kind: rules.Expired, Token: p.file.Token, Ask: &ask}, Date: time.Now()}
}

// Break ends a lease. If that has ended already and its command may still run, it lets the
// next claim go on even if it cannot stop that command.
func Break(ctx context.Context, store backend.Backend, broken rules.Breakage) error {
	answer := store.Break(ctx, broken)
	if !errors.Is(answer, backend.ErrStale) {
		return answer
	}
	files, err := records(ctx, store)
	if err != nil {
		return errors.Join(answer, err)
	}
	for _, file := range files {
		if file.Token != broken.Token || file.IsWaived() {
			continue
		}
		if alive, err := read(file).running(); len(alive) > 0 || err != nil && !errors.Is(err, trees.ErrNoTree) {
			return file.Waive()
		}
	}
	return answer
}

// refuseSecondMount fails while a command runs under this same store through another
// file system. It must come before any claim: the lock that shows the command's
// keeper alive is not seen from here, so the claim would end a healthy lease.
func refuseSecondMount(ctx context.Context, store backend.Backend) error {
	if backend.IsRemote(store) {
		return nil
	}
	files, _ := records(ctx, store) // The claim or its takeover reports a store that cannot be read.
	for _, file := range files {
		p := read(file)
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
	ended := backend.Lease{Token: p.file.Token, Ask: rules.Ask{Scope: p.record.Scope(), Tied: true}}
	return &backend.HeldError{Holders: []backend.Lease{ended}, Unstopped: why}
}
