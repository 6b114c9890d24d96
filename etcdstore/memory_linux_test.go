package etcdstore

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/etcdstore/internal/heads"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

func keyed(key string) attempt.Options { return attempt.Options{OnceKey: key} }

func (s *site) heads() heads.Store {
	c, err := open(s.client, s.prefix)
	require.NoError(s, err)
	return heads.Open(c)
}

func (s *site) put(key, value string) {
	_, err := s.client.Put(ctx, "/"+s.prefix+"/"+key, value)
	require.NoError(s, err)
}

// succeedUnremembered stores successes as an earlier version did, with the keys 1 to n.
func (s *site) succeedUnremembered(n int) {
	e := head.Entry{RunID: "job"}
	for epoch := 1; epoch <= n; epoch++ {
		var err error
		e, _, err = s.heads().Swap(ctx, e, head.Record{
			Epoch: epoch, Nonce: fmt.Sprintf("%032x", epoch), About: journal.About{OnceKey: strconv.Itoa(epoch)},
			Verdict: &head.Verdict{State: "finished", Proof: "tree", ExitCode: new(0)},
		})
		require.NoError(s, err)
	}
}

var memoryPromises = map[string]func(*site){
	"keys that an earlier version stored count, and a start reads them only once": func(s *site) {
		s.succeedUnremembered(40)
		require.Equal(s, 7, s.ann.mustRun(keyed("7")).Epoch)
		require.Equal(s, 41, s.ann.mustRun(keyed("new")).Epoch)
		s.put(":attempts/job/7", "damaged")
		require.Equal(s, 7, s.bob.mustRun(keyed("7")).Epoch)
		require.Equal(s, 42, s.bob.mustRun(keyed("newer")).Epoch)
		require.Equal(s, "41 42", s.ran())
	},
	"a key that may have succeeded does not run": func(s *site) {
		s.succeedUnremembered(3)
		s.put(":once/job/x", "damaged")
		s.put(":attempts/job/1", "damaged")
		for key, damaged := range map[string]string{"x": ":once/job/x", "1": ":attempts/job/1"} {
			_, err := s.ann.run("", keyed(key))
			require.ErrorIs(s, err, attempt.ErrUnresolved)
			require.ErrorContains(s, err, damaged)
		}
		require.Empty(s, s.ran())
	},
	"gc removes no success that it cannot remember": func(s *site) {
		s.succeedUnremembered(2)
		// gc's first transaction lists the attempts. The second would remember the successes.
		s.ann.beforeNext(s.ann.failNext)
		_, err := s.ann.GC(ctx, everything)
		require.ErrorIs(s, err, errFinal)
		require.Equal(s, []int{1, 2}, s.bob.epochs())

		require.Len(s, s.ann.collect(everything), 1)
		require.True(s, s.bob.mustRun(keyed("1")).Skipped)
	},
	"gc keeps the newest 10,000 keys": func(s *site) {
		var successes []journal.Success
		for epoch := 1; epoch <= journal.KeptKeys+1; epoch++ {
			successes = append(successes, journal.Success{Epoch: epoch, OnceKey: "old-" + strconv.Itoa(epoch)})
		}
		require.NoError(s, s.heads().Memory("job").KeepKeys(ctx, successes, 0))
		s.ann.mustRun(plain)
		s.ann.collect(everything)
		require.True(s, s.ann.mustRun(keyed("old-2")).Skipped)
		require.False(s, s.ann.mustRun(keyed("old-1")).Skipped)
	},
	"a success as version 1 stored it is still read": func(s *site) {
		sample, err := os.ReadFile("testdata/success-1.json")
		require.NoError(s, err)
		s.ann.mustRun(plain)
		s.put(":once/job/2026-03-02", string(sample))
		started := time.Date(2026, 3, 2, 2, 30, 0, 0, time.UTC)
		require.Equal(s, attempt.Report{
			RunID: "job", Epoch: 7, State: attempt.StateFinished, ExitCode: new(0), Proof: attempt.ProofTree, Skipped: true,
			Stopped: []attempt.Process{{Pid: 4120, Command: "ssh-agent"}}, StartedAt: started, EndedAt: started.Add(11 * time.Minute),
			Host: "web-1", OnceKey: "2026-03-02",
		}, s.ann.mustRun(keyed("2026-03-02")))
	},
	"starts as version 1 stored them are read, and a run that has only those is forgotten": func(s *site) {
		sample, err := os.ReadFile("testdata/starts-1.json")
		require.NoError(s, err)
		s.put(":refused/job", string(sample))
		starts, err := s.heads().Memory("job").Starts(ctx)
		require.NoError(s, err)
		first := time.Date(2026, 3, 2, 2, 30, 0, 0, time.UTC)
		last := journal.Refusal{Kind: journal.RefusedHeld, At: first.Add(time.Hour), After: 5, By: 5, Reason: "run job epoch 5 is held"}
		require.Equal(s, journal.Starts{First: first, Refused: 2, Success: 4, Last: last}, starts)
		all, err := s.heads().Starts(ctx)
		require.NoError(s, err)
		require.Equal(s, map[string]journal.Starts{"job": starts}, all)

		require.NoError(s, s.ann.Forget(ctx, "job"))
		jobs, err := s.bob.Jobs(ctx)
		require.NoError(s, err)
		require.Empty(s, jobs)
	},
	"a head as version 2 stored it is read with its renewal": func(s *site) {
		sample, err := os.ReadFile("testdata/head-2.json")
		require.NoError(s, err)
		s.putHead(string(sample))
		s.put(":renewed/job", "1772419260000000000")
		e, err := s.heads().Read(ctx, "job")
		require.NoError(s, err)
		require.Equal(s, time.Date(2026, 3, 2, 2, 41, 0, 0, time.UTC), e.RenewedAt)
		record, err := head.Decode(sample)
		require.NoError(s, err)
		again, err := record.Encode()
		require.NoError(s, err)
		require.JSONEq(s, string(sample), again)
	},
	"an attempt's renewal writes a few bytes, and its verdict removes them": func(s *site) {
		s.silentOwner()
		require.Less(s, bytesWritten(s.T, s.client, "/"+s.prefix+"/", s.renewHead), 80)
		s.ann.mustRecover(attempt.StateFinished)
		left, err := s.client.Get(ctx, "/"+s.prefix+"/:renewed/", clientv3.WithPrefix())
		require.NoError(s, err)
		require.Empty(s, left.Kvs)
	},
}

func TestARunRemembersItsSuccessesInEtcd(t *testing.T) {
	eachEtcd(t, func(t *testing.T, server testhelpers.Etcd) {
		for name, promise := range memoryPromises {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				promise(newSite(t, server))
			})
		}
	})
}
