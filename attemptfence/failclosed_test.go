//go:build unix

package attemptfence

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// snapshot describes every entry below dir.
func snapshot(t testing.TB, dir string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			entries[path] = fmt.Sprint(info.Mode(), info.Sys().(*syscall.Stat_t).Ino)
			if info.Mode().IsRegular() {
				entries[path] += string(readFile(t, path))
			}
		}
		return err
	}))
	return entries
}

func requireUnavailable(t *testing.T, id Identity, why string) {
	t.Helper()
	h, holdErr := TryAcquire(id)
	require.Nil(t, h)
	already, fenceErr := TryFence(id)
	require.False(t, already)
	for _, err := range []error{holdErr, fenceErr} {
		require.Equal(t, "unavailable", outcome("success", err), err)
		require.ErrorContains(t, err, why)
		require.ErrorContains(t, err, id.Path())
	}
}

// nestedPath leaves room to tamper with the directories above a fence.
func nestedPath(t *testing.T) string {
	dir := filepath.Join(testhelpers.TempDir(t), "outer", "inner")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	return filepath.Join(dir, "fence.sqlite")
}

func top(nested string) string { return filepath.Dir(filepath.Dir(filepath.Dir(nested))) }

type damageCase struct {
	name, why string
	damage    func(*testing.T, Identity)
}

func onPath(f func(path string) error) func(*testing.T, Identity) {
	return func(t *testing.T, id Identity) { require.NoError(t, f(id.Path())) }
}

// replaced moves a path aside, so that its inode stays taken, and puts something else there.
func replaced(suffix string, put func(path, moved string) error) func(*testing.T, Identity) {
	return func(t *testing.T, id Identity) {
		path := filepath.Join(id.Path(), suffix)
		rename(t, path, path+".moved")
		require.NoError(t, put(path, path+".moved"))
	}
}

func link(path, moved string) error { return os.Symlink(moved, path) }
func nothing(_, _ string) error     { return nil }
func fifo(path, _ string) error     { return syscall.Mkfifo(path, 0o600) }

