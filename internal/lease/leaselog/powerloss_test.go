package leaselog

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/testhelpers"
)

// A dispenser is the least Machine: each record takes a token, and is counted.
type dispenser struct {
	records int
	damaged bool
}

func (d *dispenser) Restore(snapshot string, _ time.Duration) error {
	*d = dispenser{records: len(snapshot)}
	return nil
}

func (d *dispenser) Apply(_ []byte, _ time.Duration, tokens *Counter) (int64, error) {
	token, ok := tokens.Take()
	if ok {
		d.records++
	}
	return token, nil
}

func (d *dispenser) Damaged()         { d.damaged = true }
func (d *dispenser) Snapshot() string { return string(make([]byte, d.records)) }

func take(l *Log[int64]) (token int64, err error) {
	for token == 0 && err == nil {
		token, err = l.Append([]byte("take"))
	}
	return token, err
}

// A machine is a computer: a disk, a boot, and the tokens that have left it.
type machine struct {
	mount
	boot      int
	untrusted bool
	granted   []int64
	fault     error
}

func newMachine(omit omission) *machine { return &machine{mount: mount{disk: newDisk(), omit: omit}} }

// open returns a log that rotates after every two tokens.
func (m *machine) open(step func() error) *Log[int64] {
	dir := m.mount
	dir.step = step
	clock := bootclock.Clock{Now: func() time.Duration { return 0 }}
	if !m.untrusted {
		clock.Boot, clock.Trusted = fmt.Sprint("boot ", m.boot), true
	}
	return New[int64](Config{Dir: &dir, Clock: clock, SegmentSize: 95, Reserve: 2}, new(dispenser))
}

// grant takes n tokens, and notes the first that is repeated or goes down.
func (m *machine) grant(l *Log[int64], n int) {
	for range n {
		floor := slices.Max(append(m.granted, 0))
		switch token, err := take(l); {
		case errors.Is(err, errStopped) || m.fault != nil:
			return
		case err != nil:
			m.fault = fmt.Errorf("wedged: %w", err)
		case token <= floor || slices.Contains(m.granted, token):
			m.fault = fmt.Errorf("repeated: token %d after %v", token, m.granted)
		default:
			m.granted = append(m.granted, token)
		}
	}
}

// A process takes tokens, one call into the file system at a time.
type process struct {
	next func() (struct{}, bool)
	kill func()
}

func (m *machine) start(tokens int) process {
	next, kill := iter.Pull(func(yield func(struct{}) bool) {
		alive := true
		m.grant(m.open(func() error {
			if alive = alive && yield(struct{}{}); !alive {
				return errStopped
			}
			return nil
		}), tokens)
	})
	next()
	return process{next, kill}
}

// run reports whether the process has more to do after that many steps.
func (p process) run(steps int) bool {
	for range steps {
		if _, more := p.next(); !more {
			return false
		}
	}
	return true
}

func (m *machine) restarted(choose func(int) int) *machine {
	after := *m
	after.disk, after.boot, after.granted = m.cutPower(choose), m.boot+1, slices.Clone(m.granted)
	return &after
}

// survivesPowerCut tries everything that a power cut could leave of m.
func (m *machine) survivesPowerCut(states *int) error {
	return everyChoice(m.omit != none, func(choose func(int) int) error {
		*states++
		after := m.restarted(choose)
		after.grant(after.open(nil), 1)
		return after.fault
	})
}

// explore freezes one process at every stride-th step and runs a second to each of its steps.
// There the power is cut, with and without the first having woken and finished.
func explore(stride int, newMachine func() *machine) (states int, err error) {
	for first, more := 0, true; more; first += stride {
		for second, further := 0, true; further; second++ {
			m := newMachine()
			a, b := m.start(3), m.start(5)
			more, further = a.run(first), b.run(second)
			b.kill()
			if err = m.survivesPowerCut(&states); err == nil {
				a.run(math.MaxInt)
				err = m.fault
			}
			if err == nil && second%testhelpers.Size(4, 1) == 0 {
				err = m.survivesPowerCut(&states)
			}
			if a.kill(); err != nil {
				return states, fmt.Errorf("after steps %d and %d: %w", first, second, err)
			}
		}
	}
	return states, nil
}

// starts are the situations that a rotation can begin in.
var starts = map[string]func(*machine) *machine{
	"a new store": func(m *machine) *machine { return m },
	"a segment that cannot be deleted": func(m *machine) *machine {
		m.stuck = 1
		m.grant(m.open(nil), 1)
		return m
	},
	"just restarted": func(m *machine) *machine {
		m.grant(m.open(nil), 3)
		return m.restarted(func(int) int { return 0 })
	},
	"no boot id": func(m *machine) *machine {
		m.untrusted = true
		m.grant(m.open(nil), 1)
		return m
	},
}

func TestPowerCutAtAnyStepRepeatsNoTokenAndWedgesNothing(t *testing.T) {
	for name, start := range starts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			states, err := explore(testhelpers.Size(5, 1), func() *machine { return start(newMachine(none)) })
			require.NoError(t, err)
			t.Logf("%d states", states)
		})
	}
}

func TestEveryStepOfRotationIsNeeded(t *testing.T) {
	for omit, c := range map[omission]struct{ start, fault string }{
		noDirectorySync: {"a new store", "wedged|repeated"},
		noOldSync:       {"a segment that cannot be deleted", "repeated"},
		creatingOpen:    {"a segment that cannot be deleted", "repeated"},
		noJump:          {"a new store", "repeated"},
		noNewSync:       {"just restarted", "wedged|repeated"},
	} {
		t.Run(string(omit), func(t *testing.T) {
			_, err := explore(1, func() *machine { return starts[c.start](newMachine(omit)) })
			require.Error(t, err)
			require.Regexp(t, c.fault, err.Error())
			t.Log(err)
		})
	}
}

func TestRandomSchedulesSurviveRepeatedPowerCuts(t *testing.T) {
	t.Parallel()
	for seed := range testhelpers.Size(1000, 200_000) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		m := newMachine(none)
		m.stuck, m.untrusted = random.Uint64N(6), seed%5 == 0
		for range 4 {
			processes := []process{m.start(6), m.start(6), m.start(6)}
			for range random.IntN(30) {
				processes[random.IntN(len(processes))].run(1 << random.IntN(6))
			}
			for _, p := range processes {
				p.kill()
			}
			m = m.restarted(random.IntN)
		}
		m.grant(m.open(nil), 1)
		require.NoError(t, m.fault, "seed %d", seed)
	}
}
