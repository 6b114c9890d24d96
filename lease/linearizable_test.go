package lease

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

type clock = func() time.Duration

const locks = 3

// An event is one call, timed on the clock that all processes share.
type event struct {
	Do           string
	Locks        []int
	Token        Token
	Outcome      string
	Call, Return time.Duration
}

// improvise makes random calls. The file at c.Path is a notice board with the last
// token of each lock, so that processes also use one another's tokens.
func improvise(s *Store, now clock, c command) (history []event, err error) {
	board, err := os.OpenFile(c.Path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = board.Close() }()
	random, notice := rand.New(rand.NewPCG(uint64(c.Token), 0)), make([]byte, 8)
	for range c.Count {
		e := event{Do: []string{"try", "try", "check", "renew", "release", "break"}[random.IntN(6)]}
		e.Locks = random.Perm(locks)[:1+random.IntN(2)]
		if _, err := board.ReadAt(notice, int64(8*e.Locks[0])); err != nil {
			return nil, err
		}
		e.Token, e.Call = Token(binary.LittleEndian.Uint64(notice)), now()
		switch e.Do {
		case "try":
			req := request()
			for _, i := range e.Locks {
				req.Resources = append(req.Resources, Lock(fmt.Sprint(i)))
			}
			var l Lease
			l, err = s.TryAcquire(ctx, req)
			e.Token = l.Token
		case "check":
			err = s.Check(ctx, e.Token)
		case "renew":
			_, err = s.Renew(ctx, e.Token, 0)
		case "release":
			err = s.Release(ctx, e.Token)
		case "break":
			err = s.Break(ctx, e.Token, "test", "")
		}
		e.Return, e.Outcome = now(), outcomeOf(err)
		if history = append(history, e); e.Outcome == "error" {
			return nil, err
		}
		if e.Do == "try" && err == nil {
			if _, err := board.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(e.Token)), int64(8*e.Locks[0])); err != nil {
				return nil, err
			}
		}
	}
	return history, nil
}

// A ledger is what one process with a mutex would keep.
type ledger struct {
	holders [locks]Token
	last    Token
}

func (l ledger) step(e event) (bool, ledger) {
	if e.Do == "try" {
		if slices.ContainsFunc(e.Locks, func(i int) bool { return l.holders[i] != 0 }) {
			return e.Outcome == "held", l
		}
		ok := e.Outcome == "ok" && e.Token > l.last
		for _, i := range e.Locks {
			l.holders[i], l.last = e.Token, e.Token
		}
		return ok, l
	}
	if e.Token == 0 || !slices.Contains(l.holders[:], e.Token) {
		return e.Outcome == "stale", l
	}
	for i := range l.holders {
		if l.holders[i] == e.Token && (e.Do == "release" || e.Do == "break") {
			l.holders[i] = 0
		}
	}
	return e.Outcome == "ok", l
}

func TestHistoriesOfSeveralProcessesAreLinearizable(t *testing.T) {
	t.Parallel()
	w := newRealWorld(t)
	w.SegmentSize = 2 << 10
	w.put("board", string(make([]byte, 8*locks)))
	clients := []client{w.start(), w.start(), w.start(), w.start()}
	for _, c := range clients {
		c.do(command{Do: "nothing"}, "ok")
	}
	calls := testhelpers.Size(1000, 10000)
	if runtime.GOOS == "windows" {
		calls /= 10 // under Wine, each call on a file is a trip to its one server
	}
	for i, c := range clients {
		c.send(command{Do: "improvise", Path: w.path("board"), Token: Token(i), Count: calls})
	}
	var history []porcupine.Operation
	seen := map[string]bool{}
	for i, c := range clients {
		for _, e := range c.result().History {
			history = append(history, porcupine.Operation{ClientId: i, Input: e, Call: int64(e.Call), Return: int64(e.Return)})
			seen[e.Do+" "+e.Outcome] = true
		}
	}
	require.Len(t, seen, 10, "each of the five calls should both succeed and be refused")
	require.True(t, porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return ledger{} },
		Step: func(l, e, _ any) (bool, any) { return l.(ledger).step(e.(event)) },
	}, history))
}
