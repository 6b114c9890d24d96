package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/fencepost/fencepost/etcdstore"
	"github.com/fencepost/fencepost/lease"
)

// A locker waits for a lock, and returns the function that releases it.
type locker func(name string) (release func())

func leaseLocker(client *clientv3.Client, tied bool) locker {
	ctx, store := context.Background(), must(etcdstore.Leases(client, "bench"))
	return func(name string) func() {
		req := request(lease.Lock(name))
		req.Tied = tied
		token := must(store.Acquire(ctx, req)).Token
		return func() { check(store.Release(ctx, token)) }
	}
}

func mutexLocker(client *clientv3.Client) locker {
	ctx, session := context.Background(), must(concurrency.NewSession(client))
	return func(name string) func() {
		mutex := concurrency.NewMutex(session, "/mutex/"+name)
		check(mutex.Lock(ctx))
		return func() { check(mutex.Unlock(ctx)) }
	}
}

func lockAndRelease(lock locker) contender { return whole(func() { lock("alone")() }) }

// handOver times from the start of a release until the waiter has the lock. Both have a key under prefix.
func handOver(client *clientv3.Client, prefix string, holder, waiter locker) contender {
	return each(func() time.Duration {
		release, served := holder("passed"), make(chan func())
		go func() { served <- waiter("passed") }()
		for must(client.Get(context.Background(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())).Count < 2 {
			time.Sleep(time.Millisecond)
		}
		// A watch that begins in the past, as that of Mutex does, is caught up only every 100 ms.
		time.Sleep(150 * time.Millisecond)
		began := time.Now()
		go release()
		releaseNext := <-served
		took := time.Since(began)
		releaseNext()
		return took
	})
}

// manyAtOnce times until the last of 50 unrelated locks is granted.
func manyAtOnce(lock locker) contender {
	return each(func() time.Duration {
		releases := make([]func(), 50)
		took := timed(func() { atOnce(50, 50, func(i int) { releases[i] = lock(fmt.Sprint("many-", i)) }) })
		atOnce(50, 50, func(i int) { releases[i]() })
		return took
	})
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	check(listener.Close())
	return listener.Addr().String()
}

func (b *bench) etcd() {
	// The server is the last that FENCEPOST_TEST_ETCD lists, or else the one on PATH.
	programs := append([]string{"etcd"}, filepath.SplitList(os.Getenv("FENCEPOST_TEST_ETCD"))...)
	program := programs[len(programs)-1]
	if !b.has("every row", program) {
		return
	}
	address := freeAddress()
	s := b.site().with("FENCEPOST_STORE=etcd://"+address+"/commands", "ETCDCTL_ENDPOINTS="+address)
	s = s.with("HOME=" + s.dir)
	b.background(syscall.SIGKILL, b.site().with("ETCD_UNSUPPORTED_ARCH=arm64").command(program, strings.Fields(fmt.Sprintf(
		"--data-dir data --listen-client-urls %[1]s --advertise-client-urls %[1]s --listen-peer-urls %[2]s --initial-advertise-peer-urls %[2]s --initial-cluster default=%[2]s",
		"http://"+address, "http://"+freeAddress()))...))
	var clients [2]*clientv3.Client
	for i := range clients {
		var err error
		clients[i], _, err = etcdstore.Dial(context.Background(), "etcd://"+address+"/bench")
		check(err)
		b.atEnd(func() { _ = clients[i].Close() })
	}
	starting, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	b.note("One member of etcd " + must(clients[0].Status(starting, address)).Version + ", on loopback.")

	const against = "`concurrency.Mutex`"
	tied, mutex := leaseLocker(clients[0], true), mutexLocker(clients[0])
	b.row("Claim + release, tied, as for `run`", lockAndRelease(tied), peer{against, lockAndRelease(mutex)}, times(1.2))
	b.row("Claim + release, untied, as for `claim`", lockAndRelease(leaseLocker(clients[0], false)), peer{against, lockAndRelease(mutex)}, noTarget)
	b.row("Hand-over to a waiter", handOver(clients[0], "/bench/:locks/passed/", tied, leaseLocker(clients[1], true)),
		peer{against, handOver(clients[0], "/mutex/passed/", mutex, mutexLocker(clients[1]))}, times(1.2))
	b.row("50 unrelated claims at once", manyAtOnce(tied), peer{against, manyAtOnce(mutex)}, times(1.5))
	if !b.has("the commands", "etcdctl") {
		return
	}
	lock, runOnce := s.peer("etcdctl lock bench true"), s.does(runAttempt+" -- true")
	b.row("`run -- true`", s.does("fencepost run --lock bench -- true"), lock, times(1.2))
	b.row("`attempt run -- true`", runOnce, lock, noTarget)
	b.row("`attempt forget`", s.does("fencepost attempt forget bench").after(func() { runOnce(1) }), s.peer("etcdctl del none"), noTarget)
	made := 0
	for _, runs := range []int{20, 200} {
		b.row("`jobs` with "+commas(runs)+" runs", s.does("fencepost jobs", "run-0").after(func() {
			for ; made < b.size(runs); made++ {
				s.does(fmt.Sprintf("fencepost attempt run --run-id run-%d -- true", made))(1)
			}
		}), s.peer("etcdctl get --prefix /commands/"), noTarget)
	}
}
