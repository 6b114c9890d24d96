package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// otherUser owns nothing but what a test gives it.
const otherUser = 4242

// scriptAsOther is script as otherUser, who has no other group.
func (b *box) scriptAsOther(text string) result {
	b.t.Helper()
	cmd := b.command(testhelpers.Need(b.t, "bash"), "-c", text)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: otherUser, Gid: otherUser}}
	return b.finish(testhelpers.StartCmd(b.t, cmd))
}

// withAttributes skips the test unless the box's volume keeps access lists and attributes.
func (b *box) withAttributes() *box {
	testhelpers.Need(b.t, "setfacl")
	testhelpers.Need(b.t, "setfattr")
	if r := b.script("touch probe && setfacl -m u:4343:r probe && setfattr -n user.a -v b probe"); r.status != 0 {
		testhelpers.Missing(b.t, "access lists and extended attributes: "+r.stderr)
	}
	return b
}

const (
	// replaceF holds the lease for no longer than the write.
	replaceF = `echo new | fencepost run --file f -- sh -c 'fencepost write --file f "$FENCEPOST_TOKEN"'`
	accessOf = `stat -c '%a %u %g' f; getfacl -n f; getfattr -d -e hex f`
)

func TestWriteKeepsWhoMayUseTheFile(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]string{
		"an access list":           "setfacl --set u::rw,u:4343:rw,g::-,m::rw,o::- f",
		"a list that denies":       "setfacl --set u::rw,u:4343:-,g::r,g:4344:-,m::r,o::r f",
		"a default list above":     "chmod 640 f; setfacl -d -m u:4343:rw .",
		"a list and a default one": "setfacl -m u:4344:r f; setfacl -d -m u:4343:rw .",
		"attributes":               "setfattr -n user.origin -v 0x00ff f; setfattr -n user.empty f; chmod 400 f",
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t).withAttributes()
			before := b.script("set -e; echo old > f; " + setUp + "; " + accessOf).ok()
			b.script(replaceF).exits(0)
			require.Equal(t, "new\n", b.read("f"))
			require.Equal(t, before, b.script(accessOf).ok())
		})
	}
}

func TestWriteGivesNewContentNoPrivilege(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newBox(t).withAttributes()
	b.script("set -e; echo old > f; chown 4343:4344 f; chmod 6755 f; setfattr -n user.a -v b f\n" +
		"setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 f").ok()
	b.script(replaceF).ok()
	require.Equal(t, "755 4343 4344\n# file: f\nuser.a", strings.TrimSpace(b.script(`stat -c '%a %u %g' f; getfattr -m '^user|capability' f`).ok()))
}

func TestWriteThatCannotKeepTheGroupLetsNobodyIn(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	t.Parallel()
	for old, want := range map[string]string{
		"u::rw,g::rw,o::-":                          "user::rw- group::--- other::---",
		"u::rw,g::rw,o::r":                          "user::rw- group::r-- other::r--",
		"u::rw,g::-,o::r":                           "user::rw- group::--- other::---",
		"u::rw,u:4343:rw,g::rw,m::rw,o::-":          "user::rw- user:4343:rw- group::--- mask::rw- other::---",
		"u::rw,u:4343:rw,g::r,g:4345:-,m::rw,o::rw": "user::rw- user:4343:rw- group::--- group:4345:--- mask::rw- other::r--",
	} {
		t.Run(old, func(t *testing.T) {
			b := newBox(t).withAttributes()
			b.script(fmt.Sprintf("set -e; echo old > f; chown %d . f; chgrp 4344 f; setfacl --set %s f", otherUser, old)).ok()
			b.scriptAsOther(replaceF).ok()
			require.Equal(t, strings.Fields(want), strings.Fields(b.script("getfacl -nc f").ok()))
		})
	}
}

func TestWriteKeepsTheListOfAFileThatItCannotRead(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newBox(t).withAttributes()
	before := b.script(fmt.Sprintf("set -e; echo old > f; chown %d:%[1]d . f; setfattr -n user.a -v b f; setfacl --set u::w,u:4343:r,g::-,o::- f; getfacl -n f", otherUser)).ok()
	b.scriptAsOther(replaceF).ok()
	require.Equal(t, before, b.script("getfacl -n f").ok())
}

func TestWriteKeepsPermissionsThatNarrowedDuringTheCopy(t *testing.T) {
	b := newBox(t)
	token := b.run("claim --file f --ttl 1h").ok()
	// More than a pipe holds, so chmod runs only once write is reading.
	script := "echo old > f; chmod 644 f; { head -c 2000000 /dev/zero; chmod 600 f; } | fencepost write --file f %s; stat -c '%%a %%s' f"
	require.Equal(t, "600 2000000", b.script(fmt.Sprintf(script, token)).ok())
}

func TestWriteRefusesAClosedStdinButNotAnEmptyOne(t *testing.T) {
	b := newBox(t)
	b.write("f", "old")
	write := "fencepost write --file f " + b.run("claim --file f --ttl 1h").ok()
	b.script(write+" <&-").refused(1, "stdin is closed")
	b.script(write + " 0>/dev/null").refused(1)
	require.Equal(t, "old", b.read("f"))
	b.script(write + " </dev/null").ok()
	require.Empty(t, b.read("f"))
}

func TestWriteWithASizeTakesNoOtherLength(t *testing.T) {
	b := newBox(t)
	b.write("f", "old")
	write := "fencepost write --file f " + b.run("claim --file f --ttl 1h").ok()
	b.script("printf ab | "+write+" --size 3").refused(1, "after 2 of the 3 bytes")
	b.script(write+" --size 1 -- printf ab").refused(1, "longer than the 1 bytes")
	b.script("printf ab | "+write+" --size 2k").refused(1, "whole number")
	require.Equal(t, "old", b.read("f"))

	// This is long enough for every buffer of the copy to be used again.
	sum := b.script("head -c 5000000 /dev/urandom | tee input | sha256sum | head -c 64").ok()
	require.Contains(t, b.script("cat input | "+write+" --size 5000000 --json && cmp f input").ok(), sum)
	b.script(": | " + write + " --size 0").ok()
	require.Empty(t, b.read("f"))
}

func TestWriteWarnsOfAReadOnlyFile(t *testing.T) {
	b := newBox(t)
	b.script("echo old > f; chmod 444 f; "+replaceF).exits(0, b.path("f"), "read-only")
	require.Equal(t, "new\n444", b.script("cat f; stat -c %a f").ok())
}

func TestWriteSaysThatABindMountedFileCannotBeReplaced(t *testing.T) {
	b := newBox(t)
	b.write("f", "under")
	b.write("real", "old")
	words := append(unshare(t, "--mount"), sh("mount --bind real f && "+replaceF)...)
	b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).refused(1, "bind-mounted", "mount its directory")
	require.Equal(t, "old", b.read("real"))
}
