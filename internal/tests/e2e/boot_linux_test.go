package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const (
	bootIDPath   = "/proc/sys/kernel/random/boot_id"
	anotherBoot  = "11111111-2222-4333-8444-555555555555"
	ownBootError = "is in use under another boot id"
)

// withBinds returns a box whose fencepost runs in a mount namespace of its own, in
// which each source is mounted on the target that follows it.
func (b *box) withBinds(name string, pairs ...string) *box {
	script := ""
	for pair := range slices.Chunk(pairs, 2) {
		script += "mount --bind " + pair[0] + " " + pair[1] + " && "
	}
	b.write(name, "#!/bin/sh\nexec "+strings.Join(unshare(b.t, "--mount"), " ")+" sh -c '"+script+`exec "$@"' sh `+b.bin+` "$@"`+"\n")
	return &box{t: b.t, dir: b.dir, bin: b.path(name), env: b.env}
}

// container returns a box with this boot id and the host's machine id.
func (b *box) container(boot string) *box {
	b.write(boot, boot+"\n")
	return b.withBinds(boot+".sh", b.path(boot), bootIDPath)
}

func (b *box) storeFiles() map[string]string {
	files := map[string]string{}
	require.NoError(b.t, filepath.WalkDir(b.path("store"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

// requireShutOut requires that a newcomer can neither claim nor read, and changes nothing.
func (b *box) requireShutOut(cause string) {
	b.t.Helper()
	before := b.storeFiles()
	for _, line := range []string{"claim --lock job", "claim --lock other --strict", "run --lock job -- echo ran", "status"} {
		b.run(line).refused(1, ownBootError, cause)
	}
	require.Equal(b.t, before, b.storeFiles())
}

func TestContainerWithItsOwnBootIDIsRefusedAndTheHostGoesOn(t *testing.T) {
	host := newBox(t)
	guest := host.container(anotherBoot)
	w := host.startWorker("run --lock job --ttl 1h --")
	guest.requireShutOut("the holder of token " + w.token + " is running")
	w.Send("0")
	require.Zero(t, w.Wait())

	guest.requireShutOut("a container's")
	token := host.run("claim --lock job --ttl 1h").ok()
	guest.requireShutOut("a container's")
	host.withBinds("uuid.sh", "/proc/sys/kernel/random/uuid", bootIDPath).requireShutOut("a container's")
	host.run("check " + token).exits(0)
}

func TestHostWaitsForTheLeasesOfAContainerThatCameFirst(t *testing.T) {
	host := newBox(t)
	guest, sibling := host.container(anotherBoot), host.container("sibling")
	token := guest.run("claim --lock job --ttl 1h").ok()
	host.requireShutOut("has leases that run for")
	sibling.requireShutOut("has leases that run for")
	guest.run("release " + token).exits(0)

	// This is also what the container's next start looks like.
	w := sibling.startWorker("run --lock job --ttl 1h --")
	host.requireShutOut("the holder of token")
	w.orphan(t)
	host.requireShutOut("is running")
	kill(t, w.pid)
	host.run("run --lock job --strict -- true").ok()
}

func TestAttemptOfAnotherBootIDIsHeldWhileItsProcessLives(t *testing.T) {
	t.Parallel()
	// Without the descriptor, only the marks show the worker.
	const unheld = `for fd in /proc/$$/fd/*; do n=${fd##*/}; [ $n -lt 100 ] || eval "exec $n<&-"; done; ` + announce + `read x`
	for name, newcomerIsGuest := range map[string]bool{"seen from a container": true, "seen from the host": false} {
		t.Run(name, func(t *testing.T) {
			first := newBox(t).withoutCgroups()
			newcomer := first.container(anotherBoot)
			if !newcomerIsGuest {
				first, newcomer = newcomer, first
			}
			w := first.greet(first.start("attempt run --run-id job --", testhelpers.Need(t, "bash"), "-c", unheld))
			w.orphan(t)
			newcomer.run("attempt run --run-id job -- echo ran").refused(3, "can still write")
			kill(t, w.pid)
			if newcomerIsGuest {
				newcomer.run("attempt run --run-id job -- echo ran").refused(5, "a container's")
				first.recoverJob(0, "--strict").requireSettled(t, "interrupted", "scan")
			} else {
				require.Equal(t, "interrupted", newcomer.recoverJob(0).State)
			}
		})
	}
}

func TestOneContainerGetsNoRebootProofForAnothersAttempt(t *testing.T) {
	host := newBox(t)
	w := host.container(anotherBoot).startWorker("attempt run --run-id job --")
	w.orphan(t)
	kill(t, w.pid)
	sibling := host.container("sibling")
	sibling.recoverJob(5)
	// From a PID namespace of its own, the container's processes could be out of sight.
	host.finish(host.elsewhere("attempt recover job --strict")).exits(5)
	sibling.recoverJob(0, "--strict=false").requireSettled(t, "interrupted", "holders")
}
