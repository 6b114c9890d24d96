package report

import (
	"iter"
	"runtime"
	"slices"
	"sync"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// Gather returns what read gives for each item, in order. Reading records is work for the processor, so
// several items are read at once.
func Gather[Item, Result any](items []Item, read func(Item) Result) []Result {
	results, workers := make([]Result, len(items)), min(runtime.GOMAXPROCS(0), len(items))
	work := func(first int) {
		for i := first; i < len(items); i += workers {
			results[i] = read(items[i])
		}
	}
	var others sync.WaitGroup
	for first := 1; first < workers; first++ {
		others.Go(func() { work(first) })
	}
	work(0)
	others.Wait()
	return results
}

// NewestFirst yields a run's attempts in the journal, and reads each only when it is asked for. A run that
// cannot be listed is one unresolved report, with epoch 0.
func NewestFirst(run journal.Run) iter.Seq[Report] {
	return func(yield func(Report) bool) {
		epochs, err := run.Epochs()
		for _, epoch := range slices.Backward(epochs) {
			if r := Read(run.Attempt(epoch)); !r.Gone() && !yield(r) {
				return
			}
		}
		if err != nil {
			yield(Report{RunID: run.ID}.Unresolved(err))
		}
	}
}
