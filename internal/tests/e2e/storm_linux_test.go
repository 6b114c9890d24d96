package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A storm runs many attempts against one server, and ends them at random. The server's own record
// then says whether two attempts of a run were ever at work at once.
type storm struct {
	// flags are for every wrapper. With kills, a client, a keeper or a controller may get KILL too.
	flags string
	kills bool
	// longest is the longest timeout, and work the script of an attempt that may take twice as long.
	longest time.Duration
	work    func(random *rand.Rand, seconds float64) string
}

const stormRuns = 4

func stormAttempts(t *testing.T) int {
	attempts, _ := strconv.Atoi(os.Getenv("FENCEPOST_STORM_ATTEMPTS"))
	if attempts = cmp.Or(attempts, testhelpers.Size(0, 1000)); attempts == 0 {
		t.Skip("`make storm` runs this")
	}
	return attempts
}

func (s storm) blow(t *testing.T, b *box) {
	seed, attempts := testhelpers.Seed(t), stormAttempts(t)
	t.Run("runs", func(t *testing.T) {
		for run := range stormRuns {
			t.Run(strconv.Itoa(run), func(t *testing.T) {
				t.Parallel()
				b, random := &box{t, b.dir, b.bin, b.env}, rand.New(rand.NewPCG(seed, uint64(run)))
				flags := fmt.Sprintf("--grace 0s --wait 1m %s", s.flags)
				for range attempts / stormRuns {
					s.attempt(b, fmt.Sprintf("attempt run --run-id run%d %s %s", run, flags, []string{"", "--kill"}[random.IntN(2)]), random)
				}
				b.run(fmt.Sprintf("attempt recover run%d --kill %s", run, strings.ReplaceAll(flags, "--drain 0", ""))).exits(0)
			})
		}
	})
}

func (s storm) attempt(b *box, line string, random *rand.Rand) {
	within := func(most time.Duration) time.Duration { return time.Duration(1 + random.Int64N(int64(most))) }
	line += " --timeout " + within(s.longest).String()
	wrapper := b.start(line+" --", sh(announce+s.work(random, within(2*s.longest).Seconds()))...)
	pause, victims := within(s.longest), random.IntN(16)
	greeting, started := wrapper.Next()
	if started && s.kills && victims < 8 {
		// Each handle is to one process, so a kill cannot reach another that has been given its pid.
		var family []*os.Process
		for _, field := range append(strings.Fields(greeting), strconv.Itoa(wrapper.Pid())) {
			pid, _ := strconv.Atoi(field)
			p, _ := os.FindProcess(pid)
			defer func() { _ = p.Release() }()
			family = append(family, p)
		}
		time.Sleep(pause)
		for i, p := range family {
			if victims>>i&1 != 0 {
				_ = p.Signal(syscall.SIGKILL)
			}
		}
	}
	status := wrapper.Wait()
	require.NotContains(b.t, []int{3, 5}, status, wrapper.Stderr())
	require.NotContains(b.t, wrapper.Stderr(), "unresolved")
}

func TestStormOnPostgreSQL(t *testing.T) {
	attempts := stormAttempts(t)
	// Sequences are not rolled back, so they count what was killed too.
	const schema = `create sequence starts; create sequence overlapping; select nextval('starts'), nextval('overlapping');
		create function work(run text, seconds float) returns void language sql as $$
			select nextval('starts');
			select nextval('overlapping') where not pg_try_advisory_xact_lock(hashtext(run));
			select pg_sleep(seconds) $$`
	for _, s := range []storm{{flags: "--cover postgres", kills: true}, {flags: ""}, {flags: "--drain 0", kills: true}} {
		t.Run(cmp.Or(s.flags, "only the drain, and no kills"), func(t *testing.T) {
			db := startDatabase(t)
			db.ask(schema)
			s.longest, s.work = 200*time.Millisecond, func(_ *rand.Rand, seconds float64) string {
				return fmt.Sprintf(`exec psql -qo /dev/null -c "select work('$FENCEPOST_RUN_ID', %f)"`, seconds)
			}
			s.blow(t, newSerialBox(t).using(db))
			starts, _ := strconv.Atoi(db.ask("select last_value - 1 from starts"))
			overlaps, _ := strconv.Atoi(db.ask("select last_value - 1 from overlapping"))
			s.judge(t, attempts, starts, overlaps)
		})
	}
}

func TestStormOnDocker(t *testing.T) {
	attempts := stormAttempts(t)
	for _, s := range []storm{{flags: "--cover docker", kills: true}, {flags: "--drain 0", kills: true}} {
		t.Run(s.flags, func(t *testing.T) {
			e := startEngine(t)
			b := newSerialBox(t).on(e)
			const format = `{{.TimeNano}} {{.Action}} {{index .Actor.Attributes "run"}} {{.Actor.ID}}`
			events := b.command("sh", "-c", `exec docker events --since 0 --filter event=start --filter event=die --filter event=tag --format "$0" >events`, format)
			testhelpers.StartCmd(t, events)
			s.longest, s.work = 800*time.Millisecond, func(random *rand.Rand, seconds float64) string {
				return fmt.Sprintf(`exec docker run --rm %s --label run=$FENCEPOST_RUN_ID job sleep %f`, []string{"", "-d"}[random.IntN(2)], seconds)
			}
			s.blow(t, b)
			if s.flags == "--cover docker" {
				require.Empty(t, e.must("ps -q"))
			}
			e.must("tag job last")
			testhelpers.Until(t, "the engine has told all", func() bool { return strings.Contains(b.read("events"), " tag ") })

			lines := strings.Split(strings.TrimSpace(b.read("events")), "\n")
			slices.Sort(lines)
			starts, overlaps := 0, 0
			running, dead := map[string][]string{}, map[string]bool{}
			for _, line := range lines {
				switch fields := strings.Fields(line); fields[1] {
				case "start":
					run, id := fields[2], fields[3]
					running[run] = slices.DeleteFunc(running[run], func(id string) bool { return dead[id] })
					if starts++; len(running[run]) > 0 {
						overlaps++
					}
					running[run] = append(running[run], id)
				case "die":
					dead[fields[3]] = true
				}
			}
			s.judge(t, attempts, starts, overlaps)
		})
	}
}

func (s storm) judge(t *testing.T, attempts, starts, overlaps int) {
	t.Logf("%d attempts, of which %d reached the server; %d of those overlapped an earlier one", attempts, starts, overlaps)
	require.Greater(t, starts, attempts/10, "the storm must reach the server")
	if s.flags == "--drain 0" {
		require.NotZero(t, overlaps, "the storm must be able to show an overlap")
	} else {
		require.Zero(t, overlaps)
	}
}
