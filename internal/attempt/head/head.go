// Package head is what several hosts share of a run. A run's head says which attempt is its
// last, on which host, and whether that has a verdict. It changes only by compare-and-swap.
// The attempt's fence and journal stay on the host that started it, which is its owner.
package head

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attemptid"
)

const (
	format = "attempt-head/1"
	// renewedFormat is that of an open attempt whose renewals are stored beside it. A version
	// that does not look for them must not read it, or it would take the attempt to have expired.
	renewedFormat = "attempt-head/2"
)

// A Record is one attempt. Its JSON is a stored format.
type Record struct {
	Epoch int `json:"epoch"`
	// Nonce is that of the attempt's fence. Two hosts may prepare one epoch, and this tells whose it became.
	Nonce string `json:"nonce"`
	// Machine is the owner's [Machine].
	Machine string        `json:"machine,omitempty"`
	About   journal.About `json:"about"`

	// Expire is 0 unless the owner stops the attempt when it cannot renew this record.
	Expire time.Duration `json:"expireNs,omitempty,string"`
	// RenewedAt is by the owner's date, which may be wrong. No verdict rests on it.
	RenewedAt time.Time `json:"renewedAt,omitzero"`

	// Verdict is nil while the attempt is open. It is never replaced.
	Verdict *Verdict `json:"verdict,omitempty"`
}

// A Verdict lets the next attempt start. Its fields are those of an attempt.Report.
type Verdict struct {
	State    string             `json:"state"`
	Proof    string             `json:"proof,omitempty"`
	ExitCode *int               `json:"exitCode,omitempty"`
	Cause    string             `json:"cause,omitempty"`
	Reason   string             `json:"reason,omitempty"`
	Stopped  []journal.Leftover `json:"stopped,omitempty"`
	EndedAt  time.Time          `json:"endedAt,omitzero"`
	// At is when the verdict was sent.
	At time.Time `json:"at"`
}

type stored struct {
	Format string `json:"format"`
	Record
}

// Encode returns the value to store.
func (r Record) Encode() (string, error) {
	s := stored{format, r}
	if r.Expire > 0 && r.Verdict == nil {
		s.Format = renewedFormat
	}
	value, err := json.Marshal(s)
	return string(value), err
}

// Decode refuses whatever it cannot fully understand.
func Decode(value []byte) (Record, error) {
	var s stored
	err := json.Unmarshal(value, &s)
	switch {
	case err != nil:
		return Record{}, fmt.Errorf("it is damaged: %w", err)
	case s.Format != format && s.Format != renewedFormat:
		return Record{}, fmt.Errorf("its format %.40q is unknown to this version", s.Format)
	case s.Epoch < 1 || s.Epoch > attemptid.MaxEpoch || len(s.Nonce) != attemptid.NonceLen || s.Expire < 0:
		return Record{}, errors.New("it is damaged: its epoch, nonce or expiry is impossible")
	case s.Verdict != nil && !s.Verdict.understood():
		return Record{}, errors.New("its verdict is unknown to this version")
	}
	return s.Record, nil
}

func (v Verdict) understood() bool {
	return v.State == "finished" && v.ExitCode != nil || slices.Contains([]string{"interrupted", "aborted", "abandoned"}, v.State)
}
