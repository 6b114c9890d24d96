package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

// twoHosts returns two boxes that share a store on etcd, and have their own local records.
func (b *box) twoHosts(server testhelpers.Etcd) (ann, bob *box) {
	b = b.with("FENCEPOST_STORE=" + server.URL(rand.Text()))
	return b.with("XDG_STATE_HOME=" + b.path("ann")), b.with("XDG_STATE_HOME=" + b.path("bob"))
}

const runJobOnEtcd = "attempt run --run-id job"

var attemptsOnEtcd = map[string]func(t *testing.T, ann, bob *box){
	"every verb works from either host, and names the owner": func(t *testing.T, ann, bob *box) {
		host, err := os.Hostname()
		require.NoError(t, err)
		w := ann.startWorker(runJobOnEtcd + " --log --once-key today --")
		bob.run(runJobOnEtcd+" -- echo ran").refused(3, "host "+host, "attempt abandon job")
		bob.run("attempt recover job --kill").exits(3, "host "+host, "stopped only from there")
		bob.run("attempt logs job").refused(1, "is on host "+host)
		require.Contains(t, ann.run("status").ok(), "running attempt: run job epoch 1 on host "+host)
		require.Contains(t, bob.run("status").ok(), "open attempt: run job epoch 1 on host "+host)
		require.Regexp(t, `HOST +NOTE\njob +1 +open .* `+host+` +running$`, ann.run("attempt list").ok())

		waiter := bob.start(runJobOnEtcd + " --once-key today --wait 1m -- echo ran")
		w.Send("0")
		ann.finish(w.Child).ok()
		bob.finish(waiter).refused(0, "already finished")
		require.NotEmpty(t, ann.run("attempt logs job").ok())

		bob.run(runJobOnEtcd+" --retries 1 --backoff 0s --", sh(`[ $FENCEPOST_EPOCH = 3 ]`)...).exits(0, "retry 1 of 1")
		require.Contains(t, ann.run("attempt list --metrics").ok(), `fencepost_run_epoch{run="job"} 3`)
		require.Equal(t, "attempts removed: 2; workspaces purged: 0", bob.run("attempt gc --older-than 0s").ok())
		ann.run(runJobOnEtcd+" --publish out -- echo ran").refused(1, "over that of a later one")
		ann.run(runJobOnEtcd+" --store local --expire 1m -- echo ran").refused(1, "only an attempt on etcd can expire")
	},
	"a fencepost inside the job uses the store that the flag named": func(t *testing.T, ann, _ *box) {
		require.Regexp(t, "^etcd://", ann.script(`url=$FENCEPOST_STORE; unset FENCEPOST_STORE; fencepost `+runJobOnEtcd+` --store "$url" -- fencepost store`).ok())
	},
	"jobs shows every host's runs, and their refused starts": func(t *testing.T, ann, bob *box) {
		bob.run("jobs --check").exits(3, "no job has run")
		w := ann.startWorker(runJobOnEtcd + " --")
		bob.run(runJobOnEtcd + " -- true").exits(3)
		require.Equal(t, 1, ann.requireHealth("running").RefusedStarts)
		require.Equal(t, 1, bob.requireHealth("held").RefusedStarts)
		w.Send("0")
		ann.finish(w.Child).ok()
		require.Zero(t, bob.requireHealth("ok").RefusedStarts)

		w = ann.startWorker(runJobOnEtcd + " --expire 1m --")
		bob.requireHealth("running")
		w.Send("7")
		ann.finish(w.Child).exits(7)
		bob.requireHealth("failed")
		require.Contains(t, bob.followAdvice().ok(), "failed")

		ann.with("DOCKER_HOST=unix://"+ann.path("none")).run("attempt run --run-id new --cover docker -- true").exits(1, "nothing was started")
		require.Regexp(t, `(?s)new +failed .*was refused`, bob.run("jobs").ok())
	},
	"each prefix has its own local directory": func(t *testing.T, ann, _ *box) {
		ann.run(runJobOnEtcd + " -- true").ok()
		require.Equal(t, "1", ann.script(`FENCEPOST_STORE+=/other fencepost `+runJobOnEtcd+` -- printenv FENCEPOST_EPOCH`).ok())
		dirs, _ := filepath.Glob(ann.path("ann/fencepost/etcd-*"))
		require.Len(t, dirs, 2)
	},
	"the keeper sends the verdict of a controller that was killed": func(t *testing.T, ann, bob *box) {
		for _, proof := range []string{"tree", "namespace"} {
			flags := " --"
			if proof == "namespace" {
				flags = " --isolate --"
				namespaceUser(t, false)
			}
			controller := ann.start(runJobOnEtcd+flags, sh("echo ready; read line")...)
			controller.Expect("ready")
			controller.Kill()
			bob.recoverJob(3)
			controller.Send("")
			bob.recoverJob(0, "--wait", "20s").requireSettled(t, "finished", proof)
		}
	},
	"a keeper settles nothing of a run that is being forgotten": func(t *testing.T, ann, bob *box) {
		w := ann.startWorker(runJobOnEtcd + " --")
		w.Kill()
		dirs, _ := filepath.Glob(ann.path("ann/fencepost/etcd-*"))
		var use journal.Use
		defer use.End()
		require.NoError(t, use.BeginAlone(journal.In(dirs[0]).Run("job")))
		w.Send("0")
		awaitEnd(t, w.keeper)
		require.NoFileExists(t, journal.In(dirs[0]).Run("job").Attempt(1).Dir+"/proof")
		use.End()
		ann.recoverJob(0).requireSettled(t, "finished", "tree")
	},
	"a command that outlives both is held until its owner stops it": func(t *testing.T, ann, bob *box) {
		w := ann.withoutCgroups().startWorker(runJobOnEtcd + " --")
		w.orphan(t)
		bob.recoverJob(3)
		ann.run("attempt abandon job --why impatient").exits(3, "--kill")
		ann.recoverJob(0, "--kill").requireSettled(t, "interrupted", "scan")
		require.Equal(t, "2", bob.run(runJobOnEtcd+" -- printenv FENCEPOST_EPOCH").ok())
	},
	"a host starts nothing beside its own attempt, though that was abandoned": func(t *testing.T, ann, bob *box) {
		w := ann.startWorker(runJobOnEtcd + " --")
		bob.run("attempt abandon job --why mistaken").ok()
		ann.run(runJobOnEtcd+" -- echo ran").refused(3, "can still write")
		w.Send("0")
		ann.finish(w.Child).exits(4, "recorded it as abandoned")
	},
	"an attempt that is renewed outlasts its time, without its controller too": func(t *testing.T, ann, bob *box) {
		w := ann.startWorker(runJobOnEtcd + " --expire 3s --grace 0s --")
		w.Kill()
		bob.recoverJob(3, "--wait", "3500ms")
		w.Send("0")
		bob.recoverJob(0, "--wait", "1m").requireSettled(t, "finished", "tree")
	},
	"a controller ends the command of a frozen keeper": func(t *testing.T, ann, bob *box) {
		w := ann.greet(ann.start(runJobOnEtcd+" --expire 3s --", sh(ignoresTerm)...))
		testhelpers.FreezePid(t, w.keeper)
		ann.finish(w.Child).exits(4, "not renewed in time")
		require.False(t, testhelpers.Alive(w.pid))
		require.Contains(t, bob.run("attempt list --json").ok(), `"cause":"expired"`)
	},
	"a controller whose keeper was killed goes on looking for a command that it cannot see": func(t *testing.T, ann, _ *box) {
		// With no limit to mark it, this command is out of sight until it gets a line.
		const hides = `exec env -i sh -c '` + announce + `read _; exec env "$0" sleep 600' "$(env | grep ^FENCEPOST_TREE_)"`
		w := ann.greet(ann.withoutCgroups().refusing("set-limit").start(runJobOnEtcd+" --expire 5s --", sh(hides)...))
		w.awaitTether(t)
		kill(t, w.keeper)
		awaitScans(t, w.Child)
		w.Send("")
		awaitEnd(t, w.pid)
		require.NotZero(t, w.Wait())
	},
	"an isolated command is gone before it expires, though every supervisor is frozen": func(t *testing.T, ann, bob *box) {
		if r := ann.run("attempt run --isolate -- true"); r.status != 0 {
			testhelpers.Missing(t, "--isolate: "+r.stderr)
		}
		owner := ann.start(runJobOnEtcd+" --expire 3s --isolate --", testhelpers.Need(t, "flock"), "busy", "sh", "-c", "echo ready; sleep 600")
		owner.Expect("ready")
		owner.Freeze()
		testhelpers.FreezePid(t, ann.adopt(strings.TrimSpace(ann.script("cat /proc/"+strconv.Itoa(owner.Pid())+"/task/*/children").ok())))
		bob.run(runJobOnEtcd+" --wait 1m -- flock -n busy true").exits(0, "has expired")
		owner.Thaw()
		ann.finish(owner).exits(4)
		ann.list("job")[0].requireSettled(t, "interrupted", "expired")
	},
}

