package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/service"
)

const (
	maxContent   = 16 << 20
	contentLimit = "write takes at most 16 MiB of content; make a larger file with another tool, and call assert just before"
)

type tokenArgs struct {
	Token    *service.Token `json:"token,omitempty" jsonschema:"The token that claim gave you. Leave it out to mean your own claim."`
	Resource resourceArg    `json:"resource,omitzero" jsonschema:"Optional: something that the claim covers. With a token, the call is refused if it does not. With none, this picks the claim."`
	callerArgs
}

// shownToken returns 0 if the call has none.
func (a tokenArgs) shownToken() service.Token {
	if a.Token == nil {
		return 0
	}
	return *a.Token
}

// covers refuses a current token that is for something else than the call names.
// An expired one passes, since it may still be renewed or released.
func (u use) covers(ctx context.Context, resources []service.Resource) error {
	return u.store.Covers(ctx, u.token, resources...)
}

type assertResult struct {
	Authorized bool   `json:"authorized" jsonschema:"True if the token is current at this moment."`
	Note       string `json:"note,omitempty" jsonschema:"If it is not: why, and what to do next. If it is: that the claim is shared, or whose it is if not yours."`
}

func (s *server) assert(ctx context.Context, c call, args tokenArgs) (assertResult, error) {
	const verdict = "Not authorized"
	resources, err := s.project.resources(c.dir, args.Resource)
	if err != nil {
		return assertResult{}, err
	}
	u, err := s.chooseToken(ctx, c, args.Token, verdict, resources...)
	if err == nil {
		err = u.checkProject(verdict, resources...)
	}
	if err == nil {
		err = u.store.Check(ctx, u.token, resources...)
	}
	if refused(err) {
		err = s.refuseToken(ctx, u, resources, verdict, err)
	}
	if no, ok := errors.AsType[refusal](err); ok {
		return assertResult{Note: no.Error()}, nil
	} else if err != nil {
		return assertResult{}, err
	}
	note := s.whose(ctx, u)
	if g, _ := s.grants.recall(u.token); note == "" && g.scope.Shared {
		note = "The claim is shared: read, and change nothing."
	}
	return assertResult{true, note}, nil
}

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
	const verdict = "Not written"
	if len(args.Content) > maxContent {
		return writeResult{}, fmt.Errorf("%w: content has %d bytes, and %s", service.ErrInvalidInput, len(args.Content), contentLimit)
	}
	// The option keeps the path inside the root. locate keeps the root where it was.
	opts := backend.Write{Root: s.project.root.Label}
	if args.IfSHA256 != nil {
		opts.IfSHA256 = *args.IfSHA256
		if err := backend.CheckSHA256(opts.IfSHA256); err != nil {
			return writeResult{}, fmt.Errorf("ifSha256: %w", err)
		}
	}
	path, err := s.project.locate(c.dir, args.Path)
	if err != nil {
		return writeResult{}, err
	}
	expected, err := s.project.resources(c.dir, args.Resource)
	if err != nil {
		return writeResult{}, err
	}
	u, err := s.chooseToken(ctx, c, args.Token, verdict, append(expected, service.File(path))...)
	if err == nil {
		err = u.checkProject(verdict, service.File(path))
	}
	if err != nil {
		return writeResult{}, err
	}
	note := s.whose(ctx, u)
	var w backend.Written
	if err = u.covers(ctx, expected); err == nil {
		opts.Token, opts.Path, opts.Content = u.token, path, strings.NewReader(args.Content)
		w, err = u.store.Write(ctx, opts)
	}
	if refused(err) {
		err = s.refuseToken(ctx, u, []service.Resource{service.File(path)}, verdict, err)
	} else if errors.Is(err, service.ErrChanged) {
		err = refusal{verdict, err.Error(), "Do not send the same content with the new hash: that would undo the other change."}
	}
	if w.OwnerChanged {
		warn("the owner of " + w.Path + " could not be kept")
		note = strings.TrimSpace(note + " The file's owner could not be kept, so it now belongs to the user that you run as. Tell the user.")
	}
	return writeResult{err == nil, w.Bytes, w.Path, w.SHA256, w.OwnerChanged, note}, err
}
