package e2e

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestACopyThatIsPutBackCountsAsARestart(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct{ program, save, restore string }{
		"moved into place": {"cp", "cp -a store copy", "rm -r store; mv copy store"},
		"copied back":      {"cp", "cp -a store copy", "rm -r store; cp -a copy store"},
		"over the inodes":  {"cp", "cp -a store copy", "cp -a copy/. store"},
		"only the log":     {"cp", "cp -r store/log copy", "cp -r copy/. store/log"},
		"tar":              {"tar", "tar cf copy store", "tar xf copy"},
		"rsync":            {"rsync", "rsync -a store/ copy", "rsync -a --delete copy/ store"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			testhelpers.Need(t, way.program)
			broken := b.run("claim --file notes --ttl 1h").ok()
			b.script(way.save).ok()
			b.run("break --why stuck", broken).ok()
			next := b.run("claim --file notes --ttl 1h").ok()
			b.script(way.restore).ok()

			b.writeAs(broken, "notes", "stale").exits(3)
			require.NoFileExists(t, b.path("notes"))
			token := b.run("claim --file notes --ttl 1h").ok()
			requireRising(t, next, token)
			b.writeAs(token, "notes", "fresh").ok()
		})
	}
}

func TestTokensJumpPastAllThatWereGrantedSinceACopyWasTaken(t *testing.T) {
	testhelpers.Slow(t, "granting that many tokens")
	b := newBox(t)
	b.run("claim --lock first").ok()
	b.script("cp -a store copy").ok()
	// This uses up more tokens than the copy has set aside.
	store, last := b.openStore(), lease.Token(0)
	for range 10_000 {
		l, err := store.TryAcquire(t.Context(), jobRequest)
		require.NoError(t, err)
		require.NoError(t, store.Release(t.Context(), l.Token))
		last = l.Token
	}
	b.script("rm -r store; mv copy store").ok()
	requireRising(t, fmt.Sprint(last), b.run("claim --lock job").ok())
}

func TestAStoreThatIsMovedOrHasItsModesChangedKeepsItsLeases(t *testing.T) {
	b := newBox(t)
	token := b.run("claim --lock job --ttl 1h").ok()
	b.script(`cp -a store copy; cp -al store links; chmod -R g+w store; chown -hR $(id -u) store; touch store/log/*; mv store moved`).ok()
	b.run("check --store moved", token).ok()
	b.run("claim --store moved --lock job").refused(3)
	b.run("check --store copy", token).exits(3)
}

func TestAFileOutsideTheProjectOfAStoreThatWasSearchedForIsRefused(t *testing.T) {
	top := newBox(t).with("FENCEPOST_STORE=")
	a, file := top.in("a"), top.in("data").path("x")
	a.run("claim --file", file).refused(1, "is outside", "--store", "FENCEPOST_STORE")
	a.run("run --file ../data/x -- echo ran").refused(1, "is outside")
	a.run("claim --file ..").refused(1, "is outside")
	a.requireEmpty()
	testhelpers.Symlink(t, file, a.path("link"))
	a.run("claim --file link").refused(1, "is outside")

	a.run("claim --file sub/new --ttl 1h").exits(0)
	a.in("sub").run("claim --file new").refused(3)
	a.in("sub").run("claim --file ../other").ok()
	a.run("claim --store ../shared --ttl 1h --file", file).ok()
	top.in("b").run("claim --store ../shared --file", file).refused(3)

	// A repository within the project is a project of its own.
	top.in("repo/.git")
	top.in("repo/nested/.git")
	repo := top.in("repo")
	repo.run("claim --file", file).refused(1, "is outside")
	repo.run("claim --file nested/x").refused(1, repo.path("nested/.git/fencepost"))
	require.Regexp(t, `Not claimed.*nested/.git/fencepost`, repo.claimOverMCP("file", "nested/x"))
	require.Contains(t, repo.claimOverMCP("file", "x"), `"token"`)
}

