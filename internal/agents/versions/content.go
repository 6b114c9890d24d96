package versions

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/golang/snappy"
)

// readTarget returns what a file has, or where a link leads. Anything else counts as missing, and has
// the mode 0.
func (s Store) readTarget(path string) ([]byte, fs.FileMode, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return nil, 0, nil
	case err != nil:
		return nil, 0, err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		return []byte(target), fs.ModeSymlink, err
	case !info.Mode().IsRegular():
		return nil, 0, nil
	case !s.private.MayHave(info):
		return nil, 0, errors.New("the store's owner may not read it")
	}
	content, err := ReadFile(path, MaxFile)
	if errors.Is(err, fs.ErrNotExist) { // It has gone since the first look.
		return nil, 0, nil
	}
	return content, info.Mode().Perm() | ownerRead, err
}

// present returns what a file has now. One that cannot be read counts as missing.
func (s Store) present(path string) text {
	content, _, err := s.readTarget(path)
	if err != nil {
		return textOf(nil)
	}
	return textOf(content)
}

// saved returns the content with a digest, or with "" a missing file.
func (s Store) saved(digest string) text {
	if digest == "" {
		return textOf(nil)
	}
	return newText(digest, func() []byte {
		content, _ := s.load(digest) // A damaged one is nil.
		return content
	})
}

// ownerRead is added to each file's mode, so that none is 0.
const ownerRead = 0o400

// keep stores a content unless a sound copy is there, and returns the bytes that it has added.
func (s Store) keep(digest string, content []byte) (added int64, _ error) {
	// Rivals may store the same content. Windows then refuses to read it while it is being renamed, and
	// to replace it while it is being read.
	for pause := time.Millisecond; ; pause *= 2 {
		if stored, err := s.unpack(digest); err == nil && bytes.Equal(stored, content) {
			return 0, nil
		}
		packed := snappy.Encode(nil, content)
		if err := s.replace(s.path(contentDir, digest), packed); err == nil || runtime.GOOS != "windows" || pause > time.Second/2 {
			return int64(len(packed)), err
		}
		time.Sleep(pause)
	}
}

func (s Store) unpack(digest string) ([]byte, error) {
	packed, err := ReadFile(s.path(contentDir, digest), 2*MaxFile)
	if err != nil {
		return nil, err
	}
	if size, err := snappy.DecodedLen(packed); err != nil || size > MaxFile {
		return nil, snappy.ErrCorrupt
	}
	return snappy.Decode([]byte{}, packed) // Even an empty content is not nil.
}

// load returns a content only if it is what was saved.
func (s Store) load(digest string) ([]byte, error) {
	content, err := s.unpack(digest)
	if err == nil && Digest(content) != digest {
		err = errors.New("its checksum differs")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return content, nil
}

// gitID returns the name that git gives a content.
func gitID(content []byte) string {
	h := sha1.New()
	_, _ = fmt.Fprintf(h, "blob %d\x00", len(content))
	_, _ = h.Write(content)
	return hex.EncodeToString(h.Sum(nil))
}
