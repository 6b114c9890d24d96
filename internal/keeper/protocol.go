package keeper

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// A wrapper and its keeper talk over two pipes:
//
//	keeper:  a line of text that names the protocol
//	wrapper: a preparation
//	keeper:  a report whose Result says whether it is ready
//	wrapper: an order, and then requests
//	keeper:  reports, the last of which has a Result
//
// All but the first line is encoded by package gob, which unlike JSON keeps a path that is not
// UTF-8. Nothing of it is stored, and both sides must speak exactly the same protocol.

// protocolVersion must be raised when the messages change their meaning but not their fields.
const protocolVersion = 2

// The wrapper's first two messages are orders. The first has only a Preparation, so that the keeper can
// set itself up while the wrapper waits for the disk. Both sides then also do gob's slow first use of the type.
type order[T any] struct {
	Preparation preparation
	Settings    settings
	Task        T
}

type preparation struct {
	Marks      proctree.Marks
	Setting    reexec.Setting
	Credential *confine.Credential
}

type settings struct {
	Program                       childproc.Program
	Timeout, Grace, Linger, Drain time.Duration
}

// A request has one field set.
type request struct {
	Signal *signals.Signal
	// Cancel asks the keeper to stop the tree, or not to start it.
	Cancel bool
	// Flushed answers a report's Flush: every earlier signal has been sent down.
	Flushed bool
}

// A report has one field set.
type report struct {
	Warning, Waiting string
	Note             *note
	Limits           *limits
	Started          *started
	Flush            bool
	// Awake says that the timeout has come, and that the keeper is not frozen.
	Awake    bool
	Draining *draining
	Result   *result
}

// draining says that the tree is gone, and that the keeper waits for servers. Only warnings and the
// Result follow, and the wrapper need not stay for them.
type draining struct {
	Result result
	Open   []drain.Connection
}

// A note is what the wrapper needs if its keeper dies.
type note struct {
	Text   string
	Roster string // of the marks
}

type started struct {
	Pid    int
	Tether int // see [childproc.Tree.Tether]; 0 for none
}

type result struct {
	Status  int
	Message string // of the error, if there is one
	Kind    int    // an index into kinds, or -1
}

// kinds are the errors that keep their identity on the way to the wrapper.
var kinds = []error{ErrRefused, ErrLost, ErrTimedOut, context.Canceled, errors.ErrUnsupported}

func resultOf(status int, err error) *result {
	r := result{Status: status, Kind: slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	if err != nil {
		r.Message = err.Error()
	}
	return &r
}

func (r result) err() error {
	switch {
	case r.Message == "":
		return nil
	case r.Kind < 0:
		return errors.New(r.Message)
	}
	return failure{kinds[r.Kind], r.Message}
}

// greeting returns a keeper's first line. Package gob drops a field that the other side lacks, so
// a keeper of another release could ignore part of its order. The line therefore has a checksum
// of the messages' types, as well as the version.
func greeting[T any]() string {
	var shape []byte
	var add func(reflect.Type)
	add = func(t reflect.Type) {
		shape = append(shape, byte(t.Kind()))
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			add(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				if field.IsExported() {
					shape = append(shape, field.Name...)
					add(field.Type)
				}
			}
		default:
		}
	}
	for _, t := range []reflect.Type{reflect.TypeFor[order[T]](), reflect.TypeFor[request](), reflect.TypeFor[report]()} {
		add(t)
	}
	return fmt.Sprintf("%s%d.%08x\n", greetingPrefix, protocolVersion, crc32.ChecksumIEEE(shape))
}

const greetingPrefix = "fencepost keeper, protocol "

// A link is one side's ends of the pipes. It reads an end of file when the other side is gone.
type link struct {
	in, out *os.File
	reader  *bufio.Reader
	decoder *gob.Decoder

	sending sync.Mutex
	writer  *bufio.Writer
	encoder *gob.Encoder
}

func newLink(in, out *os.File) *link {
	l := &link{in: in, out: out, reader: bufio.NewReader(in), writer: bufio.NewWriter(out)}
	l.decoder, l.encoder = gob.NewDecoder(l.reader), gob.NewEncoder(l.writer)
	return l
}

// send may be called from any goroutine. If it fails it hangs up, so that the other side does not
// wait for the message. Most often that side is dead, as the next read shows.
func (l *link) send(message any) {
	l.sending.Lock()
	defer l.sending.Unlock()
	if l.encoder.Encode(message) != nil || l.writer.Flush() != nil {
		_ = l.out.Close()
	}
}

func (l *link) close() { _, _ = l.in.Close(), l.out.Close() }
