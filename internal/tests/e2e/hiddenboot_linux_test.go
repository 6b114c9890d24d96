package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// withoutBootID returns a box in which an empty directory covers the one that has the boot id.
func (b *box) withoutBootID() *box {
	return b.withBinds("blind.sh", b.in("empty").dir, filepath.Dir(bootIDPath))
}

// shiftDates makes the lease log look as if its boot had started at another date.
func (b *box) shiftDates(by time.Duration) {
	segments, _ := filepath.Glob(b.path("store/log/*"))
	notes, _ := filepath.Glob(b.path("store/boots/*"))
	require.Len(b.t, notes, 1)
	var note map[string]json.RawMessage
	require.NoError(b.t, json.Unmarshal([]byte(b.read("store/boots/"+filepath.Base(notes[0]))), &note))
	for _, key := range []string{"started", "written"} {
		var date time.Time
		require.NoError(b.t, json.Unmarshal(note[key], &date))
		note[key], _ = json.Marshal(date.Add(by))
	}
	data, _ := json.Marshal(note)
	require.NoError(b.t, os.WriteFile(notes[0], data, 0o600))
	for _, path := range append(segments, notes...) {
		require.NoError(b.t, os.Chtimes(path, time.Time{}, time.Now().Add(by)))
	}
}

func TestProcessWithoutABootIDSharesTheLeasesOfTheOthers(t *testing.T) {
	host := newBox(t)
	blind := host.withoutBootID()
	first := host.run("claim --lock a --ttl 1h").ok()
	blind.run("claim --lock a").refused(3)
	blind.run("check " + first).exits(0)

	second := blind.run("claim --lock b --ttl 1h").ok()
	host.run("claim --lock b").refused(3)
	host.run("check " + first).exits(0)
	host.run("check " + second).exits(0)
	earlier, _ := strconv.Atoi(first)
	later, _ := strconv.Atoi(second)
	require.Greater(t, later, earlier+1, "it skips the tokens that a power cut could have hidden")

	blind.run("release " + first).exits(0)
	host.run("check " + first).exits(3)
	// The log still bears the host's id, which is what keeps a container out.
	host.container(anotherBoot).requireShutOut("a container's")
}

func TestProcessWithoutABootIDEndsNoLeaseOnDatesThatDisagree(t *testing.T) {
	host := newBox(t)
	blind := host.withoutBootID()
	token := host.run("claim --lock job --ttl 1h").ok()
	host.shiftDates(time.Minute)
	blind.requireShutOut("neither the same boot nor a restart")
	host.run("renew " + token).exits(0)
	blind.run("check " + token).exits(0)

	// This is a restart, unless somebody has set the date.
	const longAgo = -10 * 365 * 24 * time.Hour
	host.shiftDates(longAgo)
	blind.requireShutOut("has leases that run for")
	host.run("release " + token).exits(0)
	host.shiftDates(longAgo)
	token = blind.run("claim --lock job --ttl 1h").ok()
	host.run("check " + token).exits(0)
}

func TestSandboxWithItsOwnClockAndNoProcTakesNothingForARestart(t *testing.T) {
	host := newBox(t)
	words := unshare(t, "--mount --time --fork")
	token := host.run("claim --lock job --ttl 1h").ok()
	// The sandbox's clock starts at about zero, so its machine seems to have just started.
	uptime, err := os.ReadFile("/proc/uptime")
	require.NoError(t, err)
	seconds, _, _ := strings.Cut(string(uptime), ".")
	host.shiftDates(-time.Minute)
	args := append(words[1:], append([]string{"--boottime=-" + seconds}, sh("mount -t tmpfs none /proc && fencepost claim --lock job")...)...)
	host.finish(testhelpers.StartCmd(t, host.command(words[0], args...))).refused(1, "cannot read the boot id")
	host.run("check " + token).exits(0)
}

func TestTreeIsStoppedThoughTheBootIDIsHidden(t *testing.T) {
	host := newBox(t)
	blind := host.withoutBootID()
	ended := blind.run("attempt run --run-id left --linger 0 --", sh(`sleep 600 >/dev/null & echo $!`)...)
	require.False(t, testhelpers.Alive(host.adopt(strings.TrimSpace(ended.ok()))))

	host.run("claim --lock other").ok()
	w := blind.startWorker("run --lock job --")
	w.orphan(t)
	host.run("run --lock job --strict=false -- true").exits(0, "the boot id is hidden")
	require.False(t, testhelpers.Alive(w.pid))

	job := host.startWorker(runJob)
	job.orphan(t)
	blind.run("attempt recover job --kill --strict=false").exits(0, holdersWarning)
	require.False(t, testhelpers.Alive(job.pid))
}
