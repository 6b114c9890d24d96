package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A resultKind is a file or a directory, as commands for a shell in which $1 is its path.
type resultKind struct{ prepare, page string }

var resultKinds = map[string]resultKind{
	"a file":      {"true", ""},
	"a directory": {`mkdir -p "$1/sub"`, "/sub/page"},
}

// makes is a command whose output has that content.
func (k resultKind) makes(content string) string {
	return fmt.Sprintf(`set -- "$FENCEPOST_OUTPUT"; %s; printf %%s %s >"$1%s"; `, k.prepare, content, k.page)
}

func eachResultKind(t *testing.T, test func(*box, resultKind)) {
	t.Parallel()
	for name, kind := range resultKinds {
		t.Run(name, func(t *testing.T) { test(newBox(t), kind) })
	}
}

// keptResults returns the content of each result that an attempt reports as its previous one.
func (b *box) keptResults(k resultKind) (kept []string) {
	b.t.Helper()
	for _, r := range decode[[]struct{ Publication struct{ Previous string } }](b.run("attempt list --json").exits(0)) {
		if r.Publication.Previous != "" {
			data, err := os.ReadFile(r.Publication.Previous + k.page)
			require.NoError(b.t, err)
			kept = append(kept, string(data))
		}
	}
	return kept
}

// finishUnwatched starts a publication, and lets its command end while the controller is frozen.
func (b *box) finishUnwatched(script string) worker {
	b.t.Helper()
	w := b.greet(b.start(publishResult+" --", sh(script+announce+"read _")...))
	w.Freeze()
	w.Send("")
	testhelpers.Until(b.t, "the exit is on record", func() bool { return b.latest().ExitCode != nil })
	return w
}

func TestAnOutputOfUnderOnePercentIsNotPublished(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		good := strings.Repeat("x", 300)
		b.write("result"+k.page, good)
		for _, small := range []string{"''", "ab"} {
			b.run(publishResult+" --", sh(k.makes(small))...).exits(1, "under 1% of the 300", "--verify")
		}
		b.finishUnwatched(k.makes("ab")).Kill()
		require.Contains(b.t, b.recoverJob(0, "--wait", "1m").Reason, "under 1%")
		require.Equal(b.t, good, b.read("result"+k.page))

		b.run(publishResult+" --", sh(k.makes("abc"))...).ok()
		require.Equal(b.t, "abc", b.read("result"+k.page))
	})
}

func TestARunKeepsOnlyTheLastResultThatItReplaced(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		b.write("result"+k.page, "0")
		for i := 1; i <= 3; i++ {
			script := k.makes(strconv.Itoa(i))
			if i == 1 {
				script += `echo mine >"$FENCEPOST_WORKSPACE/notes"`
			}
			b.run(publishResult+" --", sh(script)...).ok()
			require.Equal(b.t, []string{strconv.Itoa(i - 1)}, b.keptResults(k))
		}
		attempts := b.list("job")
		for i, state := range []string{"retained", "removed", "retained"} {
			require.Equal(b.t, state, attempts[i].Workspace.State)
		}
		require.Equal(b.t, "notes", b.script("ls -A "+attempts[0].Workspace.Path).ok())
		require.NoDirExists(b.t, attempts[1].Workspace.Path)

		// Neither a failure, another path, another run nor a path that was empty costs the copy.
		b.run(publishResult+" --", sh(k.makes("4")+"false")...).exits(1)
		b.write("other"+k.page, "other")
		b.run("attempt run --run-id job --publish other --", sh(k.makes("5"))...).ok()
		b.run("attempt run --run-id job.2 --publish result --", sh(k.makes("6"))...).ok()
		require.NoError(b.t, os.RemoveAll(b.path("result")))
		b.run(publishResult+" --", sh(k.makes("7"))...).ok()
		require.ElementsMatch(b.t, []string{"2", "other", "3"}, b.keptResults(k))
	})
}

func TestRunsWithNoIDKeepOneOldResultBetweenThem(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		b.write("result"+k.page, "0")
		b.run(publishResult+" --", sh(k.makes("1"))...).ok()
		for _, content := range []string{"2", "3", "4"} {
			b.run("attempt run --publish result --", sh(k.makes(content))...).ok()
		}
		require.ElementsMatch(b.t, []string{"0", "3"}, b.keptResults(k))
	})
}

func TestAnOldFileIsKeptWhereTheFileSystemCannotSwap(t *testing.T) {
	b, file := newBox(t), resultKinds["a file"]
	testhelpers.Need(t, "strace")
	b.write("result", "0")
	for _, path := range []string{"result", "new"} {
		b.script(`strace -f -o /dev/null -P "$PWD/` + path + `" -e inject=renameat2:error=EINVAL fencepost attempt run --run-id job --publish ` + path + ` -- sh -c '` + file.makes("1") + `'`).exits(0)
		require.Equal(t, "1", b.read(path))
	}
	require.Equal(t, []string{"0"}, b.keptResults(file))
}

