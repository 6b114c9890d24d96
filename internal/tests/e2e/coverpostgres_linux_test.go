package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const (
	runCovered = "attempt run --run-id job --cover postgres"
	// slowUpdate is slow only in a run's first attempt.
	slowUpdate = `exec psql -q -c "update counter set n = n + 1 from pg_sleep(($FENCEPOST_EPOCH = 1)::int * 1000)" "$@"`
)

func newCounter(t *testing.T) database {
	db := startDatabase(t)
	db.ask("create table counter as select 0 n; grant all on counter to public")
	return db
}

func (db database) sleepers() string {
	return db.ask("select count(*) from pg_stat_activity where wait_event = 'PgSleep'")
}

// updating starts the slow update, and returns once the server is at work on it.
func (db database) updating(b *box, line string, psqlArgs ...string) worker {
	db.t.Helper()
	w := b.greet(b.start(line+" --", sh(announce+slowUpdate, psqlArgs...)...))
	testhelpers.Until(db.t, "the update runs", func() bool { return db.sleepers() == "1" })
	return w
}

func TestTheSlowUpdateCommitsOnceHoweverItsFirstTryEnds(t *testing.T) {
	t.Parallel()
	db := newCounter(t)
	for name, end := range map[string]func(b *box, w worker){
		"its client is killed": func(b *box, w worker) { kill(b.t, w.pid) },
		"TERM":                 func(_ *box, w worker) { w.Signal(syscall.SIGTERM) },
		"--kill":               func(b *box, _ worker) { b.recoverJob(0, "--kill", "--cover", "postgres") },
		"all are killed":       func(b *box, w worker) { w.orphan(b.t); kill(b.t, w.pid) },
		"--user":               func(b *box, w worker) { w.orphan(b.t); kill(b.t, w.pid) },
	} {
		t.Run(name, func(t *testing.T) {
			b, line := newSerialBox(t).using(db), runCovered
			if name == "--user" { // The server knows the job's user by its uid, and root not at all.
				testhelpers.NeedRoot(t, "to run a command as another user")
				require.NoError(t, os.Chmod(b.dir, 0o755))
				db.ask("create role nobody login")
				b, line = b.with("PGHOSTADDR=", "PGHOST="+db.dir, "PGUSER=nobody"), line+" --user nobody --workspace-root "+b.path("work")
			}
			db.ask("update counter set n = 0")
			w := db.updating(b, line)
			end(b, w)
			w.Wait()
			r := b.recoverJob(0, "--cover", "postgres")
			require.Equal(t, "0", db.sleepers())
			require.Contains(t, r.Stopped[0].Command, "PostgreSQL backend")
			require.Empty(t, r.GivenUp)
			b.run(line+" --", sh(slowUpdate)...).ok()
			require.Equal(t, "1", db.ask("select n from counter"))
		})
	}

	t.Run("the README's example", func(t *testing.T) {
		b := newSerialBox(t).using(db)
		db.ask("update counter set n = 0; create sequence try")
		b.write("42.sql", "update counter set n = n + 1 from (select pg_sleep((nextval('try') = 1)::int * 1000)) slow;")
		_, example, _ := strings.Cut(readDoc(t, "README.md"), "```sh\nfencepost attempt run --run-id migrate")
		example, _, _ = strings.Cut(example, "```")
		b.script("fencepost attempt run --backoff 0s --run-id migrate"+strings.Replace(example, "10m", "2s", 1)).exits(0, "retry 1 of")
		require.Equal(t, "1 0", db.ask("select n from counter")+" "+db.sleepers())
	})
	t.Run("a stop signal that cancels, without the cover", func(t *testing.T) {
		b := newSerialBox(t).using(db)
		db.updating(b, "attempt run --run-id job --stop-signal INT")
		b.recoverJob(0, "--kill", "--wait", "1m")
		require.Equal(t, "0", db.sleepers())
	})
	t.Run("a nested attempt", func(t *testing.T) {
		b := newSerialBox(t).using(db)
		w := db.updating(b, runCovered+" -- "+b.bin+" attempt run --run-id inner --cover postgres")
		b.recoverJob(0, "--kill", "--cover", "postgres", "--wait", "1m")
		require.Equal(t, "0", db.sleepers())
		w.Wait()
	})
}

