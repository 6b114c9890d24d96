package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/lease"
)

// publish times what follows a job's command.
func (b *bench) publish() {
	const (
		publish = runAttempt + " --publish result "
		byHand  = "FENCEPOST_OUTPUT=new sh job; sync -f new; "
	)
	files := func(n int) string {
		return fmt.Sprintf(`mkdir "$FENCEPOST_OUTPUT"; head -c %d /dev/zero | split -a 5 -b 1000 - "$FENCEPOST_OUTPUT/"`, 1000*b.size(n))
	}
	// first does a job's first publication each time.
	first := func(do func(site) contender) contender {
		return each(func() time.Duration {
			s := b.openSite()
			defer prepare(b.dir, `test -e "$0/result"; rm -r "$0"; sync -f .`, s.dir)
			return do(s)(1)[0]
		})
	}
	script := func(job, script string) contender {
		return first(func(s site) contender { return s.sinceJob(job, script) })
	}
	floor := func(job string) peer { return peer{"`sync -f` and `mv`", script(job, byHand+"mv new result")} }
	for _, n := range []int{1000, 10_000} {
		job, of := files(n), " of "+commas(n)+" files"
		plain := peer{"Without it", script(job, publish+"-- sh job")}
		b.row("`--publish`"+of, plain.do, floor(job), times(1.5))
		b.row("`Options.Publish`"+of, first(func(s site) contender {
			return each(func() time.Duration {
				store, cmd := s.attempts(), s.script(job+"; date +%s%N >ended")
				must(store.Run(context.Background(), "bench", cmd, b.keeper(attempt.Options{Publish: filepath.Join(s.dir, "result")})))
				return time.Since(time.Unix(0, must(strconv.ParseInt(string(bytes.TrimSpace(must(os.ReadFile(s.dir+"/ended")))), 10, 64))))
			})
		}), floor(job), times(1.5))
		b.row("`--publish --verify true`"+of, script(job, publish+"--verify true -- sh job"), plain, noTarget)
		if b.has("`--publish --user`"+of, "root") {
			b.row("`--publish --user`"+of, script(job, fmt.Sprintf("%s--user %d:%[2]d -- sh job", publish, nobody)), plain, noTarget)
		}

		// Two results are there, so each further one removes the oldest.
		s, hand := b.site(), b.site()
		twice := func(c contender) func() { return sync.OnceFunc(func() { c(2) }) }
		again, byHandAgain := s.sinceJob(job, publish+"-- sh job"), hand.sinceJob(job, byHand+"rm -rf old; ! test -e result || mv result old; mv new result")
		ours, theirs := twice(again), twice(byHandAgain)
		b.row("`--publish`"+of+", over an earlier result", again.after(ours), peer{"`sync -f`, `rm -r` and `mv`", byHandAgain.after(theirs)}, times(1.5))
		swap, store := peer{"Three `mv` and `sync`", hand.shell("mv result new; mv old result; mv new old; exec sync .").after(theirs)}, s.attempts()
		b.row("`attempt revert`"+of, s.does("fencepost attempt revert bench", "reverted").after(ours), swap, noTarget)
		b.row("`Store.Revert`"+of, whole(func() { must(store.Revert(context.Background(), "bench")) }).after(ours), swap, noTarget)
	}
	for _, n := range []int{20e6, 200e6} {
		job := fmt.Sprintf(`head -c %d /dev/zero >"$FENCEPOST_OUTPUT"`, b.size(n))
		b.row("`--publish` of one file of "+inBytes(n), script(job, publish+"-- sh job"), floor(job), times(1.5))
	}
}

func (b *bench) writes() {
	ctx := context.Background()
	store, s := b.storeWith(0)
	file := filepath.Join(s.dir, "file")
	token := must(store.TryAcquire(ctx, request(lease.File(file)))).Token
	hasNode, node := b.has("npm's `write`", "node", "npm"), b.site().node()
	for _, full := range []int{10e3, 100e3, 20e6, 200e6} {
		n, of, aim := b.size(full), " of "+inBytes(full), noTarget
		if full > 1e6 {
			aim = times(1.2)
		}
		input := sync.OnceFunc(func() { s.output(fmt.Sprintf("head -c %d /dev/urandom >input; sync input", n)) })
		floor := peer{"`cat`, `sync` and `mv`", s.shell("cat input >new; sync new; mv new copy; exec sync .").after(input)}
		b.row("`write`"+of, s.shell(fmt.Sprint("exec fencepost write --file file ", token, " <input")).after(input), floor, aim)
		b.row("`Store.Write`"+of, whole(func() {
			in := must(os.Open(filepath.Join(s.dir, "input")))
			must(store.Write(ctx, token, file, in))
			check(in.Close())
		}).after(input), floor, aim)
		if hasNode {
			b.row("npm's `write`"+of, node("write", n), floor, noTarget)
		}
		if full < 1e6 {
			b.row("MCP's `write`"+of+", which saves a version", lazily(func() contender {
				server, round := b.projectWith(0).mcp(), 0
				server.tool("claim", `{"resource":{"kind":"file","target":"a.go"}}`)(1)
				return each(func() time.Duration {
					round++
					return server.tool("write", fmt.Sprintf(`{"path":"a.go","content":%q}`, content(n, round)))(1)[0]
				})
			}), floor, noTarget)
		}
	}
}
