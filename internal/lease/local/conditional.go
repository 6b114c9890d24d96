package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
)

// compare returns nil if the target has the SHA-256 want, or if want is empty.
func compare(ctx context.Context, want string, target rules.Key, f *staged.File) error {
	if want == "" {
		return nil
	}
	have, err := targetSHA256(ctx, f)
	var difference string
	switch {
	case err != nil:
		return writeError(target, fmt.Errorf("read it to compare its SHA-256: %w", err))
	case have == want:
		return nil
	case have == service.NoFile:
		difference = "it does not exist"
	case want == service.NoFile:
		difference = "it exists, with the SHA-256 " + have
	default:
		difference = fmt.Sprintf("its SHA-256 is %s, not %s", have, want)
	}
	return fmt.Errorf("%s has %w: %s; read it again, and make your change to what is there now", service.Quote(target.Label), service.ErrChanged, difference)
}

func targetSHA256(ctx context.Context, f *staged.File) (string, error) {
	content, err := f.OpenTarget()
	if errors.Is(err, fs.ErrNotExist) {
		return service.NoFile, nil
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }()
	_, sum, err := copyAndHash(ctx, io.Discard, content)
	return sum, err
}

// rivalPatience is how long a write waits for an earlier one to the same file before it calls that
// one off.
const rivalPatience = time.Second

// awaitEarlierWrites returns once each earlier write to target has landed or never will. It waits
// only where one of the two writes is conditional on the file's SHA-256. Tokens keep the writes of
// different holders apart, but not two writes under one token, or under one holder's reentrant
// tokens. Without the wait this could happen:
//
//  1. A logs its intent, and finds the content that it expects.
//  2. B logs its intent, and replaces the file.
//  3. A replaces the file, and B's change is lost.
//
// B sees A's intent before its own in the log. So it waits for step 3 or, if A is frozen or dead,
// makes that step fail.
func (s *Store) awaitEarlierWrites(ctx context.Context, target rules.Key, mine staged.Temp) error {
	giveUp := time.Now().Add(rivalPatience)
	for {
		gone, err := s.clearRivalWrites(mine, time.Now().After(giveUp))
		if gone || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return writeError(target, ctx.Err())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// clearRivalWrites reports whether no earlier write is left to wait for. With force, it calls off
// those that are left.
func (s *Store) clearRivalWrites(mine staged.Temp, force bool) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(); err != nil {
		return false, err
	}
	// If this write's own intent is gone, it has been called off, and there is nothing to wait for.
	position := s.state.IntentIndex(mine.ID)
	var rivals []uint64
	for _, in := range s.state.Intents[:max(position, 0)] {
		if (mine.Conditional() || staged.Temp(in.Temp).Conditional()) && in.Conflicts(&s.state.Intents[position]) {
			rivals = append(rivals, in.Temp.ID)
		}
	}
	if len(rivals) > 0 && !force {
		return false, nil
	}
	if err := s.revoke(s.state.Intents, func(in *rules.Intent) bool { return slices.Contains(rivals, in.Temp.ID) }); err != nil {
		return false, err
	}
	for _, id := range rivals {
		_, _ = s.append(&rules.Op{Kind: rules.OpDone, ID: id}) // or the next write waits for it too
	}
	return true, nil
}
