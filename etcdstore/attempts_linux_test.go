package etcdstore

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/etcdstore/internal/heads"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

var (
	plain, today = attempt.Options{}, attempt.Options{OnceKey: "today"}
	everything   = attempt.GCOptions{OlderThan: attempt.None}
)

// overdue gives a head a short time to expire, and a date long past.
func overdue(r *head.Record) { r.Expire, r.RenewedAt = time.Second, time.Unix(1, 0) }

// An onWarning is a log that calls a function for each line.
type onWarning func()

func (f onWarning) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

var attemptPromises = map[string]func(*site){
	"a run keeps its newest attempts of all hosts, and is forgotten whole": func(s *site) {
		s.ann.mustRun(attempt.Options{Keep: 2, OnceKey: "first"})
		for _, h := range []host{s.ann, s.bob, s.ann, s.bob} {
			_, _ = h.run("exit 1", attempt.Options{Keep: 2})
		}
		require.Equal(s, []int{4, 5}, s.ann.epochs())
		require.True(s, s.bob.mustRun(attempt.Options{OnceKey: "first"}).Skipped)
		success, err := s.bob.LastSuccess(ctx, "job")
		require.NoError(s, err)
		require.Equal(s, 1, success.Epoch)

		require.NoError(s, s.ann.Forget(ctx, "job"))
		left, err := s.client.Get(ctx, "/"+s.prefix+"/", clientv3.WithPrefix())
		require.NoError(s, err)
		for _, kv := range left.Kvs {
			require.NotContains(s, string(kv.Key), "job")
		}
		require.NoError(s, s.bob.Forget(ctx, "job"))
		require.Equal(s, 1, s.bob.mustRun(attempt.Options{OnceKey: "first"}).Epoch)
	},
	"a start or a gc that stalls across a forget brings back no once key": func(s *site) {
		forget := func() { require.NoError(s, s.ann.Forget(ctx, "job")) }
		for _, stall := range []func(){
			func() { s.bob.beforeNext(func() { s.bob.beforeNext(forget) }); s.bob.collect(everything) }, // Its first transaction reads.
			func() { s.bob.beforeNext(forget); _, _ = s.bob.run("", attempt.Options{OnceKey: "other"}) },
		} {
			s.ann.mustRun(today)
			s.ann.mustRun(plain)
			stall()
			s.ann.mustRun(plain)
			require.False(s, s.ann.mustRun(today).Skipped)
			forget()
		}
	},
	"a host that was refused for a forgotten run can forget it too": func(s *site) {
		s.ann.mustRun(plain)
		s.bob.mustRun(plain)
		require.NoError(s, s.ann.Forget(ctx, "job"))
		_, err := s.bob.run("true", plain)
		require.ErrorIs(s, err, attempt.ErrUnresolved)
		require.NoError(s, s.bob.Forget(ctx, "job"))
		jobs, err := s.bob.Jobs(ctx)
		require.NoError(s, err)
		require.Empty(s, jobs)
	},
	"jobs asks etcd about a single run only if that has not succeeded": func(s *site) {
		s.ann.mustRun(plain)
		_, err := s.ann.run("false", plain)
		require.ErrorIs(s, err, attempt.ErrFailed)
		_, err = s.ann.Run(ctx, "fine", exec.Command("true"), plain)
		require.NoError(s, err)
		s.bob.beforeGet = func(key string) { assert.NotContains(s, key, "/fine") }
		jobs, err := s.bob.Jobs(ctx)
		require.NoError(s, err)
		require.Equal(s, []attempt.Health{attempt.HealthFailed, attempt.HealthOK}, []attempt.Health{jobs[0].Health, jobs[1].Health})
		require.Equal(s, []int{2, 1}, []int{jobs[0].LastTry.Epoch, jobs[0].LastSuccess.Epoch})
		last, err := s.bob.ListWhere(ctx, attempt.Filter{Last: 1})
		require.NoError(s, err)
		require.Len(s, last, 2)
		require.Equal(s, []string{"fine", "job"}, []string{last[0].RunID, last[1].RunID})
		require.Equal(s, 2, last[1].Epoch)
	},
	"of two hosts that prepare one epoch with one key, one runs": func(s *site) {
		s.ann.beforeNext(func() { s.bob.mustRun(today) })
		require.True(s, s.ann.mustRun(today).Skipped)
		require.Equal(s, 2, s.ann.mustRun(plain).Epoch)
		require.Equal(s, "1 2", s.ran())
	},
	"a keeper stays inside the namespace of its client": func(s *site) {
		client, err := clientv3.New(clientv3.Config{Endpoints: s.client.Endpoints()})
		require.NoError(s, err)
		defer func() { _ = client.Close() }()
		client.KV = namespace.NewKV(namespace.NewKV(client.KV, "outer #\xff/"), s.prefix)
		tenant := s.hostOn(client)
		tenant.mustRun(attempt.Options{Expire: time.Hour}) // It starts only once its keeper has renewed it.
		require.Equal(s, []int{1}, tenant.epochs())
		require.Empty(s, s.ann.epochs())
	},
	"a detached job is stopped from its own host, and waited for from another": func(s *site) {
		job, err := s.ann.Start(ctx, "job", exec.Command("sleep", "600"), attempt.Options{Expire: time.Hour})
		require.NoError(s, err)
		job.Detach()
		near, nearErr := s.ann.Attach(ctx, "job")
		far, farErr := s.bob.Attach(ctx, "job")
		require.NoError(s, errors.Join(nearErr, farErr))
		require.ErrorContains(s, far.Signal(os.Kill), "cannot be seen from here")
		require.ErrorIs(s, far.Stop(ctx), attempt.ErrHeld)

		require.NoError(s, near.Stop(ctx))
		r, err := far.Wait(ctx)
		require.ErrorIs(s, err, attempt.ErrFailed)
		require.Equal(s, attempt.CauseKilled, r.Cause)
		require.Equal(s, 2, s.bob.mustRun(plain).Epoch)
	},
	"a handle does not let a strict job expire": func(s *site) {
		s.ann.finishUnheard(attempt.Options{Strict: true})
		s.editHead(overdue)
		job, err := s.bob.Attach(ctx, "job")
		require.NoError(s, err)
		_, err = job.Wait(ctx)
		require.ErrorIs(s, err, attempt.ErrUnresolved)
		require.Equal(s, attempt.StateOpen, job.Report().State)
	},
	"a crowd on two hosts takes turns, and no epoch repeats": func(s *site) {
		var crowd sync.WaitGroup
		epochs := make([]int, 6)
		for i := range epochs {
			crowd.Go(func() {
				r, err := []host{s.ann, s.bob}[i%2].run(`mkdir "$0.busy" && sleep 0.02 && rmdir "$0.busy"`, attempt.Options{Wait: testhelpers.Patience})
				assert.NoError(s, err)
				epochs[i] = r.Epoch
			})
		}
		crowd.Wait()
		slices.Sort(epochs)
		require.Equal(s, "["+s.ran()+"]", fmt.Sprint(slices.Compact(epochs)))
	},
	"an attempt that is no longer open when its keeper looks does not start": func(s *site) {
		s.ann.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
			defer s.editHead(func(r *head.Record) { r.Verdict = &head.Verdict{State: "interrupted", Proof: "expired"} })
			return send()
		})
		r, err := s.ann.run("", attempt.Options{Expire: time.Hour})
		require.ErrorContains(s, err, "no longer open")
		require.Equal(s, attempt.ProofExpired, r.Proof)
		require.Empty(s, s.ran())
	},
	"an attempt does not expire while a slow writer takes its output": func(s *site) {
		const expire = 3 * time.Second
		cmd := exec.Command("/bin/echo", "result")
		cmd.Stdout = onWarning(func() {
			_, err := s.bob.Recover(ctx, "job", attempt.Options{Wait: expire + time.Second})
			assert.ErrorIs(s, err, attempt.ErrHeld)
		})
		_, err := s.ann.Run(ctx, "job", cmd, attempt.Options{Expire: expire})
		require.NoError(s, err)
	},
	"the record of a swap that was lost is not the winner's": func(s *site) {
		s.ann.beforeNext(func() { s.bob.finishUnheard(plain) })
		_, err := s.ann.run("", plain)
		require.ErrorIs(s, err, attempt.ErrHeld)
		require.Equal(s, "1", s.ran())
	},
	"a head is not taken for another that had its revision before a restore": func(s *site) {
		s.bob.finishUnheard(plain)
		c, err := open(s.client, s.prefix)
		require.NoError(s, err)
		store := heads.Open(c)
		forgotten, err := store.Read(ctx, "job")
		require.NoError(s, err)
		forgotten.Stored = "what another attempt once stored"
		_, swapped, err := store.Swap(ctx, forgotten, forgotten.Record)
		require.NoError(s, err)
		require.False(s, swapped)
	},
	"a retry looks past a swap that it lost, and an aborted head, for another key": func(s *site) {
		rivals := onWarning(sync.OnceFunc(func() {
			s.ann.strandClaim(false)() // leaves epoch 2 aborted in its journal
			require.Equal(s, 2, s.bob.mustRun(attempt.Options{OnceKey: "tuesday"}).Epoch)
			require.True(s, s.bob.strandClaim(true)())
			s.bob.mustRecover(attempt.StateAborted)
		}))
		_, err := s.ann.run("false", attempt.Options{OnceKey: "monday", Retries: 1, Backoff: attempt.None, Logger: slog.New(slog.NewTextHandler(rivals, nil))})
		require.ErrorIs(s, err, attempt.ErrFailed)
		require.Equal(s, "1 2", s.ran())
	},
	"a swap whose answer is lost is adopted": func(s *site) {
		s.ann.loseAnswer(func() {})
		require.Equal(s, 1, s.ann.mustRun(plain).Epoch)
		require.Equal(s, "1", s.ran())
	},
	"a swap that was given up fails when it arrives": func(s *site) {
		require.False(s, s.ann.strandClaim(false)())
		require.Equal(s, 2, s.ann.mustRun(plain).Epoch)
	},
	"recovery voids the swap of a controller that could not": func(s *site) {
		deliver := s.ann.strandClaim(true)
		s.ann.mustRecover("")
		require.False(s, deliver())
	},
	"a swap that arrives before recovery is settled as aborted": func(s *site) {
		require.True(s, s.ann.strandClaim(true)())
		s.bob.mustRecover(attempt.StateHeld)
		s.ann.mustRecover(attempt.StateAborted)
		require.Equal(s, 2, s.bob.mustRun(plain).Epoch)
	},
	"a verdict that is not sent holds the run until its owner recovers": func(s *site) {
		s.ann.finishUnheard(today)
		held := s.bob.mustRecover(attempt.StateHeld)
		require.Contains(s, held.Reason, "host "+held.Host)
		reports, err := s.ann.RecoverAll(ctx, plain)
		require.NoError(s, err)
		require.Len(s, reports, 1)
		require.True(s, s.bob.mustRun(today).Skipped)
	},
	"one run that cannot be recovered fails the recovery of several": func(s *site) {
		_, err := s.ann.Run(ctx, "other", exec.Command("true"), plain)
		require.NoError(s, err)
		s.ann.finishUnheard(plain)
		s.ann.failNext()
		reports, err := s.ann.RecoverAll(ctx, plain, "job", "other")
		require.ErrorIs(s, err, errFinal)
		require.Empty(s, reports)
	},
	"an owner that has restarted proves it": func(s *site) {
		s.ann.finishUnheard(plain)
		s.ann.restart(func(*journal.Setup) {})
		require.Equal(s, attempt.ProofReboot, s.ann.mustRecover(attempt.StateInterrupted).Proof)
		require.Equal(s, attempt.ProofReboot, s.bob.mustRecover(attempt.StateInterrupted).Proof)
	},
	"a clone of the owner's disk proves nothing": func(s *site) {
		s.ann.finishUnheard(plain)
		s.ann.restart(func(*journal.Setup) {})
		for _, origin := range []string{"another machine", ""} {
			s.editHead(func(r *head.Record) { r.Machine = origin })
			require.Contains(s, s.ann.mustRecover(attempt.StateHeld).Reason, "copy")
		}
	},
	"a host that shares the owner's directory proves nothing, even to itself": func(s *site) {
		s.ann.finishUnheard(plain)
		s.ann.restart(func(setup *journal.Setup) { setup.Marks.Machine = "" }) // as on a network file system
		s.ann.mustRecover(attempt.StateHeld)
		_, err := s.bob.Abandon(ctx, "job", "gone")
		require.NoError(s, err)
		s.ann.mustRecover(attempt.StateAbandoned)
		require.NoFileExists(s, filepath.Join(s.ann.dir, "attempts/job/1/proof"))
	},
	"a success is none if the attempt was abandoned meanwhile": func(s *site) {
		for _, followed := range []bool{false, true} {
			r, err := s.ann.run("", attempt.Options{OnStart: func(attempt.Report) {
				_, err := s.bob.Abandon(ctx, "job", "gone")
				require.NoError(s, err)
				if followed {
					s.bob.mustRun(plain)
				}
			}})
			require.ErrorContains(s, err, "another host has recorded it as abandoned")
			require.Equal(s, attempt.StateAbandoned, r.State)
		}
	},
	"a success stands if a rival sent its verdict and went on": func(s *site) {
		s.ann.mustRun(attempt.Options{OnStart: func(attempt.Report) {
			s.ann.beforeNext(func() { s.ann.mustRun(plain) })
		}})
		require.Equal(s, "1 2", s.ran())
	},
	"an owner abandons its attempt only if it cannot prove it": func(s *site) {
		s.ann.finishUnheard(plain)
		require.NoError(s, os.WriteFile(filepath.Join(s.ann.dir, "attempts/job/1/proof"), nil, 0o600))
		s.ann.mustRecover(attempt.StateUnresolved)
		_, err := s.ann.Abandon(ctx, "job", "damaged")
		require.NoError(s, err)
		require.Equal(s, "damaged", s.bob.mustRecover(attempt.StateAbandoned).Reason)

		s.ann.finishUnheard(plain)
		r, err := s.ann.Abandon(ctx, "job", "impatient")
		require.NoError(s, err)
		require.True(s, r.Succeeded())
	},
	"an attempt expires by the watcher's clock, whatever the dates say": func(s *site) {
		s.silentOwner()
		began := time.Now()
		r := s.bob.mustRecover(attempt.StateInterrupted)
		require.GreaterOrEqual(s, time.Since(began), time.Second)
		require.Equal(s, []string{"expired", "expired"}, []string{string(r.Proof), string(r.Cause)})
		require.Equal(s, attempt.ProofExpired, s.ann.mustRecover(attempt.StateInterrupted).Proof)
	},
	"a renewal starts the watch again": func(s *site) {
		s.silentOwner()
		// Eight looks take longer than the attempt's time, and each finds a new renewal.
		const renewals = 8
		var looks int
		var renewed time.Time
		s.bob.beforeGet = func(key string) {
			if key == s.headKey() && looks < renewals {
				looks, renewed = looks+1, time.Now()
				s.renewHead()
			}
		}
		r, err := s.bob.Recover(ctx, "job", attempt.Options{Wait: testhelpers.Patience})
		require.NoError(s, err)
		require.Equal(s, attempt.ProofExpired, r.Proof)
		require.Equal(s, renewals, looks)
		require.GreaterOrEqual(s, time.Since(renewed), time.Second)
	},
	"an attempt that is renewed at the last moment does not expire": func(s *site) {
		s.silentOwner()
		s.bob.beforeNext(func() { s.editHead(func(r *head.Record) { r.Expire, r.RenewedAt = time.Hour, time.Now() }) })
		s.bob.mustRecover(attempt.StateHeld)
		_, err := s.bob.Abandon(ctx, "job", "impatient")
		require.ErrorIs(s, err, attempt.ErrHeld)
	},
	"a renewal at the last moment also counts if it writes only the date": func(s *site) {
		s.silentOwner()
		s.bob.beforeNext(s.renewHead)
		s.bob.mustRecover(attempt.StateHeld)
	},
	"a strict recovery refuses an expiry, and leaves it to an operator": func(s *site) {
		s.silentOwner()
		_, err := s.bob.run("", attempt.Options{Strict: true})
		require.ErrorIs(s, err, attempt.ErrUnresolved)
		r, err := s.bob.Abandon(ctx, "job", "gone")
		require.NoError(s, err)
		require.Equal(s, attempt.StateAbandoned, r.State)
	},
	"a keeper that cannot connect matters only to an attempt that can expire": func(s *site) {
		client := s.client
		client.SetEndpoints(client.Endpoints()[0], "localhost:0") // Dial refuses that port
		own := s.hostOn(client)
		own.mustRun(plain)
		_, err := own.run("", attempt.Options{Expire: time.Hour})
		require.ErrorContains(s, err, "its keeper cannot renew")
		require.Equal(s, "1", s.ran())
		s.bob.mustRecover(attempt.StateInterrupted)
	},
	"gc keeps the head, so that no epoch repeats": func(s *site) {
		s.ann.mustRun(plain)
		s.bob.mustRun(plain)
		s.ann.mustRun(attempt.Options{Log: true})
		old := []attempt.GCEntry{{RunID: "job", Epoch: 1}, {RunID: "job", Epoch: 2}}
		require.Empty(s, s.ann.collect(attempt.GCOptions{}))
		require.Equal(s, old, s.ann.collect(attempt.GCOptions{OlderThan: attempt.None, DryRun: true}))
		require.Equal(s, []int{1, 2, 3}, s.bob.epochs())
		require.Equal(s, old, s.ann.collect(everything))
		require.Equal(s, []int{3}, s.bob.epochs())
		require.NoError(s, s.ann.Logs(ctx, "job", io.Discard, attempt.LogOptions{}))
		require.Equal(s, 4, s.bob.mustRun(plain).Epoch)
	},
	"gc forgets a generated id once its verdict is sent, and it never runs again": func(s *site) {
		r, err := s.ann.Run(ctx, "", exec.Command("true"), attempt.Options{OnStart: func(attempt.Report) { s.ann.failNext() }})
		require.ErrorIs(s, err, errFinal)
		require.Empty(s, s.ann.collect(everything))
		_, err = s.ann.Recover(ctx, r.RunID, plain)
		require.NoError(s, err)
		require.Len(s, s.ann.collect(everything), 1)
		require.Empty(s, s.bob.epochs())
		_, err = s.bob.Run(ctx, r.RunID, exec.Command("true"), plain)
		require.ErrorIs(s, err, attempt.ErrInvalidInput)
	},
	"a head that cannot be read is unresolved, and never free": func(s *site) {
		const start = `{"format":"attempt-head/1","epoch":1,"nonce":"5f0c2d9e8b7a41c6a3d41e0f9b2c7788"`
		for _, value := range []string{
			"", "{}", "null", `{"format":"attempt-head/3"}`, `{"format":"attempt-head/1"}`,
			start + `,"verdict":{}}`, start + `,"verdict":{"state":"finished"}}`, start + `,"expireNs":"-1"}`,
		} {
			s.putHead(value)
			_, err := s.ann.run("", plain)
			require.ErrorIs(s, err, attempt.ErrUnresolved, value)
			require.ErrorContains(s, err, s.headKey())
			require.Empty(s, s.ann.collect(everything))
		}
		require.Empty(s, s.ran())
	},
	"a head as version 1 stored it is still read": func(s *site) {
		sample, err := os.ReadFile("testdata/head-1.json")
		require.NoError(s, err)
		s.putHead(string(sample))
		rows, err := s.ann.List(ctx)
		require.NoError(s, err)
		started := time.Date(2026, 3, 2, 2, 30, 0, 0, time.UTC)
		require.Equal(s, []attempt.Report{{
			RunID: "job", Epoch: 7, State: attempt.StateFinished, ExitCode: new(0), Proof: attempt.ProofTree,
			Stopped: []attempt.Process{{Pid: 4120, Command: "ssh-agent"}}, StartedAt: started, EndedAt: started.Add(11 * time.Minute),
			Command: []string{"./backup", "--full"}, Dir: "/srv/app", Host: "web-1", OnceKey: "2026-03-02",
		}}, rows)
		record, err := head.Decode(sample)
		require.NoError(s, err)
		again, err := record.Encode()
		require.NoError(s, err)
		require.JSONEq(s, string(sample), again)
		require.Equal(s, 8, s.ann.mustRun(plain).Epoch)
	},
	"a head with covers, and a connection that was given up on, is read whole": func(s *site) {
		sample, err := os.ReadFile("testdata/head-1-outside.json")
		require.NoError(s, err)
		s.putHead(string(sample))
		r, err := s.ann.Recover(ctx, "job", attempt.Options{Strict: true})
		require.NoError(s, err)
		require.Equal(s, []string{"postgres"}, r.Covers)
		require.Equal(s, "10.0.0.7:443", r.GivenUp[0].Peer)
		record, err := head.Decode(sample)
		require.NoError(s, err)
		again, err := record.Encode()
		require.NoError(s, err)
		require.JSONEq(s, string(sample), again)
	},
	"what cannot be safe is refused before anything is made": func(s *site) {
		_, err := s.ann.run("", attempt.Options{Publish: s.log + ".out"})
		require.True(s, errors.Is(err, errors.ErrUnsupported), err)
		for _, expire := range []time.Duration{attempt.None, time.Millisecond, attempt.Forever} {
			_, err = s.ann.run("", attempt.Options{Expire: expire})
			require.ErrorIs(s, err, attempt.ErrInvalidInput)
		}
		require.NoDirExists(s, s.ann.dir)
	},
}

func TestAttemptsHoldWhateverTheNetworkAndOtherHostsDo(t *testing.T) {
	eachEtcd(t, func(t *testing.T, server testhelpers.Etcd) {
		for name, promise := range attemptPromises {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				promise(newSite(t, server))
			})
		}
	})
}
