// Command bench measures Fencepost and its peers side by side, and writes
// bench/README.md. Run it from its own directory, on an idle Linux machine.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A bench is one run of the measurements.
type bench struct {
	dir    string // scratch space
	bin    string // the directory of the commands
	stores string // where the large stores are
	quick  bool
	span   time.Duration  // of a row
	only   *regexp.Regexp // the rows to measure
	now    *section
	undo   []func()
}

// A group is a section of the page, and can run by itself.
type group struct {
	name, title string
	measure     func(*bench)
}

var groups = []group{
	{"commands", "Commands", (*bench).commands},
	{"options", "Options of an attempt", (*bench).options},
	{"library", "Jobs through the library", (*bench).library},
	{"history", "Stores with many attempts", (*bench).history},
	{"publish", "Publishing", (*bench).publish},
	{"writes", "Fenced writes", (*bench).writes},
	{"logs", "Logs", (*bench).logs},
	{"servers", "The drain and the covers", (*bench).servers},
	{"hooks", "Agents' hooks", (*bench).hooks},
	{"versions", "Saved versions", (*bench).versions},
	{"clients", "Leases through MCP and npm", (*bench).clients},
	{"fences", "Fences", (*bench).fences},
	{"leases", "Leases", (*bench).leases},
	{"waiters", "Waiters", (*bench).waiters},
	{"etcd", "On etcd", (*bench).etcd},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 && os.Args[1] == roleArg {
		roles[os.Args[2]](os.Args[3:])
		return
	}
	var b bench
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
	}
	only := flag.String("only", "", "measure only `GROUPS[/REGEXP]`: the rows that match, in some of "+strings.Join(names, ","))
	out := flag.String("out", "", "write the page to this `file`")
	flag.BoolVar(&b.quick, "quick", false, "do one round on a hundredth of each input, to show that the benchmark works")
	flag.DurationVar(&b.span, "time", time.Second, "how long to measure each row; a slow one takes three times that, and 0 is one round")
	flag.StringVar(&b.stores, "stores", "", "keep the large stores of the group history in this `directory`, and use them again")
	flag.Parse()
	list, rows, _ := strings.Cut(*only, "/")
	chosen := strings.Split(cmp.Or(list, strings.Join(names, ",")), ",")
	var err error
	if b.only, err = regexp.Compile(rows); err != nil {
		log.Fatal("-only: ", err)
	}
	if i := slices.IndexFunc(chosen, func(name string) bool { return !slices.Contains(names, name) }); i >= 0 {
		log.Fatalf("-only: there is no group %q, only %s", chosen[i], strings.Join(names, ","))
	}
	if b.quick {
		b.span = 0
	}

	b.dir = must(filepath.EvalSymlinks(must(os.MkdirTemp("", "fpbench"))))
	defer func() { check(os.RemoveAll(b.dir)) }()
	check(os.Chmod(b.dir, 0o755)) // for --user and PostgreSQL
	b.bin, b.stores = filepath.Join(b.dir, "bin"), must(filepath.Abs(cmp.Or(b.stores, b.dir)))
	prepare(".", `export CGO_ENABLED=0; build() { go build -trimpath -ldflags='-s -w' -o "$0/" "$@"; }; build ./floor && cd .. && build ./cmd/... && sync`, b.bin)
	check(os.Setenv("PATH", b.bin+":"+os.Getenv("PATH")))

	var p page
	for _, g := range groups {
		if slices.Contains(chosen, g.name) {
			p.Sections = append(p.Sections, b.measure(g))
		}
	}
	if !slices.ContainsFunc(p.Sections, func(s section) bool { return len(s.Rows)+len(s.Figures)+len(s.Notes) > 0 }) {
		log.Println("no row matches", rows)
	}
	if *out != "" {
		p.Machine = describeMachine(b.dir)
		check(os.WriteFile(*out, p.render(), 0o644))
		log.Println("wrote", *out)
	}
}

func (b *bench) measure(g group) section {
	log.Println("==", g.name)
	b.now, b.undo = &section{Title: g.title}, nil
	defer func(began time.Time) {
		for _, undo := range slices.Backward(b.undo) {
			undo()
		}
		log.Println("==", g.name, "took", time.Since(began).Round(time.Second))
	}(time.Now())
	g.measure(b)
	return *b.now
}

// atEnd has undo called when the group is done, or has failed.
func (b *bench) atEnd(undo func()) { b.undo = append(b.undo, undo) }

// has reports whether each of the programs, or "root", is to be had. If not, the page says what is left out.
func (b *bench) has(rows string, needs ...string) bool {
	for _, need := range needs {
		if _, err := exec.LookPath(need); need == "root" && os.Geteuid() != 0 || need != "root" && err != nil {
			b.note(fmt.Sprintf("Left out for lack of %s: %s.", need, rows))
			return false
		}
	}
	return true
}

// prepare runs a script that is not timed. Its arguments begin with $0.
func prepare(dir, script string, args ...string) {
	cmd := exec.Command("sh", append([]string{"-ec", script}, args...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%s: %v\n%s", script, err, out))
	}
}

// size scales an input down for -quick.
func (b *bench) size(full int) int {
	if b.quick {
		return max(full/100, 1)
	}
	return full
}

// fresh returns a new, empty directory.
func (b *bench) fresh() string { return must(os.MkdirTemp(b.dir, "")) }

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
