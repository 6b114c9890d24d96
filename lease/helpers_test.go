package lease

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/wire"
	"github.com/fencepost/fencepost/testhelpers"
)

// ttl is longer than any test, and a whole number of a world's seconds.
const ttl = time.Hour

// The limits that the documentation states.
const (
	maxResources = 1000
	maxHeld      = 10000
	maxWakers    = 64
)

var ctx = context.Background()

func request(resources ...Resource) Request { return Request{Resources: resources, TTL: ttl} }

func tied(resources ...Resource) Request { return Request{Resources: resources, TTL: ttl, Tied: true} }

// A setup says how to open a store. It can be sent to another process.
type setup struct {
	Dir string
	// Clock is a file whose size is the time in seconds. Without it, time is real.
	Clock       string
	SegmentSize int64
	Boot        string
}

func (s setup) worldTime() time.Duration {
	info, err := os.Stat(s.Clock)
	if err != nil {
		panic(err)
	}
	return time.Duration(info.Size()) * time.Second
}

func (s setup) config() leaselog.Config {
	config := leaselog.System(filepath.Join(s.Dir, "log"))
	if s.Clock != "" {
		config.Clock.Now = s.worldTime
	}
	if s.SegmentSize != 0 {
		config.SegmentSize = s.SegmentSize
	}
	if s.Boot != "" {
		config.Clock.Boot, config.Clock.Trusted = s.Boot, true
	}
	return config
}

func newStore(dir string, config leaselog.Config) *Store {
	return (*Store)(service.New(local.New(dir, config)))
}

// A rawLog reads and appends records, and does nothing else that a Store would.
type rawLog struct {
	rules.State
	t   testing.TB
	log *leaselog.Log[rules.Result]
}

func (w *world) rawLog() *rawLog { return w.rawLogWith(w.config()) }

func (w *world) rawLogWith(config leaselog.Config) *rawLog {
	r := &rawLog{t: w.t}
	r.log = leaselog.New(config, r)
	w.t.Cleanup(r.log.Close)
	return r
}

func (r *rawLog) Apply(payload []byte, now time.Duration, tokens *leaselog.Counter) (rules.Result, error) {
	return r.State.Apply(payload, now, tokens)
}

func (r *rawLog) read() *rules.State {
	require.NoError(r.t, r.log.Refresh())
	return &r.State
}

func (r *rawLog) append(o rules.Op) (rules.Result, error) {
	var record wire.Writer
	o.Encode(&record)
	return r.log.Append(record)
}

// A world is a working tree and its store.
type world struct {
	setup
	t    testing.TB
	tree string
}

// newWorld returns a world whose clock moves only when told to.
func newWorld(t testing.TB) *world {
	w := newRealWorld(t)
	w.Clock = filepath.Join(filepath.Dir(w.tree), "clock")
	require.NoError(t, os.WriteFile(w.Clock, []byte{0}, 0o644))
	return w
}

func newRealWorld(t testing.TB) *world {
	tree := filepath.Join(testhelpers.TempDir(t), "tree")
	require.NoError(t, os.Mkdir(tree, 0o755))
	return &world{setup{Dir: filepath.Join(tree, ".fencepost")}, t, tree}
}

func (w *world) pass(d time.Duration) {
	info, err := os.Stat(w.Clock)
	require.NoError(w.t, err)
	require.NoError(w.t, os.Truncate(w.Clock, info.Size()+int64(d/time.Second)))
}

// open returns a new handle, which shares nothing with others but the files.
func (w *world) open() *Store { return w.openWith(w.config()) }

func (w *world) openWith(config leaselog.Config) *Store {
	s := newStore(w.Dir, config)
	w.t.Cleanup(func() { _ = s.Close() })
	return s
}

func (w *world) path(name string) string { return filepath.Join(w.tree, filepath.FromSlash(name)) }

func (w *world) file(name string) Resource { return File(w.path(name)) }

