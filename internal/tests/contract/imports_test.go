package contract

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	sqlite   = "modernc.org/sqlite"
	sys      = "golang.org/x/sys"
	errgroup = "golang.org/x/sync"
	text     = "golang.org/x/text"
	etcd     = "go.etcd.io/etcd/client/v3"
	mcpSDK   = "github.com/modelcontextprotocol/go-sdk"
)

// layers lists the folders from the top down. A package may import what is in its own folder or
// in a later row, but nothing in an earlier row or in another folder of its own row.
var layers = [][]string{
	{"cmd", "examples", "internal/tests"},
	{"internal/cli"},
	{"internal/agents", "etcdstore"},
	{"attempt", "lease"},
	{"internal/attempt", "internal/lease"},
	{"attemptworkspace"},
	{"attemptfence"},
	{"internal/keeper", "internal/renewloop", "testhelpers"},
	{"internal/childproc"},
	{"internal/storedir"},
	{"internal/sys"},
	{"internal/attemptid"},
	{"internal/pin", "internal/redact", "internal/strictjson", "internal/termtext"},
}

// layerOf returns a package's folder, and that folder's row in layers.
func layerOf(t *testing.T, name string) (folder string, row int) {
	t.Helper()
	for row, folders := range layers {
		for _, folder := range folders {
			if name == folder || strings.HasPrefix(name, folder+"/") {
				return folder, row
			}
		}
	}
	t.Fatalf("%s is in no folder of the table of layers", name)
	return "", 0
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

			fenceModules := append(modulesOf(all, sqlite), sqlite, sys, errgroup)
			reachesOnly(t, all, "attempt", fenceModules...)
			reachesOnly(t, all, "attemptfence", fenceModules...)
			reachesOnly(t, all, "attemptworkspace", fenceModules...)
			reachesOnly(t, all, "lease", sys, text, errgroup)
			require.NotContains(t, all[module+"/cmd/fencepost"].Deps, "net/http", "it would slow every start")
			for _, heavy := range []string{mcpSDK, etcd} {
				require.NotContains(t, modulesOf(all, module+"/cmd/fencepost"), heavy, "it would slow every start")
			}
		})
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

func checkImports(t *testing.T, all map[string]pkg, p pkg) {
	t.Helper()
	name := short(p.ImportPath)
	folder, row := layerOf(t, name)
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
		case name == "internal/cli" && short(path) == "internal/attempt/journal":
			t.Error("the command reads the journal; package attempt is the only controller")
		case other.ours() && halfOf(name) != "" && halfOf(short(path)) != "" && halfOf(name) != halfOf(short(path)):
			t.Errorf("%s imports %s, which belongs to the other half", name, short(path))
		case other.ours():
			if otherFolder, otherRow := layerOf(t, short(path)); otherFolder != folder && otherRow <= row {
				t.Errorf("%s imports %s, which is not beneath it", name, short(path))
			}
		}
	}
}

// halfOf returns "attempt" or "lease" for a package that serves only that half.
func halfOf(name string) string {
	for _, half := range []string{"attempt", "lease"} {
		if strings.HasPrefix(strings.TrimPrefix(name, "internal/"), half) {
			return half
		}
	}
	return ""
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
