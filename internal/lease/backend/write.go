package backend

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// ErrChanged is exported by package lease, which says what it means.
var ErrChanged = errors.New("changed")

// NoFile stands for the SHA-256 of a file that does not exist.
const NoFile = "none"

// A Write asks for a file to be replaced.
type Write struct {
	Token rules.Token
	// Root, if set, is the directory that Path starts from and must stay in.
	Root, Path string
	Content    io.Reader
	// IfSHA256 is empty, NoFile or a sum in lower case.
	IfSHA256 string
}

// Written describes a file as a Write left it.
type Written struct {
	Path         string
	Bytes        int64
	SHA256       string
	OwnerChanged bool
}

// CheckSHA256 refuses text that is neither a sum nor NoFile, in either case of letters.
func CheckSHA256(text string) error {
	if strings.EqualFold(text, NoFile) || isSHA256(text) {
		return nil
	}
	advice := `give 64 hexadecimal digits, or "none" for a file that must not exist`
	if words := strings.Fields(text); len(words) > 0 && isSHA256(words[0]) {
		advice = "give the 64 digits alone, without the file name or the space that sha256sum prints after them"
	}
	return fmt.Errorf("%w: the hash %.100q is not a SHA-256; %s", resource.ErrInvalid, text, advice)
}

func isSHA256(text string) bool {
	sum, err := hex.DecodeString(text)
	return err == nil && len(sum) == sha256.Size
}
