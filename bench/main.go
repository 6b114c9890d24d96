// Command bench measures Fencepost and its peers side by side, and writes
// bench/README.md. Run it from its own directory, on an idle Linux machine.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// A bench is one run of all the measurements.
type bench struct {
	dir   string // scratch space
	bin   string // the fencepost command
	quick bool
	names int
}

const publishedPage = "README.md"

// A part is a group of measurements that can run by itself.
type part struct {
	name    string
	measure func(*bench, *page)
}

var parts = []part{{"fences", (*bench).fences}, {"leases", (*bench).leases}, {"waiters", (*bench).waiters}, {"commands", (*bench).commands}, {"logs", (*bench).logs}, {"hooks", (*bench).hooks}, {"etcd", (*bench).etcd}}

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 && os.Args[1] == roleArg {
		roles[os.Args[2]](os.Args[3:])
		return
	}
	out := flag.String("out", publishedPage, "the page to write")
	quick := flag.Bool("quick", false, "do very little of everything, to show that the benchmark works")
	only := flag.String("only", "", "measure one part, for a page other than bench/README.md: fences, leases, waiters, commands, logs, hooks or etcd")
	flag.Parse()
	if *only != "" && (*out == publishedPage || !slices.ContainsFunc(parts, func(p part) bool { return p.name == *only })) {
		log.Fatal("-only needs -out, and one of fences, leases, waiters, commands, logs, hooks and etcd")
	}

	b := &bench{dir: must(filepath.EvalSymlinks(must(os.MkdirTemp("", "fpbench")))), quick: *quick}
	defer func() { check(os.RemoveAll(b.dir)) }()
	b.bin = filepath.Join(b.dir, "fencepost")
	prepare("..", "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s -w", "-o", b.bin, "./cmd/fencepost")
	prepare("peers", "npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts")

	var p page
	for _, part := range parts {
		if *only == "" || *only == part.name {
			part.measure(b, &p)
		}
	}
	p.Machine = describeMachine(b.dir)
	check(os.WriteFile(*out, p.render(), 0o644))
	log.Println("wrote", *out)
}

func prepare(dir string, argv ...string) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %v\n%s", argv, err, out))
	}
}

// size scales an amount of work down for -quick.
func (b *bench) size(full int) int {
	if b.quick {
		return max(full/100, 1)
	}
	return full
}

// fresh returns a new, empty directory.
func (b *bench) fresh() string {
	b.names++
	dir := filepath.Join(b.dir, fmt.Sprint(b.names))
	check(os.Mkdir(dir, 0o700))
	return dir
}

// check ends the run: no figure counts once anything has failed.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
