package versions

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const author = "claude:one@1"

// A project is a directory with a store in it.
type project struct {
	testing.TB
	Store
	dir string
}

func projectIn(t testing.TB, dir string) project {
	return project{t, In(filepath.Join(dir, ".fencepost")), dir}
}

func newProject(t *testing.T) project {
	t.Parallel()
	return projectIn(t, testhelpers.TempDir(t))
}

func (p project) file(name string) string { return filepath.Join(p.dir, name) }

func (p project) write(name, content string) {
	require.NoError(p, os.WriteFile(p.file(name), []byte(content), 0o644))
}

func (p project) read(name string) string {
	content, err := os.ReadFile(p.file(name))
	require.NoError(p, err)
	return string(content)
}

func byAuthor(string) Cause { return Cause{How: Edit, By: author, Seen: true} }

func (p project) edit(name, content string) {
	p.Helper()
	p.write(name, content)
	require.Empty(p, p.Save(byAuthor, p.file(name)))
}

// contents returns all versions of a file, newest first, and fails if one cannot be read.
func (p project) contents(name string) (contents []string) {
	p.Helper()
	list, damaged, err := p.Store.Log(p.file(name))
	require.NoError(p, err)
	require.Zero(p, damaged)
	for _, v := range list {
		content, err := p.Show(v.ID)
		require.NoError(p, err)
		contents = append(contents, string(content))
	}
	return contents
}

func (p project) restore(name string, ids ...string) error {
	_, err := p.Restore(Request{Paths: []string{p.file(name)}, IDs: ids, Override: true})
	return err
}

func (p project) walk(each func(path string, info fs.FileInfo)) {
	require.NoError(p, filepath.Walk(p.path(), func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			each(path, info)
		}
		return err
	}))
}

func (p project) size() (bytes int64) {
	p.walk(func(_ string, info fs.FileInfo) {
		if !info.IsDir() {
			bytes += info.Size()
		}
	})
	return bytes
}

func TestAContentIsStoredOnceCompressedAndPrivate(t *testing.T) {
	p := newProject(t)
	require.NoError(t, os.Mkdir(p.store(), 0o700))
	require.NoError(t, os.Chmod(p.store(), 0o777|os.ModeSetgid))
	text := strings.Repeat("a line of a source file\n", 10000)
	for _, name := range []string{"a", "b", "a"} {
		p.edit(name, text)
	}
	require.Equal(t, []string{text}, p.contents("a"))
	require.Len(t, p.sizes(contentDir), 1)
	require.Less(t, p.size(), int64(len(text)/10))
	testhelpers.SkipOnWindows(t, "it has no modes")
	p.walk(func(path string, info fs.FileInfo) { assert.Zero(t, info.Mode()&0o077, path) })
}

func TestADamagedVersionIsReportedAndNeverRestored(t *testing.T) {
	t.Parallel()
	flip := func(path string) {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		data[len(data)-3] ^= 1
		require.NoError(t, os.WriteFile(path, data, 0o600))
	}
	content := func(p project, text string) string { return p.path(contentDir, Digest([]byte(text))) }
	for name, damage := range map[string]func(project){
		"a bit of the content":  func(p project) { flip(content(p, "second")) },
		"a missing content":     func(p project) { require.NoError(t, os.Remove(content(p, "second"))) },
		"an empty content":      func(p project) { require.NoError(t, os.Truncate(content(p, "second"), 0)) },
		"another sound content": func(p project) { require.NoError(t, os.Rename(content(p, "other"), content(p, "second"))) },
		"a bit of the record":   func(p project) { flip(p.historyPath(p.file("a"))) },
	} {
		p := projectIn(t, testhelpers.TempDir(t))
		p.edit("b", "other")
		p.edit("a", "first")
		p.edit("a", "second")
		list, _, err := p.Store.Log(p.file("a"))
		require.NoError(t, err)
		damage(p)
		p.write("a", "ruined")
		require.ErrorIs(t, p.restore("a"), ErrDamaged, name)
		require.Error(t, p.restore("a", list[0].ID), name)
		_, err = p.Show(list[0].ID)
		require.Error(t, err, name)
		require.Equal(t, "ruined", p.read("a"))

		require.NoError(t, p.restore("a", list[1].ID), name)
		p.edit("a", "second")
		p.write("a", "ruined")
		require.NoError(t, p.restore("a"), "saving a content again mends it")
		require.Equal(t, "second", p.read("a"))
	}
}

func TestALineThatAKillCutsShortIsNoDamage(t *testing.T) {
	p := newProject(t)
	p.edit("a", "first")
	p.edit("a", "second")
	info, err := os.Stat(p.historyPath(p.file("a")))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(p.historyPath(p.file("a")), info.Size()-20))
	p.edit("a", "third")
	require.Equal(t, []string{"third", "first"}, p.contents("a"))
}

