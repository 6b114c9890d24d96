package local

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
)

// compare returns nil if the target has the SHA-256 that is wanted, or none is.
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
	sum := sha256.New()
	_, err = io.Copy(interruptible{ctx, sum}, content)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// rivalPatience is how long a write waits for an earlier one before it calls that off.
const rivalPatience = time.Second

// outlastRivalWrites returns once each earlier write to target has landed or never
// will, if either it or this one is guarded. Tokens keep the writes of different
// holders apart, but not two under one token, or under one holder's reentrant tokens:
//
//  1. A logs its intent, and finds the content that it expects.
//  2. B logs its intent, and replaces the file.
//  3. A replaces the file, and B's change is lost.
//
// B sees A's intent before its own in the log. So it waits for step 3 or, if A is
// frozen or dead, makes that step fail.
func (s *Store) outlastRivalWrites(ctx context.Context, target rules.Key, mine staged.Temp) error {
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

// clearRivalWrites reports whether no rival is left. With force, it calls them off.
func (s *Store) clearRivalWrites(mine staged.Temp, force bool) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(); err != nil {
		return false, err
	}
	// Whoever drops this write's intent has called it off, and then it has no rivals.
	position := s.state.IntentIndex(mine.ID)
	var rivals []uint64
	for _, in := range s.state.Intents[:max(position, 0)] {
		if (mine.Guarded() || staged.Temp(in.Temp).Guarded()) && in.Conflicts(&s.state.Intents[position]) {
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

var errEmptyPipe = errors.New("the input ended with nothing in it, as when a command that feeds a pipe fails, so the file is unchanged; " +
	"to empty it, write from " + os.DevNull)

// checkEmptyInput is for content that had no bytes. It keeps that from emptying the file at
// path, unless that must have been meant.
func checkEmptyInput(content io.Reader, path string) error {
	if old, err := os.Lstat(path); !hidesFailure(content) || errors.Is(err, fs.ErrNotExist) || err == nil && old.Size() == 0 {
		return nil
	}
	return service.Invalid(errEmptyPipe)
}

// hidesFailure is true of a pipe, a socket and a terminal. Each ends in the same way
// whether the other side has finished or has died.
func hidesFailure(content io.Reader) bool {
	f, isFile := content.(fs.File)
	if !isFile {
		_, isSocket := content.(syscall.Conn)
		return isSocket
	}
	info, err := f.Stat()
	if err != nil {
		return true
	}
	null, _ := os.Stat(os.DevNull)
	// Windows does not tell one device from another.
	isNull := info.Mode()&fs.ModeCharDevice != 0 && (runtime.GOOS == "windows" || os.SameFile(info, null))
	return !info.Mode().IsRegular() && !isNull
}
