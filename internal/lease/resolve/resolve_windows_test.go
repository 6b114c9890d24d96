package resolve

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestWindowsSpellingsOfAPathAreOneResource(t *testing.T) {
	top := testhelpers.TempDir(t)
	want := mustFile(t, top+`\dir\file`).Name
	for _, path := range []string{top + `/DIR/File`, top + `\dir.\file. .`, `\\?\` + top + `\dir\file`, strings.ToUpper(top) + `\x\..\dir\file\`} {
		require.Equal(t, want, mustFile(t, path).Name, path)
	}
	for _, path := range []string{top + `\file:stream`, `\\.\pipe\x`, top + `\*.go`} {
		_, err := File(path)
		require.ErrorIs(t, err, rules.ErrInvalid, path)
	}
}

func TestAJunctionLeadsToItsTarget(t *testing.T) {
	top := testhelpers.TempDir(t)
	require.NoError(t, os.Mkdir(top+`\real`, 0o755))
	_ = exec.Command("cmd", "/c", "mklink", "/J", top+`\junction`, top+`\real`).Run()
	if _, err := os.Readlink(top + `\junction`); err != nil {
		t.Skip("this system makes no junctions")
	}
	require.Equal(t, mustFile(t, top+`\real\new`), mustFile(t, top+`\junction\new`))
}
