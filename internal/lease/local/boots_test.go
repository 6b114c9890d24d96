package local

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/testhelpers"
)

const day = 24 * time.Hour

// A sharedStore is one directory that several boots use.
type sharedStore struct {
	*testing.T
	dir string
}

func newSharedStore(t *testing.T) sharedStore {
	dir := testhelpers.TempDir(t)
	if !bootclock.OnOwnDisk(dir) {
		testhelpers.Missing(t, "a local file system")
	}
	return sharedStore{t, dir}
}

func (s sharedStore) config(boot string, uptime time.Duration, masked bool) leaselog.Config {
	config, opened := leaselog.System(filepath.Join(s.dir, "log")), time.Now()
	config.Clock = bootclock.Clock{Boot: boot, Trusted: true, Masked: masked, Now: func() time.Duration { return uptime + time.Since(opened) }}
	return config
}

func (s sharedStore) openWith(config leaselog.Config) *Store {
	store := New(s.dir, config)
	s.Cleanup(func() { _ = store.Close() })
	return store
}

func (s sharedStore) kernel(boot string, uptime time.Duration) *Store {
	return s.openWith(s.config(boot, uptime, false))
}

func (s sharedStore) container(boot string, uptime time.Duration) *Store {
	return s.openWith(s.config(boot, uptime, true))
}

func claimForAnHour(store *Store) (service.Lease, error) {
	var ask rules.Claim
	ask.TTL, ask.Keys = time.Hour, []rules.Key{{Kind: rules.KindLock, Name: "job", Label: "job"}}
	return store.TryAcquire(context.Background(), ask)
}

func (s sharedStore) granted(store *Store) {
	s.Helper()
	_, err := claimForAnHour(store)
	require.NoError(s, err)
}

func (s sharedStore) refused(store *Store, cause string) {
	s.Helper()
	_, err := claimForAnHour(store)
	require.ErrorIs(s, err, leaselog.ErrTwoClocks)
	require.ErrorContains(s, err, cause)
}

func (s sharedStore) editNote(boot string, edit func(*bootNote)) {
	note, err := readNote(s.dir, boot)
	require.NoError(s, err)
	edit(note)
	require.NoError(s, note.write(s.dir))
}

func (s sharedStore) dateSegments(ago time.Duration) {
	paths, err := filepath.Glob(filepath.Join(s.dir, "log", "*"))
	require.NoError(s, err)
	for _, path := range paths {
		require.NoError(s, os.Chtimes(path, time.Time{}, time.Now().Add(-ago)))
	}
}

// age makes a boot's last record this much older.
func (s sharedStore) age(boot string, by time.Duration) {
	s.editNote(boot, func(n *bootNote) { n.Started = n.Started.Add(-by) })
	s.dateSegments(by)
}

func TestARestartEndsEveryLeaseAtOnce(t *testing.T) {
	s := newSharedStore(t)
	s.granted(s.kernel("first", day))
	s.granted(s.kernel("second", time.Minute))
	require.NoError(t, os.Remove(notePath(s.dir, "second")), "as 165fe8a leaves a store")
	s.granted(s.kernel("third", 2*time.Minute))
	// A clock that has gone back shows the restart even to a container.
	s.granted(s.container("fourth", time.Minute))
}

func TestAnotherMachinesLeasesRunOutByTheDate(t *testing.T) {
	for name, edit := range map[string]func(*bootNote){
		"another machine id":           func(n *bootNote) { n.Machine = "another" },
		"a clone with a shared folder": func(n *bootNote) { n.OwnDisk = false },
	} {
		t.Run(name, func(t *testing.T) {
			if name == "another machine id" && bootclock.MachineID() == "" {
				testhelpers.Missing(t, "a machine id")
			}
			s := newSharedStore(t)
			theirs := s.kernel("theirs", day)
			s.granted(theirs)
			s.editNote("theirs", edit)
			ours := s.kernel("ours", time.Minute)
			s.refused(ours, "leases that run for")
			s.age("theirs", 59*time.Minute)
			s.refused(ours, "leases that run for")
			s.age("theirs", 61*time.Minute)
			s.granted(ours)
			s.refused(theirs, "another kernel has used")
		})
	}
}

