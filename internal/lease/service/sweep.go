package service

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/trees"
)

// A run that is killed with its keeper leaves its tree's record, and in a remote store its lease too.
// A takeover removes those, but only if somebody claims the same resources again.

const (
	// A sweep looks at no more trees than mostSwept, and at no further one after sweepTime. Each run
	// adds at most one, so a few are enough.
	mostSwept = 8
	sweepTime = 100 * time.Millisecond
	// keptOverdue is how many of this host's newest overdue leases stay in a remote store. There
	// only the lease itself warns the next holder that work may be half done.
	keptOverdue = 16
)

// SweepTrees removes what a few killed runs have left on record in dirs, which are those of TreeDirs.
// It stops no process, and removes nothing of a tree that is not proven to be gone. What it fails to do
// is left to a later call.
func (s *Store) SweepTrees(ctx context.Context, dirs []string) {
	files, _ := trees.List(dirs...)
	if len(files) == 0 {
		return
	}
	leases, _, err := s.backend.Status(ctx)
	if err != nil {
		return
	}
	spared, overdue := s.sortOut(leases, files)
	files = slices.DeleteFunc(files, func(f trees.File) bool { return spared[f.Token] })
	// The choice is random, so that records which have to stay cannot keep the others from their turn.
	rand.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	began := time.Now()
	for _, file := range files[:min(len(files), mostSwept)] {
		if s.sweep(ctx, file, overdue[file.Token]); time.Since(began) > sweepTime {
			return
		}
	}
}

// sortOut returns the tokens whose records need no look, and those of a remote store's overdue leases.
func (s *Store) sortOut(leases []Lease, files []trees.File) (spared, overdue map[Token]bool) {
	spared, overdue = map[Token]bool{}, map[Token]bool{}
	for _, l := range leases {
		overdue[l.Token] = s.Remote() != nil && l.Tied && l.Left <= 0
		spared[l.Token] = !overdue[l.Token]
	}
	var ours []Token
	for _, file := range files {
		if overdue[file.Token] {
			ours = append(ours, file.Token)
		}
	}
	slices.Sort(ours)
	for _, token := range ours[max(len(ours)-keptOverdue, 0):] {
		spared[token] = true
	}
	return spared, overdue
}

// sweep removes the record last, since nothing else leads to the rest.
func (s *Store) sweep(ctx context.Context, file trees.File, evict bool) {
	record, err := file.Read()
	if err != nil || file.Servers() != "" { // The next holder must hear that a server may be at work.
		return
	}
	if alive, err := file.Survivors(record); err != nil || len(alive) > 0 {
		return
	}
	if record.Marks.BootIsOver() && !record.Marks.EndedByReboot(file.Store) {
		return // That boot may be another machine's, which shares this directory and still needs the record.
	}
	if evict && s.Remote().EvictTree(ctx, file.Token, record.Marks) != nil || record.Marks.RemoveTempDir() != nil {
		return
	}
	// A store that was restored can have given the token to another run meanwhile.
	if now, err := file.Read(); err == nil && now.Marks.ID == record.Marks.ID {
		_ = file.Remove()
	}
}
