package contract

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	sqlite = "modernc.org/sqlite"
	sys    = "golang.org/x/sys"
	text   = "golang.org/x/text"
	etcd   = "go.etcd.io/etcd/client/v3"
	mcpSDK = "github.com/modelcontextprotocol/go-sdk"
)

// mayImport says which of our packages each of our packages may import, outside
// its tests. A new package needs a row.
var mayImport = map[string]string{
	// The public packages.
	"attempt":          "attemptfence attemptworkspace internal/attempt/attemptid internal/attempt/head internal/attempt/hold internal/attempt/journal internal/attempt/outputlog internal/attempt/publish internal/childproc internal/keeper internal/pin internal/redact internal/renewloop internal/storedir internal/sys/bootclock internal/sys/dirsync internal/sys/procfs internal/sys/realpath",
	"attemptfence":     "internal/attempt/attemptid internal/pin internal/sys/dirsync internal/sys/xnu",
	"attemptworkspace": "attemptfence internal/attempt/attemptid internal/pin",
	"lease":            "internal/lease/backend internal/lease/local internal/lease/presence internal/lease/renewal internal/lease/resolve internal/lease/resource internal/lease/rules internal/lease/succession internal/redact internal/storedir",

	// The commands.
	"cmd/fencepost":             "internal/cli",
	"cmd/fencepost-server":      "internal/agents/mcpserver",
	"cmd/fencepost-etcd":        "attempt etcdstore internal/cli internal/lease/takeover lease",
	"internal/agents/mcpserver": "internal/agents/holders internal/lease/access internal/lease/backend internal/lease/claimview internal/lease/eventview internal/lease/local internal/lease/resolve internal/lease/resource internal/lease/rules internal/storedir internal/strictjson internal/sys/buildinfo internal/sys/realpath internal/termtext lease",
	"internal/agents/dialect":   "",
	"internal/agents/doctor":    "attempt attemptfence internal/agents/holders internal/agents/setup internal/childproc internal/lease/access internal/lease/local internal/storedir internal/sys/bootclock internal/sys/landlock internal/sys/realpath lease",
	"internal/agents/holders":   "internal/agents/dialect internal/lease/presence internal/lease/takeover internal/storedir internal/sys/procfs internal/sys/xnu",
	"internal/agents/hook":      "internal/agents/dialect internal/agents/holders internal/agents/shell internal/lease/access internal/lease/backend internal/lease/local internal/lease/resolve internal/lease/resource internal/lease/takeover internal/storedir internal/sys/realpath internal/termtext lease",
	"internal/agents/setup":     "internal/agents/dialect internal/lease/staged internal/sys/realpath",
	"internal/agents/shell":     "",
	"internal/cli":              "attempt attemptfence internal/agents/dialect internal/agents/doctor internal/agents/holders internal/agents/hook internal/agents/setup internal/attempt/hold internal/childproc internal/keeper internal/lease/access internal/lease/backend internal/lease/claimview internal/lease/eventview internal/lease/local internal/lease/staged internal/lease/takeover internal/renewloop internal/storedir internal/sys/buildinfo internal/sys/realpath internal/sys/waitwrite internal/termtext lease",
	"internal/cli/manpages":     "internal/agents/mcpserver internal/cli",

	// Both stores on etcd.
	"etcdstore":                  "attempt etcdstore/internal/cluster etcdstore/internal/heads etcdstore/internal/locks internal/attempt/head internal/attempt/journal internal/lease/backend lease",
	"etcdstore/internal/cluster": "internal/sys/bootclock",
	"etcdstore/internal/locks":   "etcdstore/internal/cluster internal/childproc internal/lease/backend internal/lease/resource internal/lease/rules internal/lease/trees internal/storedir internal/sys/bootclock",
	"etcdstore/internal/heads":   "etcdstore/internal/cluster internal/attempt/head internal/attempt/journal",

	// Attempts. These import no lease.
	"internal/attempt/attemptid": "internal/strictjson internal/termtext",
	"internal/attempt/hold":      "attemptfence internal/childproc internal/keeper",
	"internal/attempt/head":      "internal/attempt/attemptid internal/attempt/journal",
	"internal/attempt/journal":   "attemptfence attemptworkspace internal/attempt/attemptid internal/attempt/publish internal/childproc internal/pin internal/storedir internal/sys/dirsync",
	"internal/attempt/outputlog": "internal/sys/waitwrite",
	"internal/attempt/publish":   "internal/pin internal/sys/dirsync internal/sys/fileaccess internal/sys/realpath",

	// Leases. These import no fence.
	"internal/lease/access":     "internal/lease/backend internal/lease/resolve internal/lease/rules lease",
	"internal/lease/backend":    "internal/lease/resource internal/lease/rules",
	"internal/lease/claimview":  "internal/lease/access internal/lease/backend internal/lease/resolve internal/lease/resource internal/lease/rules lease",
	"internal/lease/leaselog":   "internal/lease/wire internal/storedir internal/sys/bootclock internal/sys/dirsync internal/sys/winfile",
	"internal/lease/local":      "internal/childproc internal/lease/backend internal/lease/history internal/lease/leaselog internal/lease/presence internal/lease/resolve internal/lease/resource internal/lease/rules internal/lease/staged internal/lease/trees internal/lease/wire internal/storedir internal/sys/bootclock internal/sys/realpath",
	"internal/lease/presence":   "internal/storedir internal/sys/procfs internal/sys/winfile internal/sys/xnu",
	"internal/lease/renewal":    "internal/lease/backend internal/renewloop",
	"internal/lease/resolve":    "internal/lease/resource internal/sys/realpath",
	"internal/lease/resource":   "",
	"internal/lease/rules":      "internal/lease/resource internal/lease/wire",
	"internal/lease/staged":     "internal/sys/dirsync internal/sys/fileaccess internal/sys/winfile",
	"internal/lease/succession": "internal/childproc internal/lease/backend internal/lease/renewal internal/lease/rules internal/lease/trees",
	"internal/lease/takeover":   "internal/childproc internal/keeper internal/lease/access internal/lease/backend internal/lease/eventview internal/lease/renewal internal/lease/resource internal/lease/rules internal/lease/succession internal/lease/trees internal/sys/realpath lease",
	"internal/lease/trees":      "internal/childproc internal/lease/presence internal/lease/resolve internal/lease/resource internal/lease/rules internal/storedir internal/sys/bootclock",
	"internal/lease/wire":       "",
	"internal/lease/eventview":  "internal/lease/backend internal/lease/resource lease",
	"internal/lease/history":    "internal/lease/backend internal/lease/leaselog internal/lease/resource internal/lease/rules internal/lease/wire internal/redact internal/storedir",

	// What both halves share. These import no fence and no lease.
	"internal/childproc":      "internal/pin internal/redact internal/sys/bootclock internal/sys/landlock internal/sys/procfs internal/sys/xnu",
	"internal/keeper":         "internal/childproc internal/sys/bootclock internal/sys/landlock internal/sys/realpath",
	"internal/pin":            "",
	"internal/redact":         "",
	"internal/renewloop":      "internal/sys/bootclock",
	"internal/storedir":       "internal/sys/realpath",
	"internal/strictjson":     "",
	"internal/sys/bootclock":  "internal/sys/xnu",
	"internal/sys/buildinfo":  "",
	"internal/sys/dirsync":    "internal/sys/winfile",
	"internal/sys/realpath":   "internal/sys/winfile",
	"internal/sys/waitwrite":  "",
	"internal/sys/winfile":    "",
	"internal/sys/fileaccess": "internal/pin",
	"internal/sys/landlock":   "",
	"internal/sys/xnu":        "",
	"internal/sys/procfs":     "",
	"internal/termtext":       "",

	// Examples and tests.
	"examples/jobrunner":      "attempt",
	"examples/verify":         "attemptfence attemptworkspace",
	"internal/tests/compat":   "",
	"internal/tests/contract": "",
	"internal/tests/crash":    "",
	"internal/tests/cluster":  "",
	"internal/tests/e2e":      "",
	"internal/tests/agents":   "",
	"testhelpers":             "internal/sys/xnu",
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	for _, system := range systems {
		t.Run(system, func(t *testing.T) {
			all := packages(t, system)
			for _, p := range all {
				if p.ours() {
					checkImports(t, all, p)
				}
			}

			fenceModules := append(modulesOf(all, sqlite), sqlite, sys)
			reachesOnly(t, all, "attempt", fenceModules...)
			reachesOnly(t, all, "attemptfence", fenceModules...)
			reachesOnly(t, all, "attemptworkspace", fenceModules...)
			reachesOnly(t, all, "lease", sys, text)
			for _, heavy := range []string{mcpSDK, etcd} {
				require.NotContains(t, modulesOf(all, module+"/cmd/fencepost"), heavy, "it would slow every start")
			}
		})
	}
}

