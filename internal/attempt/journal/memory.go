package journal

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// KeptKeys is how many of a run's once keys a [Memory] keeps at least.
const KeptKeys = 10_000

// A Success is what is remembered of an attempt that finished with 0. Its JSON is a stored format.
type Success struct {
	Epoch   int    `json:"epoch"`
	OnceKey string `json:"onceKey,omitempty"`
	// Published is the path to which it published its output, if it did.
	Published string     `json:"published,omitempty"`
	Proof     string     `json:"proof"`
	Host      string     `json:"host,omitempty"`
	StartedAt time.Time  `json:"startedAt,omitzero"`
	EndedAt   time.Time  `json:"endedAt,omitzero"`
	Stopped   []Leftover `json:"stopped,omitempty"`
}

// A Memory keeps what one run must know of its successes after their attempts are gone. Any
// number of processes may write to it at once. What cannot be believed is a *RecordError.
type Memory interface {
	// Key returns a success with that once key, or nil. Unless published is empty, only a
	// success that published to that path counts.
	Key(ctx context.Context, key, published string) (*Success, error)
	// KeepKeys remembers successes durably by their once keys. Unless through is 0, it then
	// notes that no key is missing up to that epoch.
	KeepKeys(ctx context.Context, successes []Success, through int) error
	// Through returns the epoch up to which KeepKeys has noted that no key is missing, or 0. It
	// only saves work, and may be out of date.
	Through(ctx context.Context) (int, error)
	// Prune forgets all but the newest [KeptKeys] keys.
	Prune(ctx context.Context) error

	// Last returns the latest success that KeepLast was given, or nil.
	Last(ctx context.Context) (*Success, error)
	KeepLast(ctx context.Context, success Success) error

	// Starts returns the zero value if nothing is remembered.
	Starts(ctx context.Context) (Starts, error)
	// ChangeStarts replaces that in one step. It calls change again if a rival was first.
	ChangeStarts(ctx context.Context, change func(Starts) Starts) error
}

// Outdated returns the names of the successes whose keys are not among the newest [KeptKeys].
func Outdated(byName map[string]Success) (names []string) {
	newest := map[string]int{}
	for _, s := range byName {
		newest[s.OnceKey] = max(newest[s.OnceKey], s.Epoch)
	}
	if len(newest) <= KeptKeys {
		return nil
	}
	var epochs []int
	for _, epoch := range newest {
		epochs = append(epochs, epoch)
	}
	slices.Sort(epochs)
	for name, s := range byName {
		if newest[s.OnceKey] < epochs[len(epochs)-KeptKeys] {
			names = append(names, name)
		}
	}
	return names
}

// Memory returns the run's memory in the journal:
//
//	once/HASH        a note of a success, named for its key, and again for its key and its path
//	once/through/N   an empty file
//	success/EPOCH    a note of the last success that gc has removed
//	starts/NAME      the run's [Starts]
func (r Run) Memory() Memory {
	return memory{r, filepath.Join(r.dir, "once"), filepath.Join(r.dir, "once", "through"), filepath.Join(r.dir, "success")}
}

type memory struct {
	run                 Run
	keys, through, last string
}

func keyName(key, published string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q", key, published)))
}

func (m memory) Key(_ context.Context, key, published string) (*Success, error) {
	path := filepath.Join(m.keys, keyName(key, published))
	s, err := readNote[Success](path)
	if s != nil && (s.OnceKey != key || published != "" && s.Published != published) {
		return nil, &RecordError{path, errDamaged}
	}
	return s, err
}

func (m memory) KeepKeys(ctx context.Context, successes []Success, through int) error {
	if err := ensureShared(m.keys); err != nil {
		return err
	}
	for _, s := range successes {
		names := slices.Compact([]string{keyName(s.OnceKey, ""), keyName(s.OnceKey, s.Published)})
		if err := cmp.Or(ctx.Err(), m.keepKey(s, names)); err != nil {
			return err
		}
	}
	// Even a note that was there is synced, since its writer may have died before it did that.
	if len(successes) > 0 {
		if err := m.sync(m.keys); err != nil {
			return err
		}
	}
	if through == 0 {
		return nil
	}
	return setNumber(m.through, through)
}

// keepKey writes nothing if the key is known, so that gc then needs no room on the volume.
func (m memory) keepKey(s Success, names []string) error {
	names = slices.DeleteFunc(names, func(name string) bool {
		_, err := os.Lstat(filepath.Join(m.keys, name))
		return err == nil
	})
	if len(names) == 0 {
		return nil
	}
	return writeNote(m.keys, s, names...)
}

func (m memory) Through(context.Context) (int, error) { return highestIn(m.through) }

func (m memory) Prune(ctx context.Context) error {
	names, err := list(m.keys)
	if err != nil || len(names) <= KeptKeys {
		return err
	}
	byName := map[string]Success{}
	for _, name := range names {
		// A damaged note stays, so that a look-up of its key goes on failing and the job is not run twice.
		if s, _ := readNote[Success](filepath.Join(m.keys, name)); s != nil && !strings.HasPrefix(name, ".") {
			byName[name] = *s
		}
	}
	for _, name := range Outdated(byName) {
		if err := cmp.Or(ctx.Err(), removeIfThere(filepath.Join(m.keys, name))); err != nil {
			return err
		}
	}
	return nil
}

func (m memory) Last(context.Context) (*Success, error) {
	for {
		epoch, err := highestIn(m.last)
		if err != nil || epoch == 0 {
			return nil, err
		}
		// It is missing if a rival has just replaced it with a later one.
		if s, err := readNote[Success](filepath.Join(m.last, strconv.Itoa(epoch))); s != nil || err != nil {
			return s, err
		}
	}
}

func (m memory) KeepLast(_ context.Context, s Success) error {
	err := ensureShared(m.last)
	if err == nil {
		err = writeNote(m.last, s, strconv.Itoa(s.Epoch))
	}
	if err == nil {
		err = m.sync(m.last)
	}
	if err != nil {
		return err
	}
	return keepHighest(m.last)
}

func (m memory) sync(dir string) error {
	return errors.Join(dirsync.Sync(dir), dirsync.Sync(m.run.dir))
}

// ensureShared makes a directory that its parent's owner can use, even if root makes it.
func ensureShared(dir string) error {
	err := ensureDir(dir)
	if err == nil {
		storedir.Share(dir)
	}
	return err
}
