//go:build unix

package attempt

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/testhelpers"
)

func earlierBoot(s *journal.Setup) { s.Marks.Boot = "an earlier boot" }

// rebooted returns a store on a machine that can tell a reboot from a stranger.
func rebooted(t *testing.T) *fixture {
	t.Parallel()
	marks := proctree.NewMarks()
	if marks.Boot = "an earlier boot"; !marks.EndedByReboot(os.TempDir()) {
		testhelpers.Missing(t, "a machine id and a local file system")
	}
	return newFixture(t)
}

// repin changes the device or the inode that is on record for the fence.
func repin(t *testing.T, s *journal.Setup, key string) {
	data, err := s.Fence.MarshalJSON()
	require.NoError(t, err)
	s.Fence, err = attemptfence.ParseIdentity([]byte(strings.Replace(string(data), `"`+key+`":"`, `"`+key+`":"1`, 1)))
	require.NoError(t, err)
}

func TestAfterARebootTheFenceIsStillClosed(t *testing.T) {
	f := rebooted(t)
	o := f.orphan("job", 1, earlierBoot)
	r := f.recover("job", Options{Strict: true})
	assert.Equal(t, StateInterrupted, r.State)
	assert.Equal(t, ProofReboot, r.Proof)
	assert.Equal(t, WorkspaceRemoved, r.Workspace.State)
	o.requireFenced(t)
	assert.Empty(t, f.warnings)
}

func TestAfterARebootAHolderIsBelieved(t *testing.T) {
	f := rebooted(t)
	o := f.orphan("job", 1, earlierBoot)
	holder := o.holder(t)
	assert.Equal(t, StateHeld, f.recover("job", Options{}).State)
	assert.DirExists(t, o.workspace)
	holder.Kill()
	assert.Equal(t, ProofReboot, f.recover("job", patient).Proof)
}

func TestNewDeviceNumbersAfterARebootQuarantineTheWorkspace(t *testing.T) {
	f := rebooted(t)
	o := f.orphan("job", 1, func(s *journal.Setup) { earlierBoot(s); repin(t, s, "dev") })
	r := f.recover("job", Options{Strict: true})
	assert.Equal(t, StateInterrupted, r.State)
	assert.Equal(t, ProofReboot, r.Proof)
	assert.Equal(t, WorkspaceQuarantined, r.Workspace.State)
	assert.DirExists(t, o.workspace)
}

func TestARebootExcusesNothingButADeviceNumber(t *testing.T) {
	f := rebooted(t)
	for id, edit := range map[string]func(*journal.Setup){
		"same-boot":     func(s *journal.Setup) { repin(t, s, "dev") },
		"other-machine": func(s *journal.Setup) { earlierBoot(s); repin(t, s, "dev"); s.Marks.Machine = "another" },
		"other-inode":   func(s *journal.Setup) { earlierBoot(s); repin(t, s, "dev"); repin(t, s, "ino") },
		"missing":       func(s *journal.Setup) { earlierBoot(s); require.NoError(t, os.Remove(s.Fence.Path())) },
		"corrupt":       func(s *journal.Setup) { earlierBoot(s); require.NoError(t, os.Truncate(s.Fence.Path(), 10)) },
	} {
		o := f.orphan(id, 1, edit)
		assert.Equal(t, StateUnresolved, f.recover(id, Options{}).State, id)
		assert.DirExists(t, o.workspace)
	}
}

func TestAnotherMachineOrANamelessOneIsNoReboot(t *testing.T) {
	t.Parallel()
	for _, machine := range []string{"another", ""} {
		f := newFixture(t)
		o := f.orphan("job", 1, func(s *journal.Setup) { earlierBoot(s); s.Marks.Machine = machine })
		assert.Equal(t, StateUnresolved, f.recover("job", Options{Strict: true}).State)
		if proctree.FollowsDescendants {
			assert.Equal(t, StateUnresolved, f.recover("job", Options{}).State)
		}
		assert.DirExists(t, o.workspace)
		assert.Equal(t, ProofHolders, f.recover("job", Options{Lenient: true}).Proof)
		assert.Len(t, f.warnings, 1)
	}
}