// A row of mayImport is easy to lengthen. These are the rules that the rows must keep to.
func TestTheLayersKeepToThemselves(t *testing.T) {
	t.Parallel()
	for name, allowed := range mayImport {
		for _, other := range strings.Fields(allowed) {
			ofAttempts, ofLeases := strings.Contains(other, "attempt"), strings.Contains(other, "lease")
			switch {
			case name == "internal/cli" && other == "internal/attempt/journal":
				t.Error("the command reads the journal; package attempt is the only controller")
			case name == "internal/cli", strings.HasPrefix(name, "cmd/"), strings.HasPrefix(name, "examples/"), strings.HasPrefix(name, "internal/agents/"), strings.HasPrefix(name, "etcdstore"):
			case ofAttempts && !strings.Contains(name, "attempt"), ofLeases && !strings.Contains(name, "lease"):
				t.Errorf("%s imports %s, which belongs to a half that it is not part of", name, other)
			}
		}
	}
}

func TestTheLeaseRulesTouchNoFileAndNoProcess(t *testing.T) {
	t.Parallel()
	all := packages(t, "linux")
	rules := all[module+"/internal/lease/rules"]
	require.NotEmpty(t, rules.Deps)
	for _, path := range append([]string{rules.ImportPath}, rules.Deps...) {
		for _, imported := range all[path].Imports {
			if all[path].ours() && (imported == "os" || strings.HasPrefix(imported, "os/") || imported == "syscall" || strings.HasPrefix(imported, sys)) {
				t.Errorf("%s imports %s, so the rules are no longer a pure function of the records", short(path), imported)
			}
		}
	}
}

