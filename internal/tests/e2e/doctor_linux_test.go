package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/agents/doctor"
)

// lacks returns the reason for each layer and proof that doctor finds not to work.
func (b *box) lacks(status int) map[string]string {
	b.t.Helper()
	platform := decode[doctor.Report](b.run("doctor --json").exits(status)).Platform
	require.Len(b.t, platform.Proofs, 6)
	reasons := map[string]string{}
	for _, f := range slices.Concat(platform.Layers, platform.Proofs) {
		require.Equal(b.t, f.Works, f.Reason == "", f.Name)
		if !f.Works {
			reasons[f.Name] = f.Reason
		}
	}
	return reasons
}

func newDoctorBox(t *testing.T) *box {
	b := newBox(t)
	return b.with("HOME="+b.in("home").dir, "TMPDIR="+b.in("tmp").dir)
}

func TestDoctorFindsWhatEachSandboxTakesAway(t *testing.T) {
	t.Parallel()
	refusing := func(names string) func(*box) *box { return func(b *box) *box { return b.refusing(names) } }
	noAttempts := []string{"pid-namespace", "tree", "namespace", "cgroup", "scan", "reboot", "holders"}
	for name, c := range map[string]struct {
		enter  func(*box) *box
		status int
		reason string
		lost   []string // the first has that reason
	}{
		"no limit":          {refusing("set-limit"), 0, "forbids setting it", []string{"limit-mark", "pid-namespace", "namespace", "cgroup", "scan"}},
		"no pidfd signal":   {refusing("pidfd_send_signal"), 0, "pidfd_send_signal", []string{"pidfd"}},
		"no pidfd":          {refusing("pidfd_open"), 0, "pidfd_open", []string{"pidfd", "drain", "pid-namespace", "namespace"}},
		"no socket copies":  {refusing("pidfd_getfd"), 0, "pidfd_getfd", []string{"drain"}},
		"no Landlock":       {refusing("landlock"), 0, "Landlock", []string{"landlock"}},
		"no subreaper":      {refusing("subreaper"), 1, "become a subreaper", append([]string{"subreaper"}, noAttempts...)},
		"no guard":          {refusing("ofd-lock"), 1, "not permitted", append([]string{"guard"}, noAttempts...)},
		"a container's id":  {func(b *box) *box { return b.container(anotherBoot) }, 0, "container's own", []string{"boot-id", "reboot"}},
		"the host's proc":   {func(b *box) *box { return b.inBubblewrap() }, 0, "another PID namespace", []string{"proc", "pid-namespace", "namespace", "cgroup", "scan"}},
		"a read-only store": {func(b *box) *box { b.in("store"); return b.withReadOnly("store") }, 1, "read-only", []string{"store-writable", "store-file-system"}},
	} {
		t.Run(name, func(t *testing.T) {
			host := newDoctorBox(t)
			before, inside := host.lacks(0), c.enter(host).lacks(c.status)
			require.Contains(t, inside[c.lost[0]], c.reason)
			for _, lost := range c.lost {
				require.Contains(t, inside, lost)
			}
			for name, reason := range inside {
				require.True(t, before[name] != "" || slices.Contains(c.lost, name), "%s: %s", name, reason)
			}
			host.in("tmp").requireEmpty()
		})
	}
}

func TestDoctorPrintsLayersAndProofs(t *testing.T) {
	out := newDoctorBox(t).refusing("set-limit").run("doctor").exits(0).stdout
	for _, line := range []string{`guard +yes`, `subreaper +yes`, `limit-mark +no +the limit`, `tree +yes`, `scan +no`, `holders +yes`, `warning: platform: once a keeper is killed`} {
		require.Regexp(t, `(?m)^`+line, out)
	}
}
