package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

func (b *bench) servers() {
	b.drain()
	b.postgres()
	b.docker()
}

// drain times the stop of a job that is connected to a server with nothing to do.
func (b *bench) drain() {
	ctx, s, listener := context.Background(), b.site(), must(net.Listen("tcp", "127.0.0.1:0"))
	b.atEnd(func() { check(listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				check(conn.Close())
			}()
		}
	}()
	store := s.attempts()
	for _, n := range []int{1, 10} {
		job := fmt.Sprintf("for _ in {1..%d}; do exec {fd}<>/dev/tcp/%s; done; touch ready; exec sleep 60", n, strings.Replace(listener.Addr().String(), ":", "/", 1))
		command := func(drain string) contender {
			return each(func() time.Duration {
				cmd := s.command("fencepost", "attempt", "run", "--run-id", "bench", "--drain", drain, "--", "bash", "-ec", job)
				check(cmd.Start())
				s.await("rm ready")
				return timed(func() {
					check(cmd.Process.Signal(syscall.SIGTERM))
					if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(syscall.SIGTERM) {
						panic("the job did not end at TERM: " + cmd.ProcessState.String())
					}
				})
			})
		}
		library := func(drain time.Duration) contender {
			return each(func() time.Duration {
				running := must(store.Start(ctx, "bench", s.command("bash", "-ec", job), b.keeper(attempt.Options{Drain: drain})))
				s.await("rm ready")
				return timed(func() { check(running.Stop(ctx)) })
			})
		}
		with := fmt.Sprint(", idle connections: ", n)
		b.row("From TERM to the end of `attempt run`"+with, command("forever"), peer{"With `--drain 0`", command("0")}, more(100*time.Millisecond))
		b.row("`Job.Stop`"+with, library(0), peer{"With no drain", library(attempt.None)}, more(100*time.Millisecond))
	}
}

// cover measures what a cover adds to a job that leaves nothing, and how soon it ends the work that a job has left.
// The script leave starts $n pieces of that work, and the script stop ends them by hand.
func (s site) cover(cover attempt.Cover, work, leave, byHand, stop string) {
	flag := "--cover " + cover.Name()
	s.option(flag, flag, "the cover "+cover.Name(), attempt.Options{Covers: []attempt.Cover{cover}, Keep: 1e6}, nil)
	for _, n := range []int{1, 10} {
		job := fmt.Sprintf("n=%d; %s", s.size(n), leave)
		s.row(fmt.Sprintf("`%s`, after the command; %s to stop: %d", flag, work, n), s.sinceJob(job, runAttempt+" --linger 0 "+flag+" -- sh job"),
			peer{byHand, s.sinceJob(job, "sh job; "+stop)}, noTarget)
	}
}

func (b *bench) postgres() {
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	server := append([]string{"postgres"}, servers...)[len(servers)]
	if !b.has("`--cover postgres`", server, "psql") {
		return
	}
	_, port, _ := strings.Cut(freeAddress(), ":")
	data := b.site()
	owner := func(cmd *exec.Cmd) *exec.Cmd {
		if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
			check(os.Chown(data.dir, nobody, nobody))
			cmd.SysProcAttr = asNobody
		}
		return cmd
	}
	bin := filepath.Dir(must(exec.LookPath(server)))
	b.execute(owner(data.command(bin + "/initdb -D data -U bench -A trust --no-sync --no-locale")))
	b.background(syscall.SIGINT, owner(data.command(server+" -D data -F -h 127.0.0.1 -k "+data.dir+" -p "+port)))
	s := b.site().with("PGHOST=127.0.0.1", "PGPORT="+port, "PGUSER=bench", "PGDATABASE=postgres")
	s.await("psql -c ''")
	const sleepers = `from pg_stat_activity where wait_event = 'PgSleep'`
	until := func(n string) string {
		return `until [ "$(psql -Atc "select count(*) ` + sleepers + `")" = ` + n + ` ]; do [ $((tries += 1)) -lt 500 ]; done`
	}
	s.cover(attempt.Postgres("postgres://bench@127.0.0.1:"+port+"/postgres"), "statements",
		`for _ in $(seq $n); do psql -c 'select pg_sleep(60)' & clients="$clients $!"; done; `+until("$n")+`; kill -9 $clients; wait`,
		"`psql` to end them, and to see them gone", `psql -c "select pg_terminate_backend(pid) `+sleepers+`"; `+until("0"))
}

// docker starts an engine with its own mounts, network and pids, so all that it starts ends with it.
func (b *bench) docker() {
	if !b.has("`--cover docker`", "dockerd", "docker", "unshare", "root") {
		return
	}
	s := b.site()
	socket := "unix://" + s.dir + "/docker.sock"
	s = s.with("DOCKER_HOST="+socket, "DOCKER_CONFIG="+s.dir)
	check(os.Setenv("DOCKER_HOST", socket)) // for the library's cover
	b.background(syscall.SIGKILL, s.script(`echo {} >daemon.json; exec unshare --mount --net --pid --fork --kill-child --mount-proc sh -c '
		mount -t tmpfs tmpfs /run && exec dockerd --iptables=false --bridge=none --storage-driver=vfs --config-file=daemon.json --data-root="$PWD/data" --host="$DOCKER_HOST"'`))
	s.await("docker version")
	s.output(makeRoot + "; tar -C rootfs -c . | docker import - job")
	const removeAll = "docker ps -aq | xargs -r docker rm -f"
	b.atEnd(func() { s.output(removeAll) }) // or their control groups would be left
	s.cover(attempt.Docker(), "containers",
		`test -z "$(docker ps -aq)"; for _ in $(seq $n); do docker run -d --network none --stop-signal KILL job /bin/sleep 60 >/dev/null; done`,
		"`docker rm -f`", removeAll)
	const run = " -- docker run --rm --network none job /bin/true"
	b.row("`attempt run --cover docker -- docker run`", s.does(runAttempt+" --cover docker"+run), peer{"Without it", s.does(runAttempt + run)}, noTarget)
}
