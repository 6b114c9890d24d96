package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// holdUpDump starts a backup, and returns once its pg_dump waits for a lock.
func (db database) holdUpDump(start func() *testhelpers.Child) (controller *testhelpers.Child, letGo func()) {
	db.t.Helper()
	locker := testhelpers.StartCmd(db.t, db.psql("app"))
	locker.Send("begin; lock table orders; select 'locked';")
	locker.Expect("locked")
	controller = start()
	testhelpers.Until(db.t, "pg_dump waits for the table", func() bool {
		require.False(db.t, controller.Exited(), controller.Stderr())
		return db.must("app", "-c", "select count(*) from pg_locks where not granted") != "0"
	})
	return controller, func() {
		locker.CloseStdin()
		require.Zero(db.t, locker.Wait())
	}
}

// requireRestores loads a dump into a new database, and compares that with the original.
func (db database) requireRestores(dump, name string) {
	db.t.Helper()
	const digest = "select count(*), md5(string_agg(item, '' order by id)) from orders"
	db.must("app", "-c", "create database "+name)
	db.must(name, "-f", dump)
	require.Equal(db.t, db.must("app", "-c", digest), db.must(name, "-c", digest))
}

func TestANightlyBackupPublishesOneWholeDumpAlthoughItsControllerIsKilled(t *testing.T) {
	b := newBox(t)
	if r := b.run("attempt run --store probe --sandbox -- true"); r.status != 0 {
		r.exits(1, "Landlock")
		testhelpers.Missing(t, "Landlock")
	}
	db := startDatabase(t)
	db.must("postgres", "-c", "create database app")
	db.must("app", "-c", "create table orders as select id, md5(id::text) as item from generate_series(1, 20000) as id")
	b = b.with(append(db.env, "PATH="+db.bin+":"+os.Getenv("PATH"))...)
	b.in("backups").write("db.sql", "an old dump")
	backup := func(day string) *testhelpers.Child {
		return b.start("attempt run --run-id backup --once-key "+day+" --retries 3 --timeout 1h --log --sandbox --publish backups/db.sql -- sh -c",
			`pg_dump -h localhost app > "$FENCEPOST_OUTPUT"`)
	}
	ended := func() bool { return !strings.Contains(b.run("attempt list --json").ok(), `"alive":true`) }

	// The dump outlives its controller. The next call publishes it, and starts no other.
	controller, letGo := db.holdUpDump(func() *testhelpers.Child { return backup("monday") })
	controller.Kill()
	b.finish(backup("monday")).exits(3, "pg_dump")
	letGo()
	testhelpers.Until(t, "the dump ends", ended)
	require.Equal(t, "an old dump", b.read("backups/db.sql"))
	b.finish(backup("monday")).exits(0, "published the output of run backup epoch 1", "epoch 1 has already finished")
	db.requireRestores(b.path("backups/db.sql"), "monday")

	// The dump fails after its controller has died. The next call makes a new one.
	monday := b.read("backups/db.sql")
	db.must("app", "-c", "insert into orders values (0, 'new')")
	controller, letGo = db.holdUpDump(func() *testhelpers.Child { return backup("tuesday") })
	controller.Kill()
	db.must("app", "-c", "select pg_terminate_backend(pid) from pg_locks where not granted")
	testhelpers.Until(t, "the dump ends", ended)
	letGo()
	b.run("attempt recover backup").exits(0)
	require.Equal(t, monday, b.read("backups/db.sql"))
	require.Contains(t, b.run("attempt logs backup").ok(), "terminating connection")
	b.finish(backup("tuesday")).ok()
	db.requireRestores(b.path("backups/db.sql"), "tuesday")

	require.Len(t, b.list("backup"), 3)
	entries, err := os.ReadDir(b.path("backups"))
	require.NoError(t, err)
	require.Len(t, entries, 1)
}
