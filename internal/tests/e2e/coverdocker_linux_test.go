package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const runInDocker = "attempt run --run-id job --grace 0s --cover docker"

// containing starts a script, and returns once a container runs.
func (e engine) containing(b *box, line, script string) worker {
	e.t.Helper()
	w := b.greet(b.start(line+" --", sh(announce+script)...))
	testhelpers.Until(b.t, "a container runs", func() bool {
		require.False(b.t, w.Exited(), w.Stderr())
		return e.must("ps -q") != ""
	})
	return w
}

func TestTheDockerCover(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	const detached = `docker run -d --name job job sleep 1000 >/dev/null; `
	crash := func(b *box, w worker) {
		w.orphan(b.t)
		b.run("attempt recover job --kill").exits(5, "--cover docker")
		require.NotEmpty(b.t, e.must("ps -q"))
	}
	for name, test := range map[string]func(b *box){
		"stops an attached container": func(b *box) {
			w := e.containing(b, runInDocker, `exec docker run --name job job sleep 1000`)
			b.recoverJob(0, "--kill", "--grace", "0s", "--cover", "docker")
			w.Wait()
		},
		"does not wait for an attach to a container that never started": func(b *box) {
			testhelpers.Need(b.t, "curl")
			wrapper := b.start(runInDocker+" --", sh(`docker create job sh >id; exec curl -sv -XPOST --unix-socket "${DOCKER_HOST#unix://}" "http://docker/containers/$(cat id)/attach?stream=1&stdout=1"`)...)
			testhelpers.Until(b.t, "curl is attached", func() bool { return strings.Contains(wrapper.Stderr(), "200 OK") })
			wrapper.Signal(syscall.SIGTERM)
			wrapper.Wait()
			b.recoverJob(0, "--cover", "docker", "--wait", "10s")
		},
		"stops a detached container after a crash": func(b *box) {
			crash(b, e.containing(b, runInDocker, detached+`exec sleep 1000`))
			b.run(runInDocker + " -- docker run --name job job sleep 0").ok() // Its name is free again.
		},
		"stops the containers of Compose": func(b *box) {
			testhelpers.Need(b.t, "docker-compose")
			b.write("compose.yaml", "services:\n  worker: {image: job, command: sleep 1000, network_mode: none, restart: always}\n")
			crash(b, e.containing(b, runInDocker, `docker-compose -p test up -d; exec sleep 1000`))
			require.Contains(b.t, b.recoverJob(0, "--cover", "docker").Stopped[0].Command, "worker")
		},
		"stops what a success has left, and then does not publish": func(b *box) {
			b.run(runInDocker+" --once --retries 1 --", sh(detached)...).exits(1, "left work in a server", "container job", "--linger 0")
			require.Len(b.t, b.list(), 1)
			require.Equal(b.t, "interrupted", b.latest().State)
			require.Empty(b.t, e.must("ps -aq"))
			b.run(runInDocker+" --once --linger 1s --", sh(detached)...).exits(0, "stopped what the command left running: container job")
			b.run(runInDocker+" --publish out --", sh(detached+`echo half >"$FENCEPOST_OUTPUT"`)...).exits(1, "container job at work")
			require.NoFileExists(b.t, b.path("out"))
		},
		"passes on input, output, labels and the status, from a sandbox too": func(b *box) {
			script := `echo in | docker run -i --label mine=kept --name job job sh -c 'cat; exit 7'; echo $? $(docker inspect -f '{{.Config.Labels.mine}}' job) >"$TMPDIR/file"
				docker cp "$TMPDIR/file" job:/file && docker cp job:/file "$FENCEPOST_OUTPUT"`
			require.Equal(b.t, "in", b.run(runInDocker+" --sandbox --publish out --", sh(script)...).exits(0).stdout)
			require.Equal(b.t, "7 kept\n", b.read("out"))
		},
		"lets an outer attempt stop an inner one's container": func(b *box) {
			w := e.containing(b, runInDocker+" -- "+b.bin+" attempt run --run-id inner --cover docker", detached+`exec sleep 1000`)
			socket := filepath.Dir(b.socketOf(w))
			kill(b.t, w.keeper)
			b.recoverJob(0, "--kill", "--grace", "0s", "--cover", "docker", "--wait", "1m")
			require.NoError(b.t, os.RemoveAll(socket))
		},
		"refuses a late request": func(b *box) {
			s := b.slowServer("tcp") // which keeps the keeper, and so the proxy, alive
			w := s.working(b, runInDocker)
			socket := b.socketOf(w)
			early, err := net.Dial("unix", socket)
			require.NoError(b.t, err)
			defer func() { _ = early.Close() }()
			w.Signal(syscall.SIGTERM)
			w.Wait()
			_, _ = fmt.Fprint(early, "POST /containers/create HTTP/1.1\r\nHost: docker\r\nContent-Type: application/json\r\nContent-Length: 28\r\n\r\n"+`{"Image":"job","Cmd":["sh"]}`)
			answer, _ := io.ReadAll(early)
			require.Contains(b.t, string(answer), "the attempt is over")
			require.NoDirExists(b.t, filepath.Dir(socket))
		},
		"is no proof while the job's work runs in a container that it did not create": func(b *box) {
			e.must("create --name theirs job sleep 1000")
			b.run(runInDocker+" --retries 1 --", sh(`docker start theirs; exit 1`)...).exits(1, "the container theirs, which still runs")
			b.run("attempt abandon job --why meant").ok()
			b.run(runInDocker+" --", sh(`docker exec theirs sleep 0; exit 1`)...).exits(1)
			b.run(runInDocker+" --", sh(`docker exec -d theirs sleep 1000; exit 1`)...).exits(1, "a command in the container")
			b.recoverJob(3, "--cover", "docker")
			e.must("restart -t 0 theirs")

			w := b.start(runInDocker+" -- docker exec theirs", sh(`echo up; sleep 1000`)...)
			w.Expect("up")
			require.Len(b.t, b.recoverJob(3, "--kill", "--grace", "0s", "--cover", "docker").Connections, 1) // The drain waits for it.
			e.must("rm -f theirs")
			b.recoverJob(0, "--cover", "docker", "--wait", "1m")
		},
		"gives another user no engine that this user could not reach": func(b *box) {
			require.NoError(b.t, os.Chmod(b.dir, 0o755))
			b.run(runInDocker+" --user nobody --workspace-root "+b.path("work")+" -- docker ps").refused(1, "user 65534 cannot")
		},
		"is not needed for an attached container that ends at TERM": func(b *box) {
			w := b.start("attempt run --run-id job --grace 10s -- docker run --rm job", sh(`trap exit TERM; echo up; sleep 1000 & wait`)...)
			w.Expect("up")
			b.recoverJob(0, "--kill", "--grace", "10s", "--wait", "10s")
			w.Wait()
		},
		"is named when a drain waits for the engine": func(b *box) {
			w := e.containing(b, "attempt run --run-id job --grace 0s", `exec docker run --name job job sleep 1000`)
			b.run("attempt recover job --kill --grace 0s").exits(3, e.socket, "--cover docker")
			e.must("rm -f job")
			b.recoverJob(0, "--wait", "1m")
			w.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newSerialBox(t).on(e)
			test(b)
			require.Empty(t, e.must("ps -aq"))
		})
	}

	t.Run("fails closed", func(t *testing.T) {
		b := newSerialBox(t).on(e)
		b.with("DOCKER_HOST=ssh://unused").run(runInDocker+" -- echo ran").refused(1, "unix:// or tcp://")
		w := e.containing(b, runInDocker, detached+`exec sleep 1000`)
		socket := b.socketOf(w)
		defer func() { _ = os.RemoveAll(filepath.Dir(socket)) }()
		e.stop()
		w.Signal(syscall.SIGTERM)
		b.finish(w.Child).exits(143, "is unresolved", "cannot ask its server", "attempt recover job --cover docker")
		b.run("attempt run --run-id other --cover docker -- echo ran").refused(1, "nothing was started", "start the engine")
		startEngineAt(t, e.socket)
		b.run(runInDocker+" -- echo ran").refused(5, "but the cover docker has reached engine")
	})
}

// socketOf returns the path by which a job reaches its engine.
func (b *box) socketOf(w worker) string {
	environ, err := os.ReadFile(fmt.Sprint("/proc/", w.pid, "/environ"))
	require.NoError(b.t, err)
	_, host, found := strings.Cut(string(environ), "DOCKER_HOST=unix:///tmp/fencepost-docker-")
	require.True(b.t, found)
	host, _, _ = strings.Cut(host, "\x00")
	return "/tmp/fencepost-docker-" + host
}
