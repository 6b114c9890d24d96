package leaselog

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// dates is a BootChecker that knows only whether the clocks agree.
type dates struct{ agree bool }

func (dates) Register() error            { return nil }
func (dates) Masked(string) bool         { return false }
func (dates) CheckOver(LastUse) error    { return nil }
func (d dates) SharesClock(LastUse) bool { return d.agree }

// withoutBootID takes a new log's boot id away.
func withoutBootID(l *Log[int64], datesAgree bool) *Log[int64] {
	l.config.Clock.Boot, l.config.Clock.Trusted, l.config.BootChecker = "", false, dates{datesAgree}
	return l
}

func TestAProcessWithoutABootIDKeepsTheLeasesAndTheLogsID(t *testing.T) {
	m := newMachine(none)
	sighted := m.roomy()
	m.grant(sighted, 2)
	blind := withoutBootID(m.roomy(), true)
	m.grant(blind, 2)
	require.Empty(t, m.newest().unsynced)
	m.grant(sighted, 1)
	require.NoError(t, m.fault)
	require.Equal(t, &dispenser{records: 5}, sighted.machine)
	require.Equal(t, "boot 0", sighted.LastUse().Boot)
	require.Equal(t, m.granted[2]+1, m.granted[3], "it skips tokens only once")
}

func TestAProcessWithoutABootIDRepeatsNoTokenWhateverTheDatesSay(t *testing.T) {
	for _, datesAgree := range []bool{true, false} {
		// The power is cut at each step of one process, while another takes tokens.
		for steps, more := 0, true; more; steps++ {
			m := newMachine(none)
			m.grant(m.open(nil), 1)
			frozen := m.start(3)
			more = frozen.run(steps)
			if steps%2 == 0 {
				m.grant(m.open(nil), 1)
			}
			frozen.kill()
			require.NoError(t, everyChoice(false, func(choose func(int) int) error {
				after := m.restarted(choose)
				after.grant(withoutBootID(after.open(nil), datesAgree), 1)
				after.grant(after.open(nil), 1)
				return after.fault
			}), "step %d", steps)
		}
	}
}

func TestABootThatWasWronglyTakenToBeOverIsNotShutOut(t *testing.T) {
	m := newMachine(none)
	m.grant(m.roomy(), 1)
	m.grant(withoutBootID(m.roomy(), false), 1)
	m.grant(m.roomy(), 1)
	require.NoError(t, m.fault)
}
