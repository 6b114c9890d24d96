package mcpserver

import (
	"context"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/report"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// filterArgs narrow a list of claims or events.
type filterArgs struct {
	Resource  resourceArg   `json:"resource,omitzero" jsonschema:"Optional: list only what overlaps this."`
	Resources []resourceArg `json:"resources,omitempty" jsonschema:"Optional: list only what overlaps one of these."`
	Holder    string        `json:"holder,omitempty" jsonschema:"Optional: list only what belongs to this holder."`
}

func (s *server) filterResources(c call, args filterArgs) ([]service.Resource, error) {
	return s.project.resources(c.dir, append(args.Resources, args.Resource)...)
}

type statusArgs struct{ filterArgs }

// Some clients invent an argument for a tool that needs none.
func (statusArgs) ignoresUnknown() {}

type statusResult struct {
	Claims []report.Row `json:"claims" jsonschema:"One entry for each claimed resource, oldest claim first."`
}

func (s *server) status(ctx context.Context, c call, args statusArgs) (statusResult, error) {
	resources, err := s.filterResources(c, args.filterArgs)
	if err != nil {
		return statusResult{}, err
	}
	result := statusResult{Claims: []report.Row{}}
	for _, store := range slices.Backward(c.stores.Stores) {
		rows, err := report.Status(ctx, store, args.Holder, resources...)
		if err != nil {
			return statusResult{}, err
		}
		result.Claims = append(result.Claims, rows...)
	}
	return result, nil
}
