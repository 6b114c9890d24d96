package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"regexp"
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
	Fences, Leases, Commands []row
	Others                   []figure
	Etcd                     []row
	EtcdVersion              string
	Machine                  string
}

// A row compares our time for some work with a peer's.
type row struct{ Work, Ours, Peer, Theirs, Ratio, Target, Met string }

// A figure stands by itself.
type figure struct{ Work, Result, Target, Met string }

const noTarget = 0

func byMedian(work string, ours samples, peer string, theirs samples, target float64) row {
	return compare(work, ours, peer, theirs, float64(ours.median())/float64(theirs.median()), target)
}

// byMean counts rare, slow operations, such as a rotation of the log.
func byMean(work string, ours samples, peer string, theirs samples, target float64) row {
	r := compare(work, ours, peer, theirs, float64(ours.mean())/float64(theirs.mean()), target)
	r.Ours += ", mean " + format(ours.mean())
	r.Theirs += ", mean " + format(theirs.mean())
	return r
}

func compare(work string, ours samples, peer string, theirs samples, ratio, target float64) row {
	spread := func(s samples) string { return format(s.median()) + " (" + format(s.quantile(0.99)) + ")" }
	r := row{Work: work, Ours: spread(ours), Peer: peer, Theirs: spread(theirs), Ratio: fraction(ratio), Target: "-", Met: "-"}
	if target != noTarget {
		r.Target, r.Met = fraction(target), verdict(ratio <= target)
	}
	return r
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

func significant(x float64) string { return strconv.FormatFloat(x, 'g', 3, 64) }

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
	ask := func(argv ...string) string {
		return strings.TrimSpace(string(must(exec.Command(argv[0], argv[1:]...).Output())))
	}
	cpu := runtime.GOARCH
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(must(os.ReadFile("/proc/cpuinfo"))); model != nil {
		cpu = string(model[1])
	}
	return fmt.Sprintf("%d cores of %s, Linux %s, %s.\n%s; gofrs/flock %s; %s; proper-lockfile %s on Node %s; %s.",
		runtime.NumCPU(), cpu, regexp.MustCompile(`^[\d.]*\d`).FindString(ask("uname", "-r")), ask("findmnt", "-fno", "FSTYPE", "-T", dir),
		runtime.Version(), ask("go", "list", "-m", "-f", "{{.Version}}", "github.com/gofrs/flock"), ask("flock", "--version"),
		ask("node", "-p", `require("./peers/node_modules/proper-lockfile/package.json").version`), ask("node", "--version"),
		ask("python3", "-c", `import platform, sqlite3; print("SQLite", sqlite3.sqlite_version, "on Python", platform.python_version())`))
}