func TestRestoreReplacesNothingThatItCannotSaveOrThatALinkLeadsTo(t *testing.T) {
	p := newProject(t)
	p.edit("a", "first")
	require.NoError(t, os.Truncate(p.file("a"), MaxFile+1))
	require.ErrorIs(t, p.restore("a"), ErrTooLarge)
	require.Len(t, p.read("a"), MaxFile+1)

	require.NoError(t, os.Mkdir(p.file("dir"), 0o755))
	p.edit("dir/b", "mine")
	p.write("dir/b", "theirs")
	testhelpers.Symlink(t, "b", p.file("dir/link"))
	require.Empty(t, p.Save(byAuthor, p.file("dir/link")))
	require.NoError(t, os.Remove(p.file("dir/link")))
	require.NoError(t, os.Rename(p.file("dir"), p.file("elsewhere")))
	testhelpers.Symlink(t, p.file("elsewhere"), p.file("dir"))
	require.Error(t, p.restore("dir/b"))
	require.Equal(t, "theirs", p.read("elsewhere/b"))
	require.Error(t, p.restore("dir/link"))
	require.NoFileExists(t, p.file("elsewhere/link"))

	p.edit("c", "first")
	p.edit("c", "second")
	require.NoError(t, os.Remove(p.path(usageFile)))
	require.NoError(t, os.Mkdir(p.path(usageFile), 0o700))
	require.NoError(t, p.restore("c"), "what it replaces is saved already")
	p.write("c", "not saved")
	require.ErrorContains(t, p.restore("c"), "nothing was restored")
	require.Equal(t, "not saved", p.read("c"))
}

func TestRivalsRecordEachChangeOnceAndInOrder(t *testing.T) {
	p := newProject(t)
	p.edit("a", "0")
	done := make(chan struct{})
	var rivals sync.WaitGroup
	for _, work := range []func(){func() { p.LookAtAll(byAuthor) }, func() { p.LookAtAll(byAuthor) }, func() { _ = p.prune(0) }} {
		rivals.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(100 * time.Microsecond):
					work()
				}
			}
		})
	}
	want := []string{"0"}
	for i := range 100 {
		want = append([]string{fmt.Sprint(i + 1)}, want...)
		p.write("new", want[0])
		// Windows refuses the rename while a rival reads the file.
		testhelpers.Until(t, "the file is replaced", func() bool { return os.Rename(p.file("new"), p.file("a")) == nil })
		assert.Empty(t, p.Save(byAuthor, p.file("a")))
	}
	close(done)
	rivals.Wait()
	require.Equal(t, want, p.contents("a"))
}

func noise(seed uint64, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return string(data)
}

