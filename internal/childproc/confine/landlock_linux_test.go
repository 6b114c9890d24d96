package confine

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestKernelThatCannotStopEveryWriteIsRefused(t *testing.T) {
	for phrase, answer := range map[string]struct {
		version int
		errno   unix.Errno
	}{
		"does not offer":  {-1, unix.ENOSYS},
		"turned off":      {-1, unix.EOPNOTSUPP},
		"being truncated": {2, 0},
	} {
		_, err := restrictions(answer.version, answer.errno)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, phrase)
	}
}

// A kernel rejects rules that name a right which it does not know.
func TestEachKernelIsAskedForWhatItKnows(t *testing.T) {
	const files, sockets, scopes = 0x7ff2, 0x10000, 3
	for version, want := range map[int]unix.LandlockRulesetAttr{
		3: {Handled_access_fs: files},
		5: {Handled_access_fs: files},
		6: {Handled_access_fs: files, Scoped: scopes},
		8: {Handled_access_fs: files, Scoped: scopes},
		9: {Handled_access_fs: files | sockets, Scoped: scopes},
	} {
		got, err := restrictions(version, 0)
		require.NoError(t, err)
		require.Equal(t, want, got, "version %d", version)
	}
}
