package keeper

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
)

// The two sides exchange lines of JSON. They are always the same build, so this
// is not a stable format. Down go the marks, one order, and then requests; up go reports.
// The marks of an isolated tree are answered, with a result that says whether it can be had.

type order[T any] struct {
	settings
	Task T
}

type settings struct {
	Timeout, Grace, LingerFor time.Duration
	Path, Dir                 Text
	Env                       []Text
	ClearEnv, Sandbox         bool
	// Writable is where the command may write, if it runs in a sandbox. A duty may add to it.
	Writable []Text
}

// A request has one field set.
type request struct {
	Signal *childproc.Signal `json:",omitempty"`
	// Cancel asks the keeper to stop the tree, or not to start it.
	Cancel bool `json:",omitempty"`
	// Flushed answers a report's Flush: every earlier signal has been sent down.
	Flushed bool `json:",omitempty"`
}

// A report says one thing.
type report struct {
	Warning Text `json:",omitempty"`
	Waiting Text `json:",omitempty"`
	Note    Text `json:",omitempty"`
	Started int  `json:",omitempty"` // the command's pid
	// Tether may come with Started. See [childproc.Tree.Tether].
	Tether int  `json:",omitempty"`
	Flush  bool `json:",omitempty"`
	// TimesOut is when the command's timeout ends, on the boot clock.
	TimesOut time.Duration `json:",omitempty"`
	// Awake says that this time has come, and that the keeper is not frozen.
	Awake bool `json:",omitempty"`
	// KillAt is the latest time that was given to [Keeper.KillAt].
	KillAt time.Duration `json:",omitempty"`
	Result *result       `json:",omitempty"`
}

// kinds are the errors that keep their identity on the way to the wrapper.
var kinds = []error{ErrRefused, ErrLost, ErrTimedOut, context.Canceled, errors.ErrUnsupported}

type result struct {
	Status int
	Error  Text
	Kind   int // an index into kinds, or -1
}

func resultOf(status int, err error) *result {
	r := result{Status: status, Kind: slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	if err != nil {
		r.Error = Text(err.Error())
	}
	return &r
}

func (r result) err() error {
	switch {
	case r.Error == "":
		return nil
	case r.Kind < 0:
		return errors.New(string(r.Error))
	}
	return failure{kinds[r.Kind], string(r.Error)}
}

// Text crosses JSON unchanged even if it is not UTF-8, as a path need not be.
type Text string

func (t Text) MarshalText() ([]byte, error) { return strconv.AppendQuote(nil, string(t)), nil }

func (t *Text) UnmarshalText(quoted []byte) error {
	s, err := strconv.Unquote(string(quoted))
	*t = Text(s)
	return err
}

// Convert turns strings into Text, or back.
func Convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}