func (w *world) put(name, content string) {
	require.NoError(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	require.NoError(w.t, os.WriteFile(w.path(name), []byte(content), 0o644))
}

// get returns a file's content, or "" if it is missing.
func (w *world) get(name string) string {
	data, err := os.ReadFile(w.path(name))
	if !os.IsNotExist(err) {
		require.NoError(w.t, err)
	}
	return string(data)
}

func (w *world) link(target, name string) { testhelpers.Symlink(w.t, target, w.path(name)) }

func (w *world) claim(s *Store, req Request) Token {
	w.t.Helper()
	l, err := s.TryAcquire(ctx, req)
	require.NoError(w.t, err)
	return l.Token
}

func (w *world) refused(s *Store, req Request) {
	w.t.Helper()
	_ = w.refusal(s, req)
}

func (w *world) refusal(s *Store, req Request) *HeldError {
	w.t.Helper()
	_, err := s.TryAcquire(ctx, req)
	require.ErrorIs(w.t, err, ErrHeld)
	var held *HeldError
	require.ErrorAs(w.t, err, &held)
	return held
}

func (w *world) write(s *Store, token Token, name, content string) error {
	_, err := s.Write(ctx, token, w.path(name), strings.NewReader(content))
	return err
}

func (w *world) status() Status {
	s := newStore(w.Dir, w.config())
	defer func() { _ = s.Close() }()
	status, err := s.Status(ctx)
	require.NoError(w.t, err)
	return status
}

func (w *world) untilWaiting(n int) {
	w.t.Helper()
	testhelpers.Until(w.t, "the waiters are in the queue", func() bool { return len(w.status().Waiters) == n })
}

// rotate makes the log rotate at least n times.
func (w *world) rotate(n int) {
	config := w.config()
	config.SegmentSize = 1
	s := newStore(w.Dir, config)
	defer func() { _ = s.Close() }()
	for range n/2 + 1 {
		require.NoError(w.t, s.Release(ctx, w.claim(s, request(Lock("rotate")))))
	}
}

// segment returns the path of the only segment but the root.
func (w *world) segment() string {
	paths, err := filepath.Glob(filepath.Join(w.Dir, "log", "[1-9]*"))
	require.NoError(w.t, err)
	if runtime.GOOS == "windows" {
		// Wine keeps a deleted segment for as long as it is open, so take the newest.
		return slices.MaxFunc(paths, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	}
	require.Len(w.t, paths, 1)
	return paths[0]
}

// contents maps what is beneath dir to its content. It leaves out the directories in skip.
func contents(t testing.TB, dir string, skip ...string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		name, data := filepath.ToSlash(path[len(dir)+1:]), []byte(entry.Type().String())
		if len(skip) > 0 && path == skip[0] {
			return filepath.SkipDir
		}
		if entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		found[name] = string(data)
		return err
	}))
	return found
}

// files returns the working tree without the store.
func (w *world) files() map[string]string { return contents(w.t, w.tree, w.Dir) }

// deleteStore does without os.RemoveAll, which fails under Wine.
func (w *world) deleteStore() {
	for _, pattern := range []string{"*/*", "*", ""} {
		paths, _ := filepath.Glob(filepath.Join(w.Dir, pattern))
		for _, path := range paths {
			if err := os.Remove(path); err != nil {
				testhelpers.SkipOnWindows(w.t, "this volume keeps a deleted file's name while it is open")
				require.NoError(w.t, err)
			}
		}
	}
}

// A stepDir calls before ahead of each call into the file system, and fails that
// call with its error.
type stepDir struct {
	leaselog.Dir
	before func(call string, frame []byte) error
}

type stepFile struct {
	leaselog.File
	dir stepDir
}

func (d stepDir) do(call string, frame []byte, f func() error) error {
	if err := d.before(call, frame); err != nil {
		return err
	}
	return f()
}

func (d stepDir) List() (names []string, err error) {
	err = d.do("list", nil, func() error { names, err = d.Dir.List(); return err })
	return names, err
}

func (d stepDir) Open(name string) (f leaselog.File, err error) {
	err = d.do("open", nil, func() error { f, err = d.Dir.Open(name); return err })
	return stepFile{f, d}, err
}

func (d stepDir) Create(name string) error {
	return d.do("create", nil, func() error { return d.Dir.Create(name) })
}

func (d stepDir) CreateRoot(name string) error {
	return d.do("create", nil, func() error { return d.Dir.CreateRoot(name) })
}

func (d stepDir) Remove(name string) error {
	return d.do("remove", nil, func() error { return d.Dir.Remove(name) })
}

func (d stepDir) Sync() error { return d.do("sync", nil, d.Dir.Sync) }

func (f stepFile) Sync() error { return f.dir.do("sync", nil, f.File.Sync) }

func (f stepFile) Append(frame []byte) error {
	return f.dir.do("append", frame, func() error { return f.File.Append(frame) })
}

func (f stepFile) Stat() (size int64, named bool, err error) {
	err = f.dir.do("stat", nil, func() error { size, named, err = f.File.Stat(); return err })
	return size, named, err
}

func (w *world) openStepped(before func(call string, frame []byte) error) *Store {
	config := w.config()
	config.Dir = stepDir{config.Dir, before}
	return w.openWith(config)
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

// during returns content that runs hook in the middle of the write that reads it.
func during(hook func()) io.Reader {
	return io.MultiReader(strings.NewReader("new"), readFunc(func([]byte) (int, error) {
		hook()
		return 0, io.EOF
	}))
}

// An afterStat calls hook each time the log has learnt a segment's size.
type afterStat struct {
	leaselog.Dir
	hook func()
}

type afterStatFile struct {
	leaselog.File
	hook func()
}

func (d afterStat) Open(name string) (leaselog.File, error) {
	f, err := d.Dir.Open(name)
	return afterStatFile{f, d.hook}, err
}

func (f afterStatFile) Stat() (int64, bool, error) {
	defer f.hook()
	return f.File.Stat()
}
