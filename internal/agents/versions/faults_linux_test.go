package versions

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{"act": func(args []string) error {
		p := projectIn(nil, args[1])
		return testhelpers.Traced(func() string {
			switch args[0] {
			case "look":
				return fmt.Sprint(p.LookAtAll(p.Suspect(nil)))
			case "save":
				return fmt.Sprint(p.Save(byAuthor, p.file("b")))
			case "restore":
				return fmt.Sprint(p.restore("a"))
			}
			return fmt.Sprint(p.prune(0))
		})
	}})
}

// endangered returns a project in which an edit of a was just destroyed, b is not saved yet, and old has expired.
func endangered(t *testing.T) project {
	p := projectIn(t, testhelpers.TempDir(t))
	p.edit("old", "expired")
	require.NoError(t, os.Remove(p.file("old")))
	require.Empty(t, p.Save(byAuthor, p.file("old")))
	require.NoError(t, os.Chtimes(p.historyPath(p.file("old")), time.Time{}, time.Now().Add(-2*MaxAge)))
	p.edit("a", "an edit")
	p.write("a", "ruined")
	p.write("b", "new")
	return p
}

func TestAKillOrAFullDiskAtAnyStepLosesNoVersionAndNoNotice(t *testing.T) {
	t.Parallel()
	for _, act := range []string{"look", "save", "restore", "prune"} {
		t.Run(act, func(t *testing.T) {
			t.Parallel()
			_, steps := testhelpers.TraceSteps(t, "", "act", act, endangered(t).dir)
			for i, step := range steps {
				if !testhelpers.Full() && os.Getenv("CI") == "" && i%8 != 0 {
					continue
				}
				for _, fault := range []string{"signal=KILL", "error=ENOSPC"} {
					p := endangered(t)
					said, _ := testhelpers.TraceSteps(t, step.Inject(fault), "act", act, p.dir)
					p.contents("old")
					if said == "[]" && act == "save" {
						require.Equal(t, []string{"new"}, p.contents("b"), step.Line)
					}
					require.Empty(t, p.LookAtAll(p.Suspect(nil)), step.Line)
					require.Subset(t, p.contents("a"), []string{"ruined", "an edit"}, step.Line)
					if p.read("a") != "an edit" {
						require.NotEqual(t, "<nil> restore", said+" "+act, step.Line)
						require.Equal(t, "ruined", p.read("a"), step.Line)
						losses, err := p.TakeLosses(author)
						require.NoError(t, err)
						require.Len(t, losses, 1, "%s %s", fault, step.Line)
					}
					require.NoError(t, p.prune(lockPatience))
					for name := range p.sizes(contentDir) {
						require.Len(t, name, 64, "a draft is left")
					}
				}
			}
		})
	}
}

func TestEachUserOfAStoreHasVersionsOfTheirOwnAndRootHasTheOwners(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as several users")
	const owner, other = 61001, 61002
	p := newProject(t)
	require.NoError(t, os.Mkdir(p.store(), 0o700))
	require.NoError(t, os.Chown(p.store(), owner, owner))
	require.NoError(t, os.Chmod(p.store(), 0o770|os.ModeSetgid))
	require.NoError(t, os.Chmod(p.dir, 0o755))
	p = projectIn(t, p.dir)
	p.edit("b", "for all to read")
	p.walk(func(path string, info fs.FileInfo) {
		assert.EqualValues(t, owner, info.Sys().(*syscall.Stat_t).Uid, path)
	})
	require.NoError(t, os.WriteFile(p.file("secret"), []byte("root's"), 0o600))
	require.ErrorContains(t, p.Save(byAuthor, p.file("secret"))[0], "may not read it")

	program, err := os.ReadFile(testhelpers.RoleArgs("act")[0])
	require.NoError(t, err)
	require.NoError(t, testhelpers.WriteProgram(p.file("test"), program, 0o755))
	cmd := exec.Command(p.file("test"), testhelpers.RoleArgs("act", "save", p.dir)[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: other, Gid: owner}}
	testhelpers.StartCmd(t, cmd).Expect("[]")
	info, err := os.Stat(fmt.Sprint(p.path(), "-", other))
	require.NoError(t, err)
	require.EqualValues(t, 0o700, info.Mode().Perm())
}
