package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/service"
)

const (
	maxContent   = 16 << 20
	contentLimit = "write takes at most 16 MiB of content; make a larger file with another tool, and call assert just before"
)

type writeArgs struct {
	tokenArgs
	Path     string  `json:"path" jsonschema:"The file's path from the project root."`
	Content  string  `json:"content" jsonschema:"The file's whole new content, not a patch. It is stored as UTF-8, up to 16 MiB."`
	IfSHA256 *string `json:"ifSha256,omitempty" jsonschema:"Optional: the file's SHA-256 in hex as you last saw it, or none if it must not exist. The write is refused if the file differs."`
}

type writeResult struct {
	Written      bool   `json:"written" jsonschema:"True. A write that is refused is an error."`
	Bytes        int64  `json:"bytes" jsonschema:"The file's new size."`
	Path         string `json:"path" jsonschema:"The file's absolute path."`
	SHA256       string `json:"sha256" jsonschema:"The new content's SHA-256. Give it as ifSha256 in your next write of the file."`
	OwnerChanged bool   `json:"ownerChanged,omitempty" jsonschema:"True if the file was another user's, and its owner could not be kept."`
	Note         string `json:"note,omitempty" jsonschema:"Whose token it was, if not yours, and whether the file's owner changed."`
}

func (s *server) write(ctx context.Context, c call, args writeArgs) (writeResult, error) {
	const outcome = "Not written"
	if len(args.Content) > maxContent {
		return writeResult{}, fmt.Errorf("%w: content has %d bytes, and %s", service.ErrInvalidInput, len(args.Content), contentLimit)
	}
	// Root keeps the write inside the project even if a link is swapped in later. locate, below,
	// also refuses the path if the root itself has been replaced since the server started.
	opts := service.Write{Root: s.project.root.Label}
	if args.IfSHA256 != nil {
		opts.IfSHA256 = *args.IfSHA256
		if err := service.CheckSHA256(opts.IfSHA256); err != nil {
			return writeResult{}, fmt.Errorf("ifSha256: %w", err)
		}
	}
	path, err := s.project.locate(args.Path)
	if err != nil {
		return writeResult{}, err
	}
	u, err := s.chooseToken(ctx, c, args.Token, outcome, append(c.resources, service.File(path))...)
	if err == nil {
		err = u.checkProject(outcome, service.File(path))
	}
	if err != nil {
		return writeResult{}, err
	}
	note := s.foreignTokenNote(ctx, u)
	var w service.Written
	if err = u.store.Covers(ctx, u.token, c.resources...); err == nil {
		opts.Token, opts.Path, opts.Content = u.token, path, strings.NewReader(args.Content)
		var unsaved string
		w, unsaved, err = s.writeAndSave(ctx, u, opts)
		note = strings.TrimSpace(note + " " + unsaved)
	}
	if refused(err) {
		err = s.refuseToken(ctx, u, []service.Resource{service.File(path)}, outcome, err)
	} else if errors.Is(err, service.ErrChanged) {
		err = refusal{outcome, err.Error(), "Do not send the same content with the new hash: that would undo the other change."}
	}
	if w.OwnerChanged {
		warn("the owner of " + w.Path + " could not be kept")
		note = strings.TrimSpace(note + " The file's owner could not be kept, so it now belongs to the user that you run as. Tell the user.")
	}
	return writeResult{err == nil, w.Bytes, w.Path, w.SHA256, w.OwnerChanged, note}, err
}