func TestTheStoreStaysWithinItsSizeAndDropsCommittedVersionsFirst(t *testing.T) {
	p := newProject(t)
	p.maxBytes = 1 << 20
	git := func(args ...string) {
		cmd := exec.Command(testhelpers.Need(t, "git"), append([]string{"-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "core.autocrlf=false"}, args...)...)
		cmd.Dir = p.dir
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	git("init", "-q")
	p.edit("oldest", noise(1, 100<<10))
	p.edit("lost", "an edit")
	p.write("lost", "")
	require.Empty(t, p.LookAtAll(p.Suspect(nil)))
	p.edit("busy", noise(2, 100<<10))
	p.edit("committed", noise(3, 300<<10))
	git("add", "committed")
	git("commit", "-qm", "x")
	for i := range 5 {
		p.edit("busy", noise(uint64(10+i), 100<<10))
	}
	require.Empty(t, p.contents("committed"))
	require.Len(t, p.contents("busy"), 6)

	for i := range 30 {
		p.edit("busy", noise(uint64(20+i), 100<<10))
		require.LessOrEqual(t, p.size(), p.maxBytes)
	}
	require.Equal(t, noise(49, 100<<10), p.contents("busy")[0])
	require.Len(t, p.contents("oldest"), 1, "a file's newest version goes last")
	require.Equal(t, []string{"", "an edit"}, p.contents("lost"))
}

func TestAVersionIsKeptFor14DaysAfterItLeftItsFile(t *testing.T) {
	p := newProject(t)
	for _, content := range []string{"long gone", "just replaced", "present"} {
		p.edit("a", content)
	}
	p.edit("forgotten", "x")
	p.edit("saved again", "y")
	p.edit("still uncommitted", "z")
	require.NoError(t, os.Remove(p.file("forgotten")))
	require.Empty(t, p.Save(byAuthor, p.file("forgotten")))
	long := time.Now().Add(-MaxAge - time.Hour)
	h, err := readHistory(p.historyPath(p.file("a")))
	require.NoError(t, err)
	h[0].at, h[1].at = long, long
	require.NoError(t, p.rewrite(p.historyPath(p.file("a")), []line{h[0].line(), h[1].line(), h[2].line()}))
	for _, name := range []string{"forgotten", "saved again", "still uncommitted"} {
		require.NoError(t, os.Chtimes(p.historyPath(p.file(name)), long, long))
	}
	require.Empty(t, p.Save(byAuthor, p.file("saved again")))
	p.write("saved again", "about to be seen")
	testhelpers.Until(t, "the store is pruned", func() bool { p.Tidy(); return p.contents("forgotten") == nil })
	require.Equal(t, []string{"present", "just replaced"}, p.contents("a"))
	require.Len(t, p.sizes(contentDir), 4)
	watched, err := readLines(p.watchPath(author))
	require.NoError(t, err)
	require.Len(t, watched, 3)
}

func TestAnEditIsUndoneByItsLossAndNotByAFormatter(t *testing.T) {
	const rest = "func other() {\n\treturn one + two\n}\n"
	for _, c := range []struct {
		base, wrote, now string
		undone           bool
	}{
		{rest, rest + "x = f(a,b)\n", rest + "x = f(\n  a,\n  b,\n);\n", false},
		{rest, rest + "import b\nimport a\n", "import a\nimport b\n" + rest, false},
		{rest, rest + "s = 'It'\n", strings.ToUpper(rest) + "S = \"IT\"\r\n", false},
		{rest, rest + "mine\n", "mine\nand another's\n" + rest, false},
		{"gone\n" + rest, rest, rest + "more\n", false},
		{"a < b\n" + rest, "a <= b\n" + rest, "(a<=b)\n" + rest, false},
		{rest, rest + "edit by agent 1 at step 17\n", rest + "edit by agent 2 at step 18\n", true},
		{rest, rest + "one\n", rest + "else\n", true},
		{rest, rest + "p\nq\nr2\nr3\nr4\nr5\n", rest + "p\nq\nr2\nr3\n", true},
		{"gone\n" + rest, rest, "gone\n" + rest + "more\n", true},
		{"gone\n" + rest, rest, "", true},
		{"a < b\n" + rest, "a <= b\n" + rest, "a < b\n" + rest + "more\n", true},
		{"one\n" + rest, "ONE\n" + rest, "one\n" + rest + "more\n", true},
		{"x\n", "\tx\n", "x\n", true},
		{"", noise(1, 1000), noise(2, 1000), true},
	} {
		assert.Equal(t, c.undone, isUndone(textOf([]byte(c.base)), textOf([]byte(c.wrote)), textOf([]byte(c.now))), "%.200q", c.now)
	}
}

func TestTheFirstFormatStillReads(t *testing.T) {
	s := In(filepath.Join("testdata", "store-1"))
	s.private.Dir = filepath.Join("testdata", "store-1", dirName)
	list, damaged, err := s.Log("")
	require.NoError(t, err)
	require.Zero(t, damaged)
	require.Len(t, list, 2)
	require.Equal(t, Version{ID: list[1].ID, Path: "/srv/app/a\tb.txt", At: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), By: author, How: Edit, Bytes: 8, Lost: true}, list[1])
	content, err := s.Show(list[1].ID)
	require.NoError(t, err)
	require.Equal(t, "an edit\n", string(content))
	watched, err := readLines(s.watchPath(author))
	require.NoError(t, err)
	require.Equal(t, list[1].Path, latest(watched)[0][1])
	notices, err := readLines(s.noticePath(author))
	require.NoError(t, err)
	require.Equal(t, line{author, list[1].Path, list[1].ID, author, "", "", Digest(content)}, notices[0])
}

func TestRestoringADirectoryUndoesOnlyItsLatestMishap(t *testing.T) {
	p := newProject(t)
	for _, name := range []string{"earlier", "a", "b"} {
		p.edit(name, name)
		require.NoError(t, os.Remove(p.file(name)))
	}
	require.Empty(t, p.LookAtAll(p.Suspect(nil)))
	h, err := readHistory(p.historyPath(p.file("earlier")))
	require.NoError(t, err)
	h[1].at = time.Now().Add(-time.Minute)
	require.NoError(t, p.rewrite(p.historyPath(p.file("earlier")), []line{h[0].line(), h[1].line()}))
	require.NoError(t, p.restore("."))
	require.Equal(t, "ab", p.read("a")+p.read("b"))
	require.NoFileExists(t, p.file("earlier"))
}

func TestManyFilesAreRestoredOnceEachAndAFailureListsOnlyThoseThatAreBack(t *testing.T) {
	p := newProject(t)
	require.NoError(t, os.Mkdir(p.file("dir"), 0o755))
	for i := range 3 * atOnce {
		p.edit(fmt.Sprintf("dir/%02d", i), fmt.Sprint("edit ", i))
	}
	require.NoError(t, os.Rename(p.file("dir"), p.file("gone")))
	restored, err := p.Restore(Request{Paths: []string{p.file("dir"), p.file("dir/05")}, Override: true})
	require.NoError(t, err)
	require.Len(t, restored, 3*atOnce)
	for i, v := range restored {
		require.Equal(t, fmt.Sprint("edit ", i), p.read("dir/"+filepath.Base(v.Path)))
	}

	require.NoError(t, os.Rename(p.file("dir"), p.file("gone again")))
	require.NoError(t, os.MkdirAll(p.file("dir/05/in the way"), 0o755))
	restored, err = p.Restore(Request{Paths: []string{p.file("dir")}, Override: true})
	require.ErrorContains(t, err, "cannot restore")
	entries, err := os.ReadDir(p.file("dir"))
	require.NoError(t, err)
	require.Len(t, restored, len(entries)-1)
	for _, v := range restored {
		require.FileExists(t, v.Path)
	}
}
