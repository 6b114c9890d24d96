// Command bench measures Fencepost and its peers side by side, and writes
// docs/performance.md. Run it from its own directory, on an idle Linux machine.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

// A bench is one run of all the measurements.
type bench struct {
	dir   string // scratch space
	bin   string // the fencepost command
	quick bool
	names int
}

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 && os.Args[1] == roleArg {
		roles[os.Args[2]](os.Args[3:])
		return
	}
	out := flag.String("out", "../docs/performance.md", "the page to write")
	quick := flag.Bool("quick", false, "do very little of everything, to show that the benchmark works")
	flag.Parse()

	b := &bench{dir: must(filepath.EvalSymlinks(must(os.MkdirTemp("", "fpbench")))), quick: *quick}
	defer func() { check(os.RemoveAll(b.dir)) }()
	b.bin = filepath.Join(b.dir, "fencepost")
	prepare("..", "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s -w", "-o", b.bin, "./cmd/fencepost")
	prepare("peers", "npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts")

	var p page
	b.fences(&p)
	b.leases(&p)
	b.commands(&p)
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
