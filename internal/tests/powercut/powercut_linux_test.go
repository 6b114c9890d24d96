package powercut

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) { testhelpers.Main(m, nil) }

// Each boot checks what the last cut has left, and works on with it until the next. So cuts also
// meet recoveries, and on each new disk the making of the store.
func TestPowerCutTakesBackNothingThatWasReported(t *testing.T) {
	testhelpers.Slow(t, "cutting the power")
	const cutsPerDisk, mostCommands = 20, 16
	cuts, err := strconv.Atoi(cmp.Or(os.Getenv("FENCEPOST_POWER_CUTS"), strconv.Itoa(testhelpers.Size(8, 200))))
	require.NoError(t, err, "FENCEPOST_POWER_CUTS")
	m, random := newMachine(t), rand.New(rand.NewPCG(testhelpers.Seed(t), 0))
	took, met, lost := map[string]time.Duration{}, map[string]int{}, 0
	for done := 0; done < cuts; {
		w := newWorkload(m, random, took, met)
		m.format()
		m.boot()
		for range min(cutsPerDisk, cuts-done) {
			w.work(1 + random.IntN(mostCommands))
			m.losePower(random.IntN(3) == 0)
			done++
			m.log = append(m.log, "BOOT after cut "+strconv.Itoa(done))
			m.boot()
			if data, _ := m.disk.ReadFile("unsynced"); len(data) == 0 {
				lost++
			}
			require.NoError(t, m.disk.RemoveAll("unsynced"))
			w.check()
		}
		w.finish()
		m.losePower(false)
	}
	t.Logf("%d cuts, of which %d lost a file that was not synced; they came %v", cuts, lost, met)
	// Not all, since any program on this host may call sync(2).
	require.Greater(t, lost, cuts/2, "the cuts keep what was never synced")
}
