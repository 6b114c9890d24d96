package lease_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fencepost/fencepost/lease"
)

// project returns a scratch directory and its store. A real program opens the
// directory that lease.Find returns.
func project() (dir string, store *lease.Store, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	if store, err = lease.Open(filepath.Join(dir, ".fencepost")); err != nil {
		log.Fatal(err)
	}
	return dir, store, func() { _, _ = store.Close(), os.RemoveAll(dir) }
}

// A holder that has lost its lease cannot overwrite its successor's work.
func Example() {
	dir, store, remove := project()
	defer remove()
	ctx, plan := context.Background(), filepath.Join(dir, "plan.md")
	req := lease.Request{Resources: []lease.Resource{lease.File(plan)}, TTL: 100 * time.Millisecond, Owner: "slow"}

	slow, err := store.Acquire(ctx, req)
	if err != nil {
		log.Fatal(err)
	}
	req.TTL, req.Owner = time.Minute, "quick"
	quick, err := store.Acquire(ctx, req) // waits until the first lease expires
	if err != nil {
		log.Fatal(err)
	}

	_, err = store.Write(ctx, quick.Token, plan, strings.NewReader("the new plan"))
	fmt.Println("quick:", err)
	_, err = store.Write(ctx, slow.Token, plan, strings.NewReader("the old plan"))
	fmt.Println("slow is stale:", errors.Is(err, lease.ErrStale))
	// Output:
	// quick: <nil>
	// slow is stale: true
}

func ExampleStore_TryAcquire() {
	_, store, remove := project()
	defer remove()
	ctx := context.Background()
	req := lease.Request{Resources: []lease.Resource{lease.Lock("db:migrations")}, TTL: time.Minute, Owner: "ann", Why: "add an index"}
	if _, err := store.TryAcquire(ctx, req); err != nil {
		log.Fatal(err)
	}

	req.Owner = "bob"
	_, err := store.TryAcquire(ctx, req)
	if held, ok := errors.AsType[*lease.HeldError](err); ok {
		for _, holder := range held.Holders {
			fmt.Printf("%s has it, to %s\n", holder.Owner, holder.Why)
		}
	}
	// Output: ann has it, to add an index
}

func ExampleStore_Do() {
	_, store, remove := project()
	defer remove()
	req := lease.Request{Resources: []lease.Resource{lease.Lock("deploy")}, TTL: time.Minute, Tied: true}

	err := store.Do(context.Background(), req, func(ctx context.Context, l lease.Lease) error {
		// ctx is cancelled if the lease is lost.
		fmt.Println("holding", l.Claims[0].Label)
		return store.Check(ctx, l.Token)
	})
	fmt.Println(err)
	// Output:
	// holding deploy
	// <nil>
}

func ExampleStore_WriteIn() {
	dir, store, remove := project()
	defer remove()
	ctx, root := context.Background(), filepath.Join(dir, "site")
	l, err := store.TryAcquire(ctx, lease.Request{Resources: []lease.Resource{lease.File(root)}, TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range []string{"css/main.css", "../secrets"} {
		_, err := store.WriteIn(ctx, l.Token, root, path, strings.NewReader("text"))
		fmt.Println(path, "written:", err == nil)
	}
	// Output:
	// css/main.css written: true
	// ../secrets written: false
}
