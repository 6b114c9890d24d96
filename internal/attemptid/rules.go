// Package attemptid holds the field rules and the JSON form that a fence's
// identity and a workspace's ref share. Every error names its field.
package attemptid

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxEpoch is the highest epoch of a run.
const MaxEpoch = 1<<31 - 1

// NonceLen is the number of hexadecimal digits in a nonce.
const NonceLen = 32

const (
	maxRunID  = 128
	maxWorker = 256
)

// CheckRunID accepts [A-Za-z0-9][A-Za-z0-9._-]{0,127}, which is safe as a file name.
func CheckRunID(id string) error {
	ok := id != "" && len(id) <= maxRunID
	for i := 0; ok && i < len(id); i++ {
		c := id[i]
		ok = 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' ||
			i > 0 && (c == '.' || c == '_' || c == '-')
	}
	if !ok {
		return fmt.Errorf("run id %.140q must be 1 to %d ASCII letters, digits, '.', '_' or '-', and start with a letter or a digit", id, maxRunID)
	}
	return nil
}

// CheckWorker accepts 1 to 256 bytes of printable UTF-8.
func CheckWorker(worker string) error {
	if worker == "" || len(worker) > maxWorker || !utf8.ValidString(worker) ||
		strings.ContainsFunc(worker, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("worker %.64q must be 1 to %d bytes of printable UTF-8", worker, maxWorker)
	}
	return nil
}

// CheckOwner checks the three fields that say whose attempt this is.
func CheckOwner(runID string, epoch int, worker string) error {
	if err := CheckRunID(runID); err != nil {
		return err
	}
	if epoch < 1 || epoch > MaxEpoch {
		return fmt.Errorf("epoch %d must be from 1 to %d", epoch, MaxEpoch)
	}
	return CheckWorker(worker)
}

// CheckPath accepts an absolute, clean POSIX path of at most limit bytes that
// JSON can carry unchanged.
func CheckPath(p string, limit int) error {
	switch {
	case len(p) > limit:
		return fmt.Errorf("path is %d bytes long, and the limit is %d", len(p), limit)
	case !utf8.ValidString(p):
		return errors.New("path must be valid UTF-8")
	case strings.ContainsRune(p, 0):
		return errors.New("path must not contain a NUL byte")
	case !path.IsAbs(p):
		return errors.New("path must be absolute")
	case path.Clean(p) != p:
		return fmt.Errorf("path must be clean, as in %q", path.Clean(p))
	}
	return nil
}
