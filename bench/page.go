package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"text/template"
	"time"
)

//go:embed page.tmpl
var pageTemplate string

// A page is everything that bench/README.md says.
type page struct {
	Sections []section
	Machine  string
}

// A section has a group's results, as lines of Markdown.
type section struct {
	Title                string
	Rows, Figures, Notes []string
}

// A peer is what a row compares Fencepost with.
type peer struct {
	name string
	do   contender
}

// A target is the most time that we aim for: a multiple of the peer's, plus an allowance.
type target struct {
	times float64
	plus  time.Duration
}

var noTarget target

func times(x float64) target       { return target{times: x} }
func more(d time.Duration) target  { return target{1, d} }
func under(d time.Duration) target { return target{plus: d} }

func (t target) String() string {
	switch {
	case t.plus == 0:
		return significant(t.times)
	case t.times == 0:
		return "under " + format(t.plus)
	}
	return format(t.plus) + " more"
}

// row measures some work beside a peer, and compares their medians.
func (b *bench) row(work string, ours contender, p peer, t target) {
	b.compare(work, ours, p, t, samples.median)
}

// meanRow counts rare, slow operations, such as a rotation of the log.
func (b *bench) meanRow(work string, ours contender, p peer, t target) {
	b.compare(work+" (mean)", ours, p, t, samples.mean)
}

func (b *bench) compare(work string, ours contender, p peer, t target, typical func(samples) time.Duration) {
	if !b.wants(work) {
		return
	}
	r := b.race([2]contender{ours, p.do})
	spread := func(s samples) string { return format(typical(s)) + " (" + format(s.quantile(0.99)) + ")" }
	our, their := float64(typical(r[0])), float64(typical(r[1]))
	ratio, aim, met := "-", "-", "-"
	if our > 0 && their > 0 {
		ratio = fraction(our / their)
	}
	if t != noTarget {
		aim, met = t.String(), verdict(our <= t.times*their+float64(t.plus))
	}
	b.now.Rows = append(b.now.Rows, report(work, spread(r[0]), p.name, spread(r[1]), ratio, aim, met, commas(len(r[0]))))
}

// figure records a result that stands by itself.
func (b *bench) figure(work, result, aim, met string) {
	b.now.Figures = append(b.now.Figures, report(work, result, aim, met))
}

func (b *bench) wants(work string) bool { return b.only.MatchString(work) }

func (b *bench) note(sentence string) {
	fmt.Println(sentence)
	b.now.Notes = append(b.now.Notes, sentence)
}

// report prints a line of a table, and returns it.
func report(cells ...string) string {
	line := "| " + strings.Join(cells, " | ") + " |"
	fmt.Println(line)
	return line
}

func commas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}

func inBytes(n int) string {
	if n < 1e6 {
		return fmt.Sprint(n/1e3, " kB")
	}
	return fmt.Sprint(n/1e6, " MB")
}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func fraction(ratio float64) string {
	if ratio < 0.2 {
		return "1/" + significant(1/ratio)
	}
	return significant(ratio)
}

func significant(x float64) string {
	return strconv.FormatFloat(must(strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)), 'f', -1, 64)
}

func format(d time.Duration) string {
	if d < 999*time.Microsecond {
		return significant(d.Seconds()*1e6) + " µs"
	}
	if d < 999*time.Millisecond {
		return significant(d.Seconds()*1e3) + " ms"
	}
	return significant(d.Seconds()) + " s"
}

func (p page) render() []byte {
	var out bytes.Buffer
	check(template.Must(template.New("").Parse(pageTemplate)).Execute(&out, p))
	return out.Bytes()
}

func describeMachine(dir string) string {
	ask := func(script string) string {
		out, _ := exec.Command("sh", "-c", script, dir).Output() // A program that is missing says nothing.
		line, _, _ := strings.Cut(string(out), "\n")
		return strings.TrimSpace(line)
	}
	programs := []string{runtime.Version()}
	for _, script := range []string{
		"go list -m github.com/gofrs/flock", "flock --version", "runc --version", "bwrap --version", "git --version", "psql --version", "dockerd --version",
		`node -p '"proper-lockfile " + require("./peers/package.json").dependencies["proper-lockfile"] + " on Node " + process.version'`,
		`python3 -c 'import platform, sqlite3; print("SQLite", sqlite3.sqlite_version, "on Python", platform.python_version())'`,
	} {
		if version := ask(script); version != "" {
			programs = append(programs, version)
		}
	}
	return fmt.Sprintf("%d cores of %s, Linux %s, %s.\n%s.", runtime.NumCPU(), cmp.Or(ask(`sed -n 's/^model name.*: //p' /proc/cpuinfo`), runtime.GOARCH),
		ask(`uname -r | grep -o '^[0-9.]*[0-9]'`), ask(`findmnt -fno FSTYPE -T "$0"`), strings.Join(programs, "; "))
}
