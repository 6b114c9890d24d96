package lease

import (
	"context"
	"fmt"
	"io"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// ErrChanged means that a file's content is not what a write expected. Nothing was written.
var ErrChanged = service.ErrChanged

// Write replaces the file at path with what r yields, atomically and durably, and
// returns its size. The token must be current and hold the file or a directory
// above it. However long the writer is frozen, and wherever, the content cannot
// land after a later holder has been granted the file.
//
// Write follows symbolic links and creates missing directories. It refuses the store,
// the git directory that holds it, and anything named .git or beneath that.
//
// If r is a pipe, a socket or a terminal of the operating system, and yields nothing, a
// file that has content is left as it is, with [ErrInvalidInput]: whatever feeds r has most
// likely failed. Any other empty reader empties the file.
//
// The new file has none of the old one's hard links or set-ID bits. It keeps the access list,
// or nothing is written. On Unix it keeps the permission bits and extended attributes. It keeps
// the owner and group where the caller may set them, and [Store.WriteWith] reports a lost owner.
// If the group cannot be kept, the permissions are narrowed so that nobody gains by that.
func (s *Store) Write(ctx context.Context, token Token, path string, r io.Reader) (int64, error) {
	written, err := s.WriteWith(ctx, token, path, r, WriteOptions{})
	return written.Bytes, err
}

// WriteIn is Write for a path from someone who must stay inside the directory
// root. A relative path starts there. A path that leads out, by "..", by being
// absolute or through a link, is refused with [ErrInvalidInput]. Directories are
// held open from the start, so a link swapped in later cannot redirect the write.
func (s *Store) WriteIn(ctx context.Context, token Token, root, path string, r io.Reader) (int64, error) {
	if root == "" {
		return 0, fmt.Errorf("%w: the root's path is empty", ErrInvalidInput)
	}
	written, err := s.WriteWith(ctx, token, path, r, WriteOptions{Root: root})
	return written.Bytes, err
}

// WriteOptions limit where a write may land, and on what.
type WriteOptions struct {
	// Root, if set, confines the write as [Store.WriteIn] does.
	Root string
	// IfSHA256, if set, is the SHA-256 that the file must have, as 64 hexadecimal
	// digits, or "none" if it must not exist. Otherwise the error matches [ErrChanged].
	//
	// No other write through the store lands between the comparison and the
	// replacement, even under the same token. A program that changes the file
	// directly is noticed only if it does so before the comparison.
	IfSHA256 string

	_ [0]func() // keeps == away, so that any field can be added
}

// Written describes a file as a write left it.
type Written struct {
	// Path is absolute, and free of links.
	Path  string
	Bytes int64
	// SHA256 is in lower-case hexadecimal. It can guard the next write.
	SHA256 string
	// OwnerChanged says that the file was another user's and is now the caller's, who may
	// not give files away.
	OwnerChanged bool
}

// WriteWith is [Store.Write] with options. It reads nothing from r if the token or
// the file's content is refused from the start, and changes nothing if r fails.
func (s *Store) WriteWith(ctx context.Context, token Token, path string, r io.Reader, opts WriteOptions) (Written, error) {
	written, err := s.service().Write(ctx, service.Write{Token: service.Token(token), Root: opts.Root, Path: path, Content: r, IfSHA256: opts.IfSHA256})
	return Written(written), err
}
