package proctree

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// marksInCgroup returns marks whose group is beneath one of the test's own.
func marksInCgroup(t *testing.T) (_ Marks, parent string) {
	t.Helper()
	marks := conclusiveMarks(t)
	own, err := ownCgroup()
	if parent = testhelpers.Cgroup(t); parent == "" || err != nil {
		testhelpers.Missing(t, "control groups of version 2")
	}
	marks.Cgroup = Cgroup{Top: own.Top, Parent: filepath.Join(own.Parent, filepath.Base(parent))}
	return marks, parent
}

// startUnmarked starts a process that only its control group ties to the tree. beforeFork is
// called before each try.
func startUnmarked(t *testing.T, marks Marks, beforeFork func()) (cmd *exec.Cmd) {
	t.Helper()
	var sys syscall.SysProcAttr
	require.NoError(t, marks.StartInCgroup(&sys, func() error {
		beforeFork()
		cmd = exec.Command("sleep", "600")
		cmd.SysProcAttr = &sys
		return cmd.Start()
	}))
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd
}

func TestStoredMarksStillNameTheSameCgroup(t *testing.T) {
	data, err := os.ReadFile("testdata/marks-cgroup.json")
	require.NoError(t, err)
	var marks Marks
	require.NoError(t, json.Unmarshal(data, &marks))
	require.Equal(t, Cgroup{Top: 1, Parent: "system.slice/cron.service"}, marks.Cgroup)
	require.Equal(t, "fencepost-7e49b1c9400e0001", marks.name())
	written, err := json.Marshal(marks)
	require.NoError(t, err)
	require.JSONEq(t, string(data), string(written))
}

func TestCgroupThatIsSweptAwayDuringAStartIsMadeAgain(t *testing.T) {
	marks, parent := marksInCgroup(t)
	tries := 0
	cmd := startUnmarked(t, marks, func() {
		if tries++; tries == 1 {
			sweepCgroups(parent + "/another")
		}
	})
	require.Equal(t, 2, tries)
	requireOnly(t, marks, cmd.Process.Pid)
	require.False(t, marks.CgroupIsEmpty())

	left, err := marks.Stop(0)
	require.NoError(t, err)
	require.Empty(t, left)
	require.True(t, marks.CgroupIsEmpty())
	require.Empty(t, testhelpers.CgroupsIn(parent))
}

func TestCgroupThatCannotBeIdentifiedIsNoEvidence(t *testing.T) {
	recorded, _ := marksInCgroup(t)
	require.True(t, recorded.CgroupIsEmpty())
	for name, change := range map[string]func(*Marks){
		"none":            func(m *Marks) { m.Cgroup = Cgroup{} },
		"another boot":    func(m *Marks) { m.Boot = "another" },
		"an unknown boot": func(m *Marks) { m.Boot = "" },
		"another mount":   func(m *Marks) { m.Cgroup.Top++ },
		"above the mount": func(m *Marks) { m.Cgroup.Parent = "../missing" },
	} {
		marks := recorded
		change(&marks)
		require.False(t, marks.CgroupIsEmpty(), name)
	}
}

func TestRecordCannotHaveAnotherCgroupKilled(t *testing.T) {
	theirs, _ := marksInCgroup(t)
	bystander := startUnmarked(t, theirs, func() {})
	for _, parent := range []string{theirs.Cgroup.Parent, filepath.Join(theirs.Cgroup.Parent, theirs.name())} {
		damaged := NewMarks()
		damaged.Cgroup = Cgroup{Top: theirs.Cgroup.Top, Parent: parent}
		damaged.Kill(nil, nil)
		left, err := damaged.Stop(0)
		require.NoError(t, err)
		require.Empty(t, left)
	}
	requireOnly(t, theirs, bystander.Process.Pid)
}

func TestCgroupIsNotKilledFromInside(t *testing.T) {
	marks, _ := marksInCgroup(t)
	other := startUnmarked(t, marks, func() {})
	var sys syscall.SysProcAttr
	require.NoError(t, marks.StartInCgroup(&sys, func() error {
		stored, err := json.Marshal(marks)
		require.NoError(t, err)
		args := testhelpers.RoleArgs("kill", string(stored))
		cmd := exec.Command(args[0], args[1:]...)
		cmd.SysProcAttr = &sys
		return cmd.Run()
	}))
	testhelpers.Until(t, "the other process ends", func() bool { return !testhelpers.Alive(other.Process.Pid) })
}

// killTree takes the JSON of marks.
func killTree(args []string) error {
	var marks Marks
	err := json.Unmarshal([]byte(args[0]), &marks)
	marks.Kill(nil, nil)
	return err
}

func TestAMountThatHasGoneIsNotTakenForAnEmptyCgroup(t *testing.T) {
	marks, _ := marksInCgroup(t)
	startUnmarked(t, marks, func() {})
	gone := *lastMount.Load()
	gone.point = t.TempDir()
	lastMount.Store(&gone)
	require.False(t, marks.CgroupIsEmpty())
}
