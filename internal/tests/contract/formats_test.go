package contract

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// samples says where each stored format has its samples: files, or folders of them.
// The package that holds a sample has a test that opens it. The hashes keep a
// change of format from passing that test by way of a fresh sample.
var samples = map[string]string{
	"agents register":   "internal/agents/holders/testdata/store-*",
	"saved versions":    "internal/agents/versions/testdata/store-*",
	"claim on etcd":     "etcdstore/testdata/claim-*.json",
	"head on etcd":      "etcdstore/testdata/head-*.json",
	"success on etcd":   "etcdstore/testdata/success-*.json",
	"starts on etcd":    "etcdstore/testdata/starts-*.json",
	"tree on etcd":      "etcdstore/testdata/tree-*.json",
	"journal leftovers": "internal/attempt/journal/testdata/leftovers*",
	"fence":             "attemptfence/testdata/*.sqlite",
	"fence identity":    "attemptfence/testdata/identity*.json",
	"workspace ref":     "attemptworkspace/testdata/ref*.json",
	"journal":           "internal/attempt/journal/testdata/store*",
	"lease store":       "lease/testdata/v[0-9]*",
	"lease tree grant":  "internal/lease/trees/testdata/*.json",
	"roster":            "internal/childproc/proctree/testdata/roster",
	"cgroup in marks":   "internal/childproc/proctree/testdata/marks-*.json",
	"boot note":         "internal/lease/local/testdata/boots",
	"lease tree record": "internal/tests/e2e/testdata/lease-tree-*.json",
}

// pinnedAs gives a sample the name that it had when it was pinned, so that moving
// a package changes no pin.
var pinnedAs = strings.NewReplacer("internal/attempt/journal/", "internal/journal/", "internal/tests/e2e/", "internal/e2e/", "childproc/proctree/", "childproc/")

func TestEveryStoredFormatKeepsItsSamples(t *testing.T) {
	t.Parallel()
	tree := os.DirFS(moduleRoot)
	var facts []string
	for format, pattern := range samples {
		roots, err := fs.Glob(tree, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, roots, "the %s has no sample at %s", format, pattern)
		for _, root := range roots {
			require.NoError(t, fs.WalkDir(tree, root, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() || entry.Name() == ".gitattributes" {
					return err
				}
				data, err := fs.ReadFile(tree, path)
				facts = append(facts, fmt.Sprintf("%s: %x", pinnedAs.Replace(path), sha256.Sum256(data)))
				return err
			}))
		}
	}
	pin(t, "samples.txt", facts)
}
