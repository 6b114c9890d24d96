package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestACopyThatIsPutBackInPlaceUndoesNoBreakOrDisplacement(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct{ program, save, restore string }{
		"rsync":         {"rsync", "cp -a store copy", "rsync -a --inplace --delete copy/ store/"},
		"file by file":  {"cp", "cp -a store copy", "cp copy/log/* store/log/"},
		"without links": {"cp", "cp -aL store copy", "cp -a copy/. store/"},
	} {
		// Each of these grants a lease, has the copy taken, and leaves the lease to be taken away.
		for end, lose := range map[string]func(b *box) string{
			"broken": func(b *box) string {
				token := b.run("claim --file notes --ttl 1h").ok()
				b.script(way.save).ok()
				b.run("break --why stuck", token).ok()
				return token
			},
			"expired": func(b *box) string {
				token := b.run("claim --file notes --ttl 1h").ok()
				b.script(way.save).ok()
				b.run("renew --ttl 50ms", token)
				for b.script("fencepost check "+token+" >/dev/null 2>&1; echo $?").ok() == "0" {
					continue
				}
				return token
			},
			"died": func(b *box) string {
				old := b.startWorker("run --file notes --ttl 1h --")
				b.script(way.save).ok()
				old.orphan(b.t)
				return old.token
			},
		} {
			t.Run(name+"/"+end, func(t *testing.T) {
				b := newBox(t)
				testhelpers.Need(t, way.program)
				lost := lose(b)
				next := b.run("claim --file notes --ttl 1h --wait 1m").exits(0).stdout
				b.script(way.restore).ok()

				b.writeAs(lost, "notes", "stale").exits(3)
				require.NoFileExists(t, b.path("notes"))
				requireRising(t, next, b.run("claim --lock other").exits(0).stdout)
			})
		}
	}
}
