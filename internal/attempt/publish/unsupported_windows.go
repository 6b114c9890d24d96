package publish

import (
	"errors"

	"github.com/fencepost/fencepost/internal/pin"
)

// No attempt runs on Windows, so nothing calls these.

// Inspect is not supported.
func Inspect(string) (*ID, error) { return nil, errors.ErrUnsupported }

// Stage is not supported.
func (Publication) Stage() (ID, error) { return ID{}, errors.ErrUnsupported }

// Complete is not supported.
func (Publication) Complete(ID, Condition) (Outcome, error) { return Outcome{}, errors.ErrUnsupported }

// Withdraw is not supported.
func (Publication) Withdraw() error { return errors.ErrUnsupported }

// Tidy is not supported.
func (Publication) Tidy() error { return errors.ErrUnsupported }

// SurveyOf is not supported.
func SurveyOf(string) (Survey, error) { return Survey{}, errors.ErrUnsupported }

// NeedsWorkspaceBeside is false.
func NeedsWorkspaceBeside(string) bool { return false }

// Prepare is not supported.
func (Publication) Prepare() error { return errors.ErrUnsupported }

// WasStaged is false.
func (Publication) WasStaged() bool { return false }

// DropPrevious is not supported.
func (Publication) DropPrevious() error { return errors.ErrUnsupported }

// DropOutput is not supported.
func (Publication) DropOutput(pin.ID, string) error { return errors.ErrUnsupported }

// HasOnlyResults is false.
func (Publication) HasOnlyResults() bool { return false }

// Revert is not supported.
func (Publication) Revert() error { return errors.ErrUnsupported }