func TestTheImportTableHasNothingSpare(t *testing.T) {
	t.Parallel()
	used := map[string][]string{}
	for _, system := range systems {
		for path, p := range packages(t, system) {
			used[short(path)] = append(used[short(path)], p.Imports...)
		}
	}
	for name, allowed := range mayImport {
		imports, exists := used[name]
		if !exists {
			t.Errorf("%s is gone; remove its row from mayImport", name)
		}
		for _, other := range strings.Fields(allowed) {
			if !slices.Contains(imports, module+"/"+other) {
				t.Errorf("%s does not import %s; remove it from mayImport", name, other)
			}
		}
	}
}

func checkImports(t *testing.T, all map[string]pkg, p pkg) {
	t.Helper()
	name := short(p.ImportPath)
	allowed, listed := mayImport[name]
	if !listed {
		t.Errorf("%s has no row in mayImport", name)
	}
	for _, path := range p.Imports {
		other := all[path]
		switch {
		case other.Module.Path == sqlite && name != "attemptfence":
			t.Errorf("%s imports %s; only attemptfence may", name, path)
		case other.Module.Path == etcd && !strings.HasPrefix(name, "etcdstore") && name != "cmd/fencepost-etcd":
			t.Errorf("%s imports %s; only etcdstore and its command may", name, path)
		case short(path) == "testhelpers":
			t.Errorf("%s imports testhelpers outside a _test.go file", name)
		case strings.HasPrefix(name, "examples/") && !other.Standard && !slices.Contains(publicPackages, short(path)):
			t.Errorf("%s imports %s; an example uses the public API alone", name, short(path))
		case other.ours() && !slices.Contains(strings.Fields(allowed), short(path)):
			t.Errorf("%s imports %s, which its row in mayImport does not allow", name, short(path))
		}
	}
}

func reachesOnly(t *testing.T, all map[string]pkg, name string, allowed ...string) {
	t.Helper()
	for _, reached := range modulesOf(all, module+"/"+name) {
		if !slices.Contains(allowed, reached) {
			t.Errorf("%s reaches the module %s, which all its users would have to build", name, reached)
		}
	}
}

// modulesOf returns the outside modules that a package reaches.
func modulesOf(all map[string]pkg, path string) (modules []string) {
	for _, dep := range all[path].Deps {
		if p := all[dep]; !p.Standard && !p.ours() && !slices.Contains(modules, p.Module.Path) {
			modules = append(modules, p.Module.Path)
		}
	}
	return modules
}