// onVolume returns a box whose fencepost is told that every file system is of that type.
func (b *box) onVolume(magic uint32) *box {
	answer := hex.EncodeToString(binary.NativeEndian.AppendUint32(nil, magic))
	words := []string{testhelpers.Need(b.t, "strace"), "-f", "-qq", "-o", "/dev/null", "-e", "trace=statfs", "-e", "inject=statfs:poke_exit=@arg2=" + answer}
	if out, err := exec.Command(words[0], append(words[1:], "true")...).CombinedOutput(); err != nil {
		testhelpers.Missing(b.t, "a strace that can change a call's answer: "+string(out))
	}
	return b.through("volume.sh", words...)
}

func TestLeasesAndAttemptsAreRefusedOnANetworkVolume(t *testing.T) {
	t.Parallel()
	for name, magic := range map[string]uint32{"NFS": unix.NFS_SUPER_MAGIC, "SMB": unix.SMB2_SUPER_MAGIC} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t).onVolume(magic)
			for _, line := range []string{"claim --lock job", "attempt run -- echo ran", "attempt recover"} {
				b.run(line).refused(1, "is on "+name, "local disk")
			}
			require.NoDirExists(t, b.path("store"))
		})
	}
}

func TestAStoreOnSSHFSIsRefused(t *testing.T) {
	b := newBox(t)
	b.bindStore("-o", "subtype=sshfs") // bindfs stands in for it, under its name.
	b.run("claim --store mount/store --lock job").refused(1, "is on sshfs")
	b.run("attempt run --store mount/store -- echo ran").refused(1, "is on sshfs")
}

// inGVisor runs a script in a new sandbox, which writes through to this machine's files.
func (b *box) inGVisor(script string) result {
	b.t.Helper()
	words := []string{testhelpers.Need(b.t, "runsc"), "--root", testhelpers.TempDir(b.t), "--network=none", "--ignore-cgroups", "do", "-force-overlay=false", "sh", "-c"}
	if out, err := b.command(words[0], append(words[1:], "true")...).CombinedOutput(); err != nil {
		testhelpers.Missing(b.t, "a gVisor sandbox, which this system refuses: "+string(out))
	}
	return b.finish(testhelpers.StartCmd(b.t, b.command(words[0], append(words[1:], script)...)))
}

func TestAStoreThatAGVisorSandboxSharesWithOthersIsRefused(t *testing.T) {
	testhelpers.Slow(t, "starting gVisor")
	b := newBox(t)
	r := b.inGVisor(`fencepost claim --lock job; echo $?; fencepost attempt run -- echo ran; echo $?; fencepost doctor >report; echo $?`)
	require.Equal(t, []string{"1", "1", "1"}, strings.Fields(r.exits(0, "do not see its locks").stdout))
	require.Regexp(t, `leases +no`, b.read("report"))
	require.NoDirExists(t, b.path("store"))
}

func TestWrappersWorkInAGVisorSandboxWithAStoreOfItsOwn(t *testing.T) {
	testhelpers.Slow(t, "starting gVisor")
	b := newBox(t).with("FENCEPOST_STORE=/dev/shm/store")
	r := b.inGVisor(`set -e
		fencepost run --lock job -- sh -c 'fencepost claim --lock job || echo $?; (sleep 0.2; echo work) &'
		fencepost attempt run --run-id job -- sh -c '(sleep 0.2; echo more) &'
		fencepost attempt run --run-id late --timeout 1s -- sh -c '(sleep 600 &); sleep 600' || echo $?
		fencepost attempt run --run-id unseen -- env -i sh -c 'sleep 600 >/dev/null 2>&1 &' || true
		fencepost attempt list --json`)
	lines := strings.Split(r.exits(0).stdout, "\n")
	require.Equal(t, []string{"3", "work", "more", "124"}, lines[:4])
	reports := decode[[]report](result{t: t, stdout: lines[4]})
	reports[0].requireSettled(t, "finished", "tree")
	reports[1].requireSettled(t, "interrupted", "tree")
	require.Empty(t, reports[2].Proof, "an orphan without the variable is still running")
}
