package mcpserver

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// filterArgs narrow a list of claims or events.
type filterArgs struct {
	Resource  resourceArg   `json:"resource,omitzero" jsonschema:"Optional: list only what overlaps this."`
	Resources []resourceArg `json:"resources,omitempty" jsonschema:"Optional: list only what overlaps one of these."`
	Holder    string        `json:"holder,omitempty" jsonschema:"Optional: list only what belongs to this holder."`
}

func (a filterArgs) common() commonArgs {
	return commonArgs{resources: append(a.Resources, a.Resource)}
}

type statusArgs struct{ filterArgs }

func (a statusArgs) common() commonArgs {
	return commonArgs{resources: a.filterArgs.common().resources, ignoresUnknown: true}
}

type statusResult struct {
	Claims []service.Row `json:"claims" jsonschema:"One entry for each claimed resource, oldest claim first."`
}

func (s *server) status(ctx context.Context, c call, args statusArgs) (statusResult, error) {
	result := statusResult{Claims: []service.Row{}}
	for _, store := range slices.Backward(c.stores.Stores) {
		rows, err := store.Rows(ctx, args.Holder, c.resources...)
		if err != nil {
			return statusResult{}, err
		}
		result.Claims = append(result.Claims, rows...)
	}
	return result, nil
}

type historyArgs struct {
	filterArgs
	SinceMs historySpan `json:"sinceMs,omitempty" jsonschema:"Optional: list only the events of the last so many milliseconds."`
	Limit   eventCount  `json:"limit,omitempty" jsonschema:"The most events to list. The latest are kept."`
}

type historyResult struct {
	Events  []service.EventJSON `json:"events" jsonschema:"What happened, oldest first."`
	Omitted int                 `json:"omitted,omitempty" jsonschema:"How many earlier events the limit left out."`
}

func (s *server) history(ctx context.Context, c call, args historyArgs) (historyResult, error) {
	filter := service.HistoryFilter{Resources: c.resources, Holder: args.Holder}
	if args.SinceMs > 0 {
		filter.Since = time.Now().Add(-millis(args.SinceMs))
	}
	var events []service.Event
	for _, store := range slices.Backward(c.stores.Stores) {
		found, err := store.History(ctx, filter)
		if err != nil {
			return historyResult{}, err
		}
		events = append(events, found...)
	}
	result := historyResult{Events: []service.EventJSON{}, Omitted: max(len(events)-int(args.Limit), 0)}
	for _, e := range events[result.Omitted:] {
		result.Events = append(result.Events, *e.JSON())
	}
	return result, nil
}
