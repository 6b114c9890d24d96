package resolve

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/testhelpers"
)

func mustFile(t require.TestingT, path string) rules.Key {
	key, err := File(path)
	require.NoError(t, err, path)
	return key
}

func TestAPathIsResolvedAsTheKernelWould(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Windows removes .. before it follows links")
	top := testhelpers.TempDir(t)
	require.NoError(t, os.MkdirAll(top+"/a/b", 0o755))
	require.NoError(t, os.WriteFile(top+"/a/f", nil, 0o644))
	for link, target := range map[string]string{"/l": "a/b", "/a/l": "f", "/a/b/l": top + "/a/new", "/loop": "loop"} {
		testhelpers.Symlink(t, target, top+link)
	}
	for path, want := range map[string]string{"/l/../f": "/a/f", "/a/l": "/a/f", "/l/l": "/a/new", "/l/x/y/../z": "/a/b/x/z", "/a/f/x": "/a/f/x"} {
		require.Equal(t, top+want, mustFile(t, top+path).Label)
	}
	_, err := File(top + "/loop")
	require.ErrorContains(t, err, "symbolic links")

	testhelpers.Property(t, func(t *rapid.T) {
		path := top + "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "f", "l", "new"}), 1, 4).Draw(t, "names"), "/")
		key := mustFile(t, path)
		require.Equal(t, mustFile(t, "/."+path), key, "an unclean path has the same key")
	})
}

func TestNamesThatAreNotUTF8StayApartInJSON(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux allows such names")
	}
	top := testhelpers.TempDir(t)
	data, err := json.Marshal([]rules.Key{mustFile(t, top+"/\xfe"), mustFile(t, top+"/\xff")})
	require.NoError(t, err)
	var keys []rules.Key
	require.NoError(t, json.Unmarshal(data, &keys))
	require.False(t, rules.Overlaps(keys[0], keys[1]))
}

func TestCaseMattersOnlyWhereTheVolumeSaysSo(t *testing.T) {
	top := testhelpers.TempDir(t)
	require.NoError(t, os.WriteFile(filepath.Join(top, "probe"), nil, 0o644))
	_, err := os.Stat(filepath.Join(top, "PROBE"))
	require.Equal(t, err == nil, rules.Overlaps(mustFile(t, filepath.Join(top, "New")), mustFile(t, filepath.Join(top, "nEW"))))
}