func TestARecoveryDoesNotReplaceAChangeInPlace(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		page := "result" + k.page
		for _, change := range []string{"printf newer >$f", "cp -p $f was; printf new >$f; touch -r was $f"} {
			b.write(page, "old")
			b.finishUnwatched(k.makes("job")).Kill()
			b.script("f=" + page + "; " + change).ok()
			require.Contains(b.t, b.recoverJob(0, "--wait", "1m").Reason, "may be newer")
			require.Contains(b.t, b.read(page), "new")
		}
		b.finishUnwatched(k.makes("job")).Kill()
		require.Equal(b.t, "finished", b.recoverJob(0, "--wait", "1m").State)
		require.Equal(b.t, "job", b.read(page))
	})
}

func TestAControllerThatWasFrozenDoesNotReplaceAChangeInPlace(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		b.write("result"+k.page, "old")
		w := b.finishUnwatched(k.makes("job"))
		// touch -d reads the exact time, where the kernel's own is a few milliseconds behind.
		b.script("f=result" + k.page + `; printf newer >$f; touch -d "$(date -Ins)" $f`).ok()
		w.Thaw()
		b.finish(w.Child).exits(1, "after the command had ended")
		require.Equal(b.t, "newer", b.read("result"+k.page))
	})
}

func TestAChangeWhileTheCommandRunsIsKeptAndNamed(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		b.write("result"+k.page, "old")
		edit := "f=result" + k.page + `; printf edited >$f; touch -d "$(date -Ins)" $f; `
		b.run(publishResult+" --", sh(edit+k.makes("job"))...).exits(0, "was written to while the command ran")
		require.Equal(b.t, []string{"edited"}, b.keptResults(k))
	})
}

// makesTree creates $1 as a file or as a directory, with entries of several modes.
var makesTree = map[string]string{
	"a file":      `echo x >"$1"`,
	"a directory": `mkdir -p "$1/sub"; echo x >"$1/sub/page"; echo x >"$1/secret"; chmod 600 "$1/secret"`,
}

// accessUnder lists the owner, group, mode and lists of path and all under it.
func (b *box) accessUnder(path string) string {
	return b.script(`find ` + path + ` | sort | xargs getfacl -n | grep -v '^# file'`).ok()
}

func TestANewResultHasTheAccessThatItWouldHaveGotInItsPlace(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	t.Parallel()
	for name, setUp := range map[string]string{
		"a default list":                 "setfacl -d -m u:4343:-,g:4344:rx,o::- site",
		"a group of which it is no part": "chgrp 4344 site; chmod g+s site",
		"both, but only on the store":    "setfacl -d -m u:4343:rwx .; chgrp 4344 .; chmod g+s .",
	} {
		for kind, makes := range makesTree {
			for _, user := range []int{0, otherUser} {
				t.Run(fmt.Sprint(name, ",", kind, ",", user), func(t *testing.T) {
					b := newBox(t).withAttributes()
					b.script(fmt.Sprintf("set -e; mkdir site; chown %d . site; %s", user, setUp)).ok()
					map[int]func(string) result{0: b.script, otherUser: b.scriptAsOther}[user](
						fmt.Sprintf(`set -e site/bare; %s; fencepost attempt run --publish site/result -- sh -c 'set -- "$FENCEPOST_OUTPUT"; %[1]s'`, makes)).ok()
					require.Equal(t, b.accessUnder("site/bare"), b.accessUnder("site/result"))
				})
			}
		}
	}
}

func TestTheEntriesOfADirectoryGetWhatTheOldOnePassedOn(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newBox(t).withAttributes()
	makes := makesTree["a directory"]
	b.script(`set -e result; mkdir result; chgrp 4344 result; chmod 2750 result; setfacl -d -m u:4343:- result; ` + makes).ok()
	before := b.accessUnder("result")
	b.run(publishResult+" --", sh(`set -- "$FENCEPOST_OUTPUT"; `+makes)...).ok()
	require.Equal(t, before, b.accessUnder("result"))
}

func TestPublishingAHardLinkChangesNoOtherFile(t *testing.T) {
	eachResultKind(t, func(b *box, k resultKind) {
		b.write("result"+k.page, "old")
		b.script(`echo monday >monday; chmod 664 monday; chown -R 4343:4344 result; true`).exits(0)
		const look = "stat -c '%a %u %g %Y' monday; cat monday"
		before := b.script(look).ok()
		b.run(publishResult+" --", sh(`set -- "$FENCEPOST_OUTPUT"; `+k.prepare+`; ln monday "$1`+k.page+`"`)...).ok()
		require.Equal(b.t, "monday\n", b.read("result"+k.page))
		require.Equal(b.t, before, b.script(look).ok())
		for range 2 {
			b.run(publishResult+" --", sh(k.makes("new"))...).ok()
		}
		require.Equal(b.t, before, b.script(look).ok())
		workspaces, _ := filepath.Glob(b.path("store/workspaces/*"))
		require.Len(b.t, workspaces, 1)
	})
}

func TestAPublicationSaysThatTheOwnerIsLost(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newBox(t)
	b.script(fmt.Sprintf("echo old >result; chown %d .", otherUser)).ok()
	const publish = "fencepost " + publishResult + ` -- sh -c 'echo new >"$FENCEPOST_OUTPUT"'`
	b.scriptAsOther(publish).exits(0, "the owner of "+b.path("result")+" could not be kept")
	b.scriptAsOther(publish).ok()
}
