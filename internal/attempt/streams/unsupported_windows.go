package streams

import "os"

// No attempt runs on Windows, so nothing uses these.
type (
	pipeWatch  struct{}
	extraInput struct {
		fd   int
		pipe *pipeWatch
	}
)

func watchPipe(int) *pipeWatch     { return nil }
func (*pipeWatch) untouched() bool { return false }
func (*pipeWatch) close()          {}

func markExtraInputs([]*os.File) []extraInput { return nil }
func (extraInput) untouched() bool            { return false }

// Outputs is always empty.
type Outputs []struct{}

// MarkOutputs finds none.
func MarkOutputs(Spec) Outputs { return nil }

// NoteEnd does nothing.
func (Outputs) NoteEnd() {}

// Check returns nil.
func (Outputs) Check() error { return nil }

// CutBack does nothing.
func (Outputs) CutBack() error { return nil }
