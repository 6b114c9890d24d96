package journal

import (
	"errors"
	"os"
	"time"

	output "github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A Target says where an attempt's output is to be published.
type Target struct {
	Path string `json:"path"`
	// Replaces is what was at the path when the attempt began, or nil.
	Replaces *output.ID `json:"replaces,omitempty"`
	// Stamp is the digest of what was at the path then; see [output.Survey]. Earlier releases recorded none.
	Stamp string `json:"stamp,omitempty"`
	// Boot names the boot in which the output is written. It may be empty.
	Boot string `json:"boot"`
	// DespiteLeftovers says that processes which had to be stopped are no obstacle.
	DespiteLeftovers bool `json:"despiteLeftovers,omitempty"`
}

// NewTarget notes what is at a canonical path now.
func NewTarget(path string) (*Target, error) {
	old, err := output.Inspect(path)
	if err != nil {
		return nil, err
	}
	survey, err := output.SurveyOf(path)
	return &Target{Path: path, Replaces: old, Stamp: survey.Stamp, Boot: bootclock.System().Boot}, err
}

// Publishing is the state of a Proof that settles nothing yet: the attempt cannot write
// again, and its output is durable, but may still have to be put in place. Versions that do
// not publish take it for an unknown verdict, and so neither skip, follow nor collect
// the attempt.
const Publishing = "publishing"

// Publication records how a publication ended. Any process that completes one may write it, and the first wins.
type Publication struct {
	// Refusal says why the output was not published. It is empty if it was.
	Refusal string `json:"refusal,omitempty"`
	// Previous is where the result that was replaced is kept.
	Previous string    `json:"previous,omitempty"`
	At       time.Time `json:"at"`
}

func (Publication) name() string { return "publication" }

// Publication returns the attempt's Publication record, or nil. It is not among the Records, since
// it is needed only until the final Proof repeats it.
func (a Attempt) Publication() (*Publication, error) { return load[Publication](a) }

// Abandonment returns the attempt's Abandoned record, or nil, and reads no other.
func (a Attempt) Abandonment() (*Abandoned, error) { return load[Abandoned](a) }

// DecidePublication records an outcome unless a rival has, and returns the one that stands.
func (a Attempt) DecidePublication(outcome Publication) (*Publication, error) {
	if err := a.Publish(outcome); !errors.Is(err, ErrTaken) {
		return &outcome, err
	}
	first, err := a.Publication()
	if err == nil && first == nil {
		err = &RecordError{a.Dir, ErrGone}
	}
	return first, err
}

// Conclude replaces a Proof whose state is Publishing. Rivals may do so too, at any later
// time, so final must take its verdict from the Publication.
func (a Attempt) Conclude(final Proof) error { return publish(a, final, os.Rename) }

// An Output names what a Proof whose state is Publishing is about to publish.
type Output = output.ID
