package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"github.com/fencepost/fencepost/lease"
)

// crowds are the numbers of resources held beside the measured one. The larger
// leaves room under the store's limit of 10,000.
var crowds = []int{1000, 9990}

func request(r lease.Resource) lease.Request {
	return lease.Request{Resources: []lease.Resource{r}, TTL: time.Hour, Owner: "bench"}
}

// storeWith returns a site and its store, in which that many leases hold a lock each.
func (b *bench) storeWith(held int) (*lease.Store, site) {
	s := b.site()
	store := must(lease.Open(s.store()))
	b.atEnd(func() { check(store.Close()) })
	for i := range held {
		must(store.TryAcquire(context.Background(), request(lease.Lock(fmt.Sprint("other-", i)))))
	}
	return store, s
}

func claimAndRelease(store *lease.Store, r lease.Resource) contender {
	ctx, req := context.Background(), request(r)
	return whole(func() { check(store.Release(ctx, must(store.TryAcquire(ctx, req)).Token)) })
}

func checkToken(store *lease.Store) contender {
	ctx, lock := context.Background(), lease.Lock("checked")
	token := must(store.TryAcquire(ctx, request(lock))).Token
	return whole(func() { check(store.Check(ctx, token, lock)) })
}

func (b *bench) leases() {
	store, s := b.storeWith(0)
	lock, file := lease.Lock("bench"), flock.New(filepath.Join(s.dir, "file"))
	gofrs := peer{"gofrs/flock lock + unlock", whole(func() {
		check(file.Lock())
		check(file.Unlock())
	})}
	claim, checkEmpty := claimAndRelease(store, lock), checkToken(store)
	b.meanRow("Claim + release of a lock", claim, gofrs, times(3))
	if b.has("the row beside proper-lockfile", "node", "npm") {
		b.meanRow("Claim + release of a lock", claim, b.properLockfile(), noTarget)
	}
	b.meanRow("Claim + release of a file", claimAndRelease(store, lease.File(file.Path())), gofrs, noTarget)
	b.row("`Check`", checkEmpty, gofrs, noTarget)
	for _, held := range crowds {
		full, _ := b.storeWith(b.size(held))
		b.meanRow("Claim + release beside "+commas(held)+" leases", claimAndRelease(full, lock), peer{"An empty store", claim}, times(2))
		b.row("`Check` beside "+commas(held)+" leases", checkToken(full), peer{"An empty store", checkEmpty}, times(2))
	}

	// One store has a file where its history would go. Each new reason has to be searched for passwords.
	const without = "The same, where no history can be saved"
	keeping, _ := b.storeWith(0)
	forgetting, s := b.storeWith(0)
	s.output("mkdir -pm 700 store; touch store/history")
	b.meanRow("Claim + release, with history", claimAndRelease(keeping, lock), peer{without, claimAndRelease(forgetting, lock)}, times(1.25))
	b.meanRow("Claim + release, with history and a new reason each time", withNewReasons(keeping, lock), peer{without, withNewReasons(forgetting, lock)}, times(1.25))
	b.contention()
}

func withNewReasons(store *lease.Store, r lease.Resource) contender {
	ctx, req, n := context.Background(), request(r), 0
	return whole(func() {
		n++
		req.Why = "make -C build target-" + strconv.Itoa(n)
		check(store.Release(ctx, must(store.TryAcquire(ctx, req)).Token))
	})
}

func (b *bench) contention() {
	const work, rounds = "16 processes on one lock", 3
	if !b.wants(work) {
		return
	}
	span := time.Duration(b.size(2000)) * time.Millisecond
	few, many := make([]int, 2), make([]int, 16)
	for range rounds {
		b.contend(few, span)
		b.contend(many, span)
	}
	rate := func(grants []int) (perSecond float64) {
		for _, n := range grants {
			perSecond += float64(n) / (rounds * span).Seconds()
		}
		return perSecond
	}
	kept := rate(many) / rate(few)
	share := rate([]int{slices.Min(many)}) / (rate(many) / float64(len(many)))
	b.figure(work, fmt.Sprintf("%.0f grants/s, %.2f of the %.0f with 2", rate(many), kept, rate(few)), "-", "-")
	b.figure("The least served of those 16", fmt.Sprintf("%.2f of an equal share", share), "-", "-")
}

// contend has one process for each counter claim and release one lock, and adds up their grants.
func (b *bench) contend(grants []int, span time.Duration) {
	dir := b.fresh()
	rivals := make([]*child, len(grants))
	for i := range rivals {
		rivals[i] = startRole("contend", dir)
		receive[bool](rivals[i].out)
	}
	begin := time.Now().Add(50 * time.Millisecond)
	for _, rival := range rivals {
		send(rival.in, [2]time.Time{begin, begin.Add(span)})
	}
	for i, rival := range rivals {
		grants[i] += receive[int](rival.out)
		rival.finish()
	}
}

func contendRole(args []string) {
	ctx, store, req := context.Background(), must(lease.Open(args[0])), request(lease.Lock("hot"))
	send(os.Stdout, true)
	span := receive[[2]time.Time](json.NewDecoder(os.Stdin))
	time.Sleep(time.Until(span[0]))
	grants := 0
	for ; time.Now().Before(span[1]); grants++ {
		check(store.Release(ctx, must(store.Acquire(ctx, req)).Token))
	}
	send(os.Stdout, grants)
}
