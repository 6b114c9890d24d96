package bootclock

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{"tell": func([]string) error {
		clock := System()
		testhelpers.Say(clock.Boot + " " + strconv.FormatInt(int64(clock.Now()), 10))
		return nil
	}})
}

func TestEveryProcessReadsTheSameClock(t *testing.T) {
	for name, wrapper := range map[string][]string{
		"plain":               {"env"},
		"in a time namespace": {"unshare", "--user", "--map-root-user", "--time", "--boottime", "86400", "--fork"},
	} {
		t.Run(name, func(t *testing.T) {
			program := testhelpers.Need(t, wrapper[0])
			if exec.Command(program, append(wrapper[1:], "true")...).Run() != nil {
				testhelpers.Missing(t, "time namespaces")
			}
			clock := System()
			before := clock.Now()
			boot, text, _ := strings.Cut(testhelpers.StartCmd(t, exec.Command(program, append(wrapper[1:], testhelpers.RoleArgs("tell")...)...)).Line(), " ")
			told, err := strconv.ParseInt(text, 10, 64)
			require.NoError(t, err)
			require.True(t, clock.Trusted)
			require.Equal(t, clock.Boot, boot)
			require.Less(t, before, time.Duration(told))
			require.Less(t, time.Duration(told), clock.Now())
		})
	}
}
