package e2e

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestARefusedTakeoverLeavesTheNewsOfHalfDoneWorkToTheClaimThatIsGranted(t *testing.T) {
	t.Parallel()
	for name, newBox := range map[string]func(*testing.T) *box{
		"in a directory": func(t *testing.T) *box { return newBox(t) },
		"on etcd": func(t *testing.T) *box {
			b, _ := newEtcdBox(t)
			return b.with("XDG_STATE_HOME="+b.path("state"), "TMPDIR="+testhelpers.TempDir(t))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			old := b.greet(b.start("run --lock job --ttl 3s --", sh(`sleep 600 & echo $PPID $!; wait`)...))
			old.orphan(t)
			inside := b.through("inside.sh", unshare(t, "--pid --fork --kill-child --mount-proc")...)
			refusal := inside.run("claim --lock job --wait 1m").exits(3, "may still run").stderr
			token := regexp.MustCompile(`fencepost break (\d+)`).FindStringSubmatch(refusal)[1]
			inside.run("break --why gone", token).ok()

			granted := decode[struct{ Previous struct{ Token json.Number } }](inside.run("claim --lock job --json").exits(0, "may be half done"))
			require.Equal(t, token, granted.Previous.Token.String())
		})
	}
}