// awaitScans returns once a wrapper that is otherwise idle has searched the machine's processes
// and gone on searching. That shows in its count of reads, since a search makes a few for each process.
func awaitScans(t *testing.T, wrapper *testhelpers.Child) {
	reads := func() (n int) {
		require.False(t, wrapper.Exited(), "the wrapper has given up")
		counts, err := os.ReadFile("/proc/" + strconv.Itoa(wrapper.Pid()) + "/io")
		if err != nil {
			testhelpers.Missing(t, "a kernel that counts reads: "+err.Error())
		}
		_, rest, _ := strings.Cut(string(counts), "syscr:")
		_, err = fmt.Sscan(rest, &n)
		require.NoError(t, err)
		return n
	}
	processes, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(t, err)
	enough := reads() + 20*len(processes)
	testhelpers.Until(t, "the wrapper has searched more than once", func() bool { return reads() > enough })
}

func TestAttemptsOnEtcd(t *testing.T) {
	t.Parallel()
	server := testhelpers.StartEtcd(t, newestEtcd(t), "http")
	for name, promise := range attemptsOnEtcd {
		t.Run(name, func(t *testing.T) {
			ann, bob := newBox(t).twoHosts(server)
			promise(t, ann, bob)
		})
	}
}

func TestAnOutageStopsOnlyAnAttemptThatCanExpire(t *testing.T) {
	b, server := newEtcdBox(t)
	ann, bob := b.twoHosts(server)
	lasting := ann.startWorker(runJobOnEtcd + " --")
	expiring := ann.greet(ann.start("attempt run --run-id other --expire 3s --grace 1h --", sh(ignoresTerm)...))
	expiring.Freeze()
	server.Freeze()
	expiring.Expect("term")
	awaitEnd(t, expiring.pid)
	server.Thaw()
	expiring.Thaw()
	ann.finish(expiring.Child).exits(4, "could not be renewed")
	require.Contains(t, bob.run("attempt list other --json").ok(), `"cause":"expired"`)

	lasting.Send("0")
	ann.finish(lasting.Child).ok()
	bob.recoverJob(0).requireSettled(t, "finished", "tree")
}

func TestAKeeperLogsInWithTheEnvironmentAndNothingStoresThePassword(t *testing.T) {
	const password = "s3cret-right"
	b := newBox(t)
	server := testhelpers.StartEtcd(t, newestEtcd(t), "http", "--bcrypt-cost", "4")
	requireLogin(t, server, password)
	ann, _ := b.twoHosts(server)
	ann.run(runJobOnEtcd+" -- echo ran").refused(1, "user name is empty")
	ann = ann.with("ETCDCTL_USER=root", "ETCDCTL_PASSWORD="+password)
	require.Equal(t, "ran", ann.run(runJobOnEtcd+" --expire 1m -- echo ran").ok())
	require.NotContains(t, ann.script(`find ann -type f -exec cat {} +; fencepost attempt list --json`).ok(), password)
}
