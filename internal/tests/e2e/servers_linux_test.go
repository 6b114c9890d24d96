package e2e

import (
	"cmp"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A database is a PostgreSQL server of the test's own, on a free port of the loopback address.
type database struct {
	t              *testing.T
	bin, dir, port string
	env            []string // by which a client finds it
	server         *testhelpers.Child
}

const nobodysID = 65534

func startDatabase(t *testing.T) database { return startDatabaseOn(t, "") }

func startDatabaseOn(t *testing.T, port string) database {
	t.Helper()
	testhelpers.Slow(t, "starting PostgreSQL")
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(servers) == 0 {
		testhelpers.Missing(t, "PostgreSQL in /usr/lib/postgresql")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+cmp.Or(port, "0"))
	require.NoError(t, err)
	port = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	db := database{t: t, bin: filepath.Dir(servers[len(servers)-1]), dir: testhelpers.TempDir(t), port: port}
	db.env = []string{"PGHOSTADDR=127.0.0.1", "PGPORT=" + port, "PGUSER=test"}
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(db.dir, nobodysID, nobodysID))
	}
	out, err := db.asOwner(db.bin+"/initdb", "-D data -U test -A trust --no-sync --no-locale").CombinedOutput()
	require.NoError(t, err, "%s", out)
	// Over TCP every role but test needs its password. Over the socket, a role is its user's.
	const access = "host all test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\nlocal all all peer\n"
	require.NoError(t, os.WriteFile(filepath.Join(db.dir, "data/pg_hba.conf"), []byte(access), 0o600))
	require.NoError(t, listener.Close())
	return db.start()
}

func (db database) asOwner(program, args string) *exec.Cmd {
	cmd := exec.Command(program, strings.Fields(args)...)
	if cmd.Dir = db.dir; os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodysID, Gid: nobodysID}}
	}
	return cmd
}

func (db database) start() database {
	db.t.Helper()
	db.server = testhelpers.StartCmd(db.t, db.asOwner(db.bin+"/postgres", "-D data -F -h 127.0.0.1 -k "+db.dir+" -p "+db.port))
	db.t.Cleanup(db.stop)
	testhelpers.Until(db.t, "the server is ready", func() bool {
		require.False(db.t, db.server.Exited(), db.server.Stderr())
		return strings.Contains(db.server.Stderr(), "ready to accept connections")
	})
	return db
}

func (db database) stop() {
	if !db.server.Exited() {
		db.server.Signal(syscall.SIGINT) // It ends its own processes, and frees its shared memory.
		db.server.Wait()
	}
}

func (db database) psql(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(db.bin, "psql"), append([]string{"-XqAt", "-v", "ON_ERROR_STOP=1", "-d", name}, args...)...)
	cmd.Env = db.env
	return cmd
}

func (db database) must(name string, args ...string) string {
	db.t.Helper()
	out, err := db.psql(name, args...).CombinedOutput()
	require.NoError(db.t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

func (db database) ask(query string) string { return db.must("postgres", "-c", query) }

// pooled starts a PgBouncer in front of the database, in that pool mode, and returns the variables by which a client finds it.
func (db database) pooled(mode string) []string {
	db.t.Helper()
	program := testhelpers.Need(db.t, "pgbouncer")
	dir := filepath.Join(db.dir, mode)
	settings := "[databases]\n* = host=127.0.0.1 user=test port=" + db.port + "\n[pgbouncer]\nauth_type = any\nunix_socket_dir = " + dir + "\npool_mode = " + mode + "\n"
	require.NoError(db.t, errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o777), os.WriteFile(dir+".ini", []byte(settings), 0o644)))
	pooler := testhelpers.StartCmd(db.t, db.asOwner(program, dir+".ini"))
	testhelpers.Until(db.t, "the pooler is ready", func() bool {
		require.False(db.t, pooler.Exited(), pooler.Stderr())
		return strings.Contains(pooler.Stderr(), "process up")
	})
	return []string{"PGHOSTADDR=", "PGHOST=" + dir, "PGPORT=6432"}
}

// using returns a box whose jobs and covers find the database and its psql.
func (b *box) using(db database) *box {
	return b.with(db.env...).with("PGDATABASE=postgres", "PSQLRC=/dev/null", "PATH="+filepath.Dir(b.bin)+":"+db.bin+":"+os.Getenv("PATH"))
}

// An engine is a Docker engine of the test's own, with the image "job". It has its own mounts,
// network and pids, so all that it starts ends with it.
type engine struct {
	t      *testing.T
	socket string
	server *testhelpers.Child
}

func startEngine(t *testing.T) engine {
	return startEngineAt(t, filepath.Join(testhelpers.TempDir(t), "docker.sock"))
}

func startEngineAt(t *testing.T, socket string) engine {
	t.Helper()
	testhelpers.Slow(t, "starting a Docker engine")
	testhelpers.NeedRoot(t, "to run a Docker engine")
	testhelpers.Need(t, "docker")
	dir, busybox := testhelpers.TempDir(t), testhelpers.Need(t, "busybox")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "daemon.json"), []byte("{}"), 0o600))
	words := append(unshare(t, "--mount --net --pid --fork --kill-child --mount-proc"), "sh", "-c", `mount -t tmpfs tmpfs /run && exec "$@"`, "sh",
		testhelpers.Need(t, "dockerd"), "--iptables=false", "--bridge=none", "--storage-driver=vfs", "--shutdown-timeout=1",
		"--config-file="+dir+"/daemon.json", "--data-root="+dir+"/data", "--host=unix://"+socket)
	e := engine{t, socket, testhelpers.StartCmd(t, exec.Command(words[0], words[1:]...))}
	t.Cleanup(e.stop)
	testhelpers.Until(t, "the engine is ready", func() bool {
		require.False(t, e.server.Exited(), e.server.Stderr())
		return strings.Contains(e.server.Stderr(), "API listen on")
	})
	const makeImage = `mkdir -p image/bin && cp -L "$0" image/bin/busybox && for name in sh sleep cat; do ln -s busybox image/bin/$name; done && tar -C image -c . | docker import - job`
	cmd := exec.Command("sh", "-c", makeImage, busybox)
	cmd.Dir, cmd.Env = dir, e.env()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return e
}

func (e engine) env() []string {
	return []string{"DOCKER_HOST=unix://" + e.socket, "DOCKER_CONFIG=" + filepath.Dir(e.socket), "PATH=" + os.Getenv("PATH")}
}

func (e engine) docker(args ...string) *exec.Cmd {
	cmd := exec.Command("docker", args...)
	cmd.Env = e.env()
	return cmd
}

func (e engine) must(line string) string {
	e.t.Helper()
	out, err := e.docker(strings.Fields(line)...).CombinedOutput()
	require.NoError(e.t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

// stop removes the containers first, or their control groups would be left.
func (e engine) stop() {
	if e.server.Exited() {
		return
	}
	if ids, _ := e.docker("ps", "-aq").Output(); len(ids) > 0 {
		_ = e.docker(append([]string{"rm", "-f"}, strings.Fields(string(ids))...)...).Run()
	}
	first, _ := os.ReadFile("/proc/" + strconv.Itoa(e.server.Pid()) + "/task/" + strconv.Itoa(e.server.Pid()) + "/children")
	e.server.Kill()
	if pid, err := strconv.Atoi(strings.TrimSpace(string(first))); err == nil {
		awaitEnd(e.t, pid)
	}
	_ = os.Remove(e.socket)
}

// on returns a box whose jobs and covers use the engine.
func (b *box) on(e engine) *box { return b.with(e.env()[:2]...) }
