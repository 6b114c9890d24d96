//go:build linux && (amd64 || arm64)

package crash

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestAWriteThatIsFrozenAtItsRenameDoesNotLandWhenItsFileComesBack(t *testing.T) {
	t.Parallel()
	const git = "git -C project -c user.name=a -c user.email=a@example.com -c commit.gpgsign=false "
	for name, c := range map[string]struct{ away, back string }{
		"stashed":             {git + "init -q && " + git + "add f && " + git + "commit -qm f && " + git + "stash -qu", git + "stash pop -q"},
		"moved":               {"mv project/.fencepost-*.tmp .", "mv .fencepost-*.tmp project"},
		"copied":              {"cp -a project/.fencepost-*.tmp .", "cp -a .fencepost-*.tmp project"},
		"its directory moved": {"mv project aside", "mv aside project"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "stashed" {
				testhelpers.Need(t, "git")
			}
			dir, binary := testhelpers.TempDir(t), testhelpers.Binary(t, "cmd/fencepost")
			file, store := filepath.Join(dir, "project", "f"), filepath.Join(dir, "store")
			shell := func(script string) string {
				cmd := exec.Command("sh", "-ec", script, binary)
				cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "FENCEPOST_STORE=" + store}
				out, err := cmd.CombinedOutput()
				assert.NoError(t, err, "%s: %s", script, out)
				return strings.TrimSpace(string(out))
			}
			token := shell(`mkdir project; echo old >project/f; "$0" claim --file project/f --ttl 1h`)
			frozen := false
			r := trace(t, false, []string{binary, "--store", store, "write", "--file", file, token, "--", "echo", "stale"}, nil, func(at call) verdict {
				if at.op == opRename && at.path == file && !frozen {
					frozen = true
					shell(c.away + `; "$0" break ` + token + ` --why frozen; "$0" claim --file project/f; ` + c.back)
				}
				return verdict{}
			})
			require.True(t, frozen, "%s", r)
			require.Equal(t, "old", shell("cat project/f"))
			require.Equal(t, 3, r.status, "%s", r)
			require.Empty(t, shell("ls store/writes"))
		})
	}
}