func exactCopy(path, moved string) error {
	data, err := os.ReadFile(moved)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func givenAway(suffix string) func(*testing.T, Identity) {
	return func(t *testing.T, id Identity) {
		testhelpers.NeedRoot(t, "to act as another user")
		require.NoError(t, os.Chown(filepath.Join(id.Path(), suffix), otherUser, -1))
	}
}

func bySQL(sql string) func(*testing.T, Identity) {
	return func(t *testing.T, id Identity) { runSQL(t, id.Path(), sql) }
}

// behindTriggers changes the table, and leaves the schema as it was.
func behindTriggers(sql string) func(*testing.T, Identity) {
	return bySQL("DROP TRIGGER fence_kept; DROP TRIGGER fence_single; DROP TRIGGER fence_one_way;" +
		strings.Join([]string{sql, triggerKept, triggerSingle, triggerOneWay}, ";"))
}

func inPlace(edit func([]byte) []byte) func(*testing.T, Identity) {
	return func(t *testing.T, id Identity) { writeFile(t, id.Path(), edit(readFile(t, id.Path()))) }
}

var untrustedDirs = []damageCase{
	{"missing directory", "no such file", replaced("..", nothing)},
	{"linked directory", "symbolic link", replaced("..", link)},
	{"linked ancestor", "symbolic link", replaced("../..", link)},
	{"FIFO for a directory", "not a directory", replaced("..", fifo)},
	{"group-writable directory", "other users can write", onPath(func(p string) error { return os.Chmod(filepath.Dir(p), 0o720) })},
	{"world-writable directory", "other users can write", onPath(func(p string) error { return os.Chmod(filepath.Dir(p), 0o702|fs.ModeSticky) })},
	{"another user's directory", "belongs to user", givenAway("..")},
}

var wrongFiles = []damageCase{
	{"missing", "no such file", onPath(os.Remove)},
	{"exact copy", "replaced", replaced("", exactCopy)},
	{"symbolic link", "symbolic link", replaced("", link)},
	{"FIFO", "not a regular file", replaced("", fifo)},
	{"directory", "not a regular file", replaced("", func(p, _ string) error { return os.Mkdir(p, 0o700) })},
	{"hard link", "hard links", onPath(func(p string) error { return os.Link(p, p+".alias") })},
	{"another user's file", "belongs to user", givenAway("")},
}

var wrongContents = []damageCase{
	{"empty", "not a SQLite database", inPlace(func([]byte) []byte { return nil })},
	{"text", "not a SQLite database", inPlace(func([]byte) []byte { return bytes.Repeat([]byte("text"), 512) })},
	{"huge", "too large", onPath(func(p string) error { return os.Truncate(p, 2<<20) })},
	{"cut in the header", "not a SQLite database", inPlace(func(b []byte) []byte { return b[:50] })},
	{"cut after a page", "SQLite refuses", inPlace(func(b []byte) []byte { return b[:pageSize] })},
	{"bad page type", "", inPlace(func(b []byte) []byte { b[pageSize] = 0xff; return b })},
	{"bad free list", "corrupt", inPlace(func(b []byte) []byte { b[39] = 9; return b })},
	{"WAL mode", "WAL mode", bySQL("PRAGMA journal_mode=WAL")},
	{"user_version", "user_version is 2", bySQL("PRAGMA user_version=2")},
	{"application_id", "application_id", bySQL("PRAGMA application_id=1")},
	{"dropped trigger", "schema", bySQL("DROP TRIGGER fence_one_way")},
	{"weakened trigger", "schema", inPlace(func(b []byte) []byte { return bytes.Replace(b, []byte("IS NOT"), []byte("IS    "), 1) })},
	{"extra table", "schema", bySQL("CREATE TABLE extra (x)")},
	{"endless view", "schema", bySQL("DROP TABLE fence; CREATE VIEW fence AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n) SELECT i FROM n WHERE i < 0")},
	{"no row", "exactly one row", behindTriggers("DELETE FROM fence")},
	{"two rows", "exactly one row", behindTriggers("INSERT INTO fence SELECT * FROM fence")},
	{"other protocol", "its protocol differs", behindTriggers("UPDATE fence SET protocol = 'attempt-fence/2'")},
	{"blob for text", "its worker differs", behindTriggers("UPDATE fence SET worker = CAST(worker AS BLOB)")},
	{"unknown state", "neither open nor fenced", behindTriggers("UPDATE fence SET state = 'opened'")},
	{"null state", "neither open nor fenced", behindTriggers("UPDATE fence SET state = NULL")},
	{"log beside it", "does not belong", onPath(func(p string) error { return os.WriteFile(p+"-wal", []byte("log"), 0o600) })},
	{"FIFO for a journal", "does not belong", onPath(func(p string) error { return fifo(p+"-journal", "") })},
	{"link for a journal", "does not belong", onPath(func(p string) error { return link(p+"-journal", "elsewhere") })},
}

func TestDamagedFenceIsUnavailableAndLeftAsItIs(t *testing.T) {
	for _, cases := range [][]damageCase{untrustedDirs, wrongFiles, wrongContents} {
		for _, c := range cases {
			for _, state := range []string{stateOpen, stateFenced} {
				t.Run(c.name+"/"+state, func(t *testing.T) {
					id := createAt(t, nestedPath(t))
					if state == stateFenced {
						require.Equal(t, "closed", tryFence(id))
					}
					c.damage(t, id)
					before := snapshot(t, top(id.Path()))
					requireUnavailable(t, id, c.why)
					require.Equal(t, before, snapshot(t, top(id.Path())))
				})
			}
		}
	}
}

func TestIdentityThatDiffersInAnyFieldIsUnavailable(t *testing.T) {
	for why, change := range map[string]func(*Identity){
		"its run id differs": func(id *Identity) { id.record.RunID = "Build" },
		"its epoch differs":  func(id *Identity) { id.record.Epoch++ },
		"its worker differs": func(id *Identity) { id.record.Worker += " " },
		"its nonce differs":  func(id *Identity) { id.record.Nonce = strings.Repeat("0", 32) },
		"pinned device":      func(id *Identity) { id.record.Dev++ },
		"replaced":           func(id *Identity) { id.record.Ino++ },
	} {
		id := newFence(t)
		wrong := id
		change(&wrong)
		requireUnavailable(t, wrong, why)
		require.Equal(t, "closed", tryFence(id))
		requireUnavailable(t, wrong, why)
	}
}

func TestFenceDeletedAndRecreatedWhileHeldIsUnavailable(t *testing.T) {
	id := newFence(t)
	startHolder(t, id)
	require.NoError(t, os.Remove(id.Path()))
	successor := createAt(t, id.Path())
	requireUnavailable(t, id, "replaced")
	require.Equal(t, "closed", tryFence(successor))
	requireUnavailable(t, id, "replaced")
}

func TestNonceTellsApartFencesThatShareAPathAndAnInode(t *testing.T) {
	old := newFence(t)
	require.NoError(t, os.Remove(old.Path()))
	successor := createAt(t, old.Path())
	// Many file systems reuse the inode. This makes it certain.
	requireUnavailable(t, pinned(t, old), "its nonce differs")
	require.Equal(t, "holding", tryHold(successor))
}

func TestAnotherUserCanNeitherHoldNorFence(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	id := newFence(t)
	require.NoError(t, os.Chmod(filepath.Dir(id.Path()), 0o755))
	require.NoError(t, os.Chmod(id.Path(), 0o666))
	stranger := startActor(t, id)
	stranger.must(fmt.Sprint("become ", otherUser), "ok")
	stranger.must("hold", "unavailable")
	stranger.must("try", "unavailable")
	require.Equal(t, "closed", tryFence(id))
}

// Whatever one byte becomes, a fence that still passes has kept its state.
func TestNoDamagedByteReopensAFenceOrFakesAProof(t *testing.T) {
	id := newFence(t)
	open := readFile(t, id.Path())
	require.Equal(t, "closed", tryFence(id))
	for intact, original := range map[string][]byte{"holding": open, "refused": readFile(t, id.Path())} {
		for i := 0; i < len(original); i += testhelpers.Size(7, 1) {
			damaged := bytes.Clone(original)
			damaged[i] ^= 1 << (i % 8)
			f, err := os.OpenFile(id.Path(), os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = f.Write(damaged)
			require.NoError(t, err)
			require.NoError(t, f.Close())
			require.Contains(t, []string{intact, "unavailable"}, tryHold(id), "byte %d", i)
		}
	}
}

func FuzzFenceFile(f *testing.F) {
	id := sampleIdentity(f)
	f.Add(readFile(f, "testdata/open.sqlite"))
	f.Add(readFile(f, "testdata/fenced.sqlite"))
	f.Fuzz(func(t *testing.T, data []byte) {
		id := install(t, id, data)
		if tryHold(id) == "holding" {
			require.True(t, bytes.Contains(data, []byte(id.Nonce()+stateOpen)))
		}
		if _, err := TryFence(id); err == nil {
			require.NotEqual(t, "holding", tryHold(id))
		} else {
			require.Contains(t, []string{"unavailable", "storage"}, outcome("", err))
		}
	})
}
