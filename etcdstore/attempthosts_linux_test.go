package etcdstore

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/etcdstore/internal/heads"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

// A site is two hosts that share the run "job". Each has its own directory and its own network.
type site struct {
	*testing.T
	client   *clientv3.Client
	prefix   string
	log      string
	ann, bob host
}

type host struct {
	*attempt.Store
	*network
	site *site
	dir  string
}

func newSite(t *testing.T, server testhelpers.Etcd) *site {
	s := &site{T: t, client: dial(t, server), prefix: rand.Text(), log: filepath.Join(testhelpers.TempDir(t), "ran")}
	// The store has its id already, so that a host's first transaction is its first swap.
	_, err := s.client.Put(ctx, "/"+s.prefix+"/:id", fmt.Sprintf("%.16x", s.prefix))
	require.NoError(t, err)
	s.ann, s.bob = s.hostOn(dial(t, server)), s.hostOn(dial(t, server))
	return s
}

func (s *site) hostOn(client *clientv3.Client) host {
	h := host{network: &network{KV: client.KV}, site: s, dir: filepath.Join(testhelpers.TempDir(s), "state")}
	client.KV = h.network
	var err error
	h.Store, err = Attempts(s.Context(), client, s.prefix, h.dir)
	require.NoError(s, err)
	return h
}

// run logs the epoch, and then runs script.
func (h host) run(script string, opts attempt.Options) (attempt.Report, error) {
	return h.Run(ctx, "job", exec.Command("/bin/sh", "-c", `echo $FENCEPOST_EPOCH >>"$0"; `+script, h.site.log), opts)
}

func (h host) mustRun(opts attempt.Options) attempt.Report {
	h.site.Helper()
	r, err := h.run("", opts)
	require.NoError(h.site, err)
	return r
}

func (h host) mustRecover(state attempt.State) attempt.Report {
	h.site.Helper()
	r, err := h.Recover(ctx, "job", attempt.Options{})
	require.Equal(h.site, state, r.State, "%v", err)
	return r
}

func (h host) collect(opts attempt.GCOptions) []attempt.GCEntry {
	h.site.Helper()
	done, err := h.GC(ctx, opts)
	require.NoError(h.site, err)
	return done.Removed
}

func (h host) epochs() (epochs []int) {
	rows, err := h.List(ctx)
	require.NoError(h.site, err)
	for _, r := range rows {
		epochs = append(epochs, r.Epoch)
	}
	return epochs
}

// errFinal fails a call at once, where a lost connection would be tried again for seconds.
var errFinal = rpctypes.ErrPermissionDenied

func (h host) failNext() {
	h.carryNext(func(func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) { return nil, errFinal })
}

// beforeNext calls f just before the host's next transaction is sent.
func (h host) beforeNext(f func()) {
	h.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
		f()
		return send()
	})
}

// strandClaim has a Run give up on its swap, and returns a function that delivers that late.
// If cutOff is set, the host cannot withdraw it either, as if it had crashed.
func (h host) strandClaim(cutOff bool) (deliver func() bool) {
	var late func() (*clientv3.TxnResponse, error)
	h.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
		if late = send; cutOff {
			h.failNext()
		}
		return nil, errFinal
	})
	before := h.site.ran()
	_, err := h.run("", attempt.Options{})
	require.ErrorIs(h.site, err, errFinal)
	require.NotErrorIs(h.site, err, attempt.ErrHeld)
	require.Equal(h.site, before, h.site.ran())
	return func() bool {
		answer, err := late()
		require.NoError(h.site, err)
		return answer.Succeeded
	}
}

// finishUnheard runs an attempt whose verdict does not reach etcd.
func (h host) finishUnheard(opts attempt.Options) {
	opts.OnStart = func(attempt.Report) { h.failNext() }
	r, err := h.run("", opts)
	require.ErrorIs(h.site, err, errFinal)
	require.NotErrorIs(h.site, err, attempt.ErrHeld)
	require.Equal(h.site, attempt.StateOpen, r.State)
}

// restart makes the host's first attempt one that was running in an earlier boot.
func (h host) restart(edit func(*journal.Setup)) {
	a := journal.In(h.dir).Run("job").Attempt(1)
	records, err := a.Read()
	require.NoError(h.site, err)
	setup := *records.Setup()
	setup.Marks.Boot, setup.About.Boot = "an earlier boot", "an earlier boot"
	if !setup.Marks.EndedByReboot(h.dir) || head.Machine() == "" {
		testhelpers.Missing(h.site, "a machine id and a local file system")
	}
	edit(&setup)
	for _, name := range []string{"identity", "workspace", "exit", "proof"} {
		require.NoError(h.site, os.Remove(filepath.Join(a.Dir, name)))
	}
	require.NoError(h.site, a.Publish(journal.Identity{Setup: &setup}))
	require.NoError(h.site, a.Publish(journal.Workspace{Ref: records.Workspace.Ref, Setup: setup}))
}

// ran returns the epochs whose commands have started.
func (s *site) ran() string {
	log, _ := os.ReadFile(s.log)
	return strings.Join(strings.Fields(string(log)), " ")
}

func (s *site) headKey() string { return "/" + s.prefix + "/:heads/job" }

func (s *site) putHead(value string) {
	_, err := s.client.Put(ctx, s.headKey(), value)
	require.NoError(s, err)
}

func (s *site) editHead(edit func(*head.Record)) {
	answer, err := s.client.Get(ctx, s.headKey())
	require.NoError(s, err)
	require.Zero(s, answer.Kvs[0].Lease)
	record, err := head.Decode(answer.Kvs[0].Value)
	require.NoError(s, err)
	edit(&record)
	value, err := record.Encode()
	require.NoError(s, err)
	unchanged := clientv3.Compare(clientv3.ModRevision(s.headKey()), "=", answer.Kvs[0].ModRevision)
	put, err := s.client.Txn(ctx).If(unchanged).Then(clientv3.OpPut(s.headKey(), value)).Commit()
	require.NoError(s, err)
	if !put.Succeeded {
		s.editHead(edit)
	}
}

// renewHead renews the open attempt as its keeper would.
func (s *site) renewHead() {
	c, err := open(s.client, s.prefix)
	require.NoError(s, err)
	e, err := heads.Open(c).Read(ctx, "job")
	require.NoError(s, err)
	_, renewed, err := heads.Open(c).Renew(ctx, e)
	require.NoError(s, err)
	require.True(s, renewed)
}

// silentOwner leaves ann's first attempt open, with a head that can expire and looks overdue.
func (s *site) silentOwner() {
	s.ann.finishUnheard(attempt.Options{})
	s.editHead(overdue)
}