func TestASegmentsDateCountsUnlessItIsThatOfACopy(t *testing.T) {
	s := newSharedStore(t)
	s.granted(s.kernel("theirs", day))
	// Their machine was paused for a day after it wrote the note.
	s.editNote("theirs", func(n *bootNote) { n.OwnDisk, n.Started = false, n.Started.Add(-day) })
	s.refused(s.kernel("ours", time.Minute), "leases that run for")
	require.NoError(t, os.Chtimes(notePath(s.dir, "theirs"), time.Time{}, time.Now().Add(time.Minute)), "as a copy does")
	s.granted(s.kernel("ours", time.Minute))
}

func TestACopyFromAnotherMachineOpensInAContainerToo(t *testing.T) {
	if bootclock.MachineID() == "" {
		testhelpers.Missing(t, "a machine id")
	}
	s := newSharedStore(t)
	s.granted(s.kernel("theirs", time.Minute))
	s.editNote("theirs", func(n *bootNote) { n.Machine = "another" })
	s.age("theirs", 2*time.Hour)
	s.granted(s.container("ours", day))
}

func TestAContainerBelievesItsOwnClockWhenTheDateHasJumped(t *testing.T) {
	s := newSharedStore(t)
	s.granted(s.kernel("host", time.Minute))
	s.age("host", day)
	s.refused(s.container("guest", 2*time.Minute), "leases that run for")
	// Now nothing tells the host from an earlier boot, so the host must be let back in.
	s.granted(s.container("guest", 2*time.Hour))
	s.age("guest", 2*time.Hour)
	s.granted(s.kernel("host", 4*time.Hour))
	_, err := claimForAnHour(s.kernel("host", 4*time.Hour+time.Minute))
	require.ErrorIs(t, err, service.ErrHeld)
}

// A beforeCreate lets another process act just before a successor is created.
type beforeCreate struct {
	leaselog.Dir
	act func()
}

func (d beforeCreate) Create(name string) error {
	d.act()
	return d.Dir.Create(name)
}

func TestALeaseGrantedJustBeforeANewcomersSealIsNotGrantedAgain(t *testing.T) {
	s := newSharedStore(t)
	// A lease that was left to expire would make the next grant rotate the log.
	earlier := s.container("first", time.Minute)
	l, err := claimForAnHour(earlier)
	require.NoError(t, err)
	require.NoError(t, earlier.Release(context.Background(), l.Token))
	first := s.container("first", 2*time.Hour)
	config := s.config("second", 2*time.Hour+time.Minute, true)
	config.Dir = beforeCreate{config.Dir, func() { s.granted(first) }}
	s.age("first", 2*time.Hour)
	s.refused(s.openWith(config), "leases that run for")
	s.refused(first, "leases that run for")
	s.age("first", 4*time.Hour)
	s.granted(s.container("second", 4*time.Hour))
}

func TestRecordsThatAPowerCutLostAreNotCalledDamage(t *testing.T) {
	// A power cut leaves zeros at the end of a file, or before blocks that did reach the disk.
	zeros := make([]byte, 100)
	for name, tail := range map[string][]byte{"at the end": zeros, "before more": append(zeros, "\x1ecut"...)} {
		for boot, want := range map[string]rules.EventKind{"next": rules.Died, "first": rules.Broken} {
			t.Run(name+" in the "+boot+" boot", func(t *testing.T) {
				s := newSharedStore(t)
				first := s.kernel("first", day)
				s.granted(first)
				segment, err := os.OpenFile(first.log.LastUse().Segment, os.O_WRONLY|os.O_APPEND, 0)
				require.NoError(t, err)
				_, err = segment.Write(tail)
				require.NoError(t, err)
				require.NoError(t, segment.Close())

				store := s.kernel(boot, day+time.Minute)
				if boot == "first" { // A tail counts only once a record follows it.
					_, err := store.append(&rules.Op{Kind: rules.OpLeave})
					require.NoError(t, err)
				}
				ending := func() rules.EventKind {
					events, err := store.History(service.Filter{})()
					require.NoError(t, err)
					require.GreaterOrEqual(t, len(events), 2)
					return events[1].Kind
				}
				require.Equal(t, want, ending())
				next, err := claimForAnHour(store)
				require.NoError(t, err)
				require.Equal(t, want, next.Previous.Kind)
				require.Equal(t, want, ending())
			})
		}
	}
}