func TestThePostgresCoverFailsClosed(t *testing.T) {
	const password = "s3cr@t/word"
	b := newBox(t)
	db := newCounter(t)
	db.ask("create role app login password '" + password + "'")
	b = b.using(db).with("PGUSER=app")
	job := b.with("PGPASSWORD=" + password)
	coverWith := func(password string) string {
		return "--cover=postgres=postgres://app:" + password + "@127.0.0.1:" + db.port + "/postgres"
	}
	b.in("store")
	right, printed := coverWith("s3cr%40t%2Fword"), ""
	requireRefused := func(status int, flag string, phrases ...string) {
		t.Helper()
		r := b.run("attempt run --run-id job --report store/report " + flag + " -- echo ran")
		r.refused(status, phrases...)
		printed += r.stderr
	}

	requireRefused(1, coverWith("s3cr-wrong"), "nothing was started", "password authentication failed")
	requireRefused(1, coverWith(password), "must look like")
	requireRefused(1, "--cover=postgres://app:s3cr@host", "want postgres")
	requireRefused(1, "--cover=postgres --cover=postgres", "twice")
	b.with("PATH=/nowhere").run(runCovered+" -- /bin/echo ran").refused(1, "psql on the PATH")
	require.Empty(t, b.list())

	w := db.updating(job, "attempt run --run-id job "+right)
	requireRefused(3, right, "can still write")
	w.orphan(t)
	kill(t, w.pid)
	requireRefused(5, "", "--cover postgres", "attempt abandon job")
	requireRefused(5, coverWith("s3cr-wrong"), "password authentication failed")
	db.ask("create role stranger login password 'other'")
	requireRefused(5, strings.Replace(coverWith("other"), "app:", "stranger:", 1), "cannot stop its work")
	require.Equal(t, "1", db.sleepers())

	db.stop()
	requireRefused(5, right, "Connection refused", "try again")
	other := startDatabaseOn(t, db.port)
	other.ask("create role app login password '" + password + "'")
	requireRefused(5, right, "but the cover postgres has reached system")
	other.stop()
	db.start()
	require.Equal(t, "interrupted", b.recoverJob(0, right).State)

	require.NotContains(t, printed, "s3cr")
	require.NoError(t, filepath.WalkDir(b.path("store"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			require.NotContains(t, string(data), "s3cr", path)
		}
		return err
	}))
}

func TestThePostgresCoverRefusesAPooler(t *testing.T) {
	b := newBox(t)
	db := newCounter(t)
	for _, mode := range []string{"session", "transaction"} {
		pooled := b.using(db).with(db.pooled(mode)...)
		pooled.script("psql -c 'select 1'").exits(0)
		for range 2 { // The second time, the pooler reuses a session that already has the cover's application name.
			pooled.run(runCovered+" --retries 2 -- echo ran").refused(1, "nothing was started", "through a pooler", "PostgreSQL itself")
		}
	}
	require.Empty(t, b.list())
}

func TestTheCoversPasswordIsKeptFromArgumentsAndFromTheJobsUser(t *testing.T) {
	b := newRootBox(t)
	b.write("bin/psql", "#!/bin/sh\necho \"user $(id -u) has ${#PGPASSWORD} letters in $*\" >&2; exit 2")
	require.NoError(t, errors.Join(os.Chmod(b.path("bin"), 0o755), os.Chmod(b.path("bin/psql"), 0o755)))
	b = b.with("PATH=" + b.path("bin") + ":/usr/bin:/bin")
	const line = "attempt run --user nobody --workspace-root work --cover postgres=postgres://"
	b.run(line+"admin:secret@mock -- true").refused(1, "user 0 has 6 letters", "postgres://admin@mock")
	b.run(line+"admin@mock -- true").refused(1, "user 65534 has 0 letters")
}

func TestACoverThatSeesNoneOfTheJobsWorkSaysSoAndIsNoProof(t *testing.T) {
	b := newBox(t)
	db := newCounter(t)
	b = b.using(db)
	const script = `exec psql -q -c 'select pg_sleep(0.5)' -c 'set application_name = mine' -c 'select pg_sleep(1000)'`
	w := b.greet(b.start(runCovered+" --retries 1 --backoff 0s --", sh(announce+script)...))
	testhelpers.Until(t, "the wrapper warns, and has recorded why", func() bool {
		_, err := os.Stat(b.path("store/attempts/job/1/missed"))
		return err == nil
	})
	kill(t, w.pid)
	b.finish(w.Child).exits(137, "saw none of the job's work", "application_name", "is unresolved")
	b.recoverJob(5, "--cover", "postgres")
	require.Len(t, b.list(), 1)

	elsewhere := b.slowServer("tcp")
	wrapper := b.start("attempt run --run-id other --cover postgres -- psql -p " + strings.TrimPrefix(elsewhere.address, "127.0.0.1:"))
	testhelpers.Until(t, "the wrapper warns of a psql that goes to another server", func() bool { return strings.Contains(wrapper.Stderr(), elsewhere.address) })
	wrapper.Signal(syscall.SIGTERM)
	wrapper.Wait()
}

func TestRetriesOutlastARestartOfTheCoveredServer(t *testing.T) {
	b := newBox(t)
	db := newCounter(t)
	w := db.updating(b.using(db), runCovered+" --retries 8 --backoff 200ms")
	db.stop()
	testhelpers.Until(t, "a retry has found the server down", func() bool { return strings.Contains(w.Stderr(), "retry 2 of 8") })
	db = db.start()
	b.finish(w.Child).exits(0)
	require.Equal(t, "1", db.ask("select n from counter"))
}

func TestAnExpiredAttemptNeedsItsCoverOnTheOtherHost(t *testing.T) {
	b := newBox(t)
	db := newCounter(t)
	ann, bob := b.using(db).twoHosts(testhelpers.StartEtcd(t, newestEtcd(t), "http"))
	w := db.updating(ann, runCovered+" --expire 3s")
	w.orphan(t)
	bob.run("attempt recover job --wait 1m").exits(5, "has let it expire", "--cover postgres")
	require.Equal(t, "1", db.sleepers())
	bob.recoverJob(0, "--cover", "postgres", "--wait", "1m").requireSettled(t, "interrupted", "expired")
	require.Equal(t, "0", db.sleepers())
}
