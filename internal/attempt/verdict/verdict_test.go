package verdict

import (
	"fmt"
	"go/parser"
	"go/token"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// A change is one way in which an observation differs from that of a plain success.
type change func(*Observation)

// success is a command that exited with 0 and left nothing, whose fence is now closed.
func success(changes ...change) Observation {
	setup := &journal.Setup{About: &journal.About{}}
	o := Observation{Fence: FenceClosed, Boot: "now", Records: journal.Records{
		Identity: &journal.Identity{Setup: setup}, Workspace: &journal.Workspace{},
		Exit: &journal.Exit{Status: new(0), OwnAccord: true, Drained: true},
	}}
	for _, change := range changes {
		change(&o)
	}
	return o
}

func fence(f Fence) change         { return func(o *Observation) { o.Fence = f } }
func exit(e journal.Exit) change   { return func(o *Observation) { o.Records.Exit = &e } }
func proof(p journal.Proof) change { return func(o *Observation) { o.Records.Proof = &p } }

// keeperDied leaves no exit on record, so a search has to tell.
func keeperDied(found Tree) change {
	return func(o *Observation) { o.Records.Exit, o.Tree = nil, found }
}

func controllerSays(cause Cause) change {
	return func(o *Observation) { o.ByController, o.Interruption = true, cause }
}

func neverStarted(o *Observation) { o.Records.Workspace = nil }
func isolated(o *Observation)     { o.Records.Setup().Marks.Isolated = true }
func lenient(o *Observation)      { o.AcceptHolders = true }

func publishes(o *Observation) {
	o.Records.Setup().Publish = &journal.Target{Boot: "now"}
	o.Records.Exit.OwnAccord, o.Records.Exit.ToPublish = false, true
}

// covered gives the attempt a cover, which has seen this.
func covered(seen Outside) change {
	return func(o *Observation) { o.Records.Setup().About.Covers, o.Outside = []journal.Cover{{Name: "db"}}, seen }
}

func swept(o *Observation) {
	o.Records.Swept = &journal.Swept{Work: []journal.Leftover{{Command: "container job"}}}
}

func staged(o *Observation) {
	o.Records.Proof = &journal.Proof{State: journal.Publishing, Basis: "tree", ExitCode: new(0), Output: &journal.Output{}}
}

func TestDecide(t *testing.T) {
	leftovers := []journal.Leftover{{Pid: 7, Command: "xz"}}
	for _, c := range []struct {
		name string
		seen Observation
		want string // the state, the proof and the cause
	}{
		{"exit with 0", success(), "finished tree "},
		{"exit with 3", success(exit(journal.Exit{Status: new(3), OwnAccord: true, Drained: true})), "finished tree "},
		{"isolated", success(isolated), "finished namespace "},
		{"only read", success(fence(FenceNotTried)), "open  "},
		{"fence held", success(fence(FenceHeld)), "held  "},
		{"fence unusable", success(fence(FenceUnusable)), "unresolved  "},
		{"fence renumbered", success(fence(FenceRenumbered)), "finished reboot "},

		{"a cover that was not asked", success(covered(OutsideUnknown)), "unresolved  "},
		{"a cover that was not asked, after a reboot", success(covered(OutsideUnknown), keeperDied(TreeRebooted)), "unresolved  "},
		{"covered work is left", success(covered(OutsideAtWork)), "held  "},
		{"covered work is gone", success(covered(OutsideGone)), "finished tree "},
		{"exit with 0, and covered work had to be stopped", success(covered(OutsideGone), swept), "interrupted tree leftovers"},
		{"the same, where that is allowed", success(covered(OutsideGone), swept, func(o *Observation) { o.Records.Setup().About.MayLeaveWork = true }), "finished tree "},
		{"the same after a failure, which may be retried", success(covered(OutsideGone), swept, exit(journal.Exit{Status: new(1), OwnAccord: true, Drained: true})), "finished tree "},
		{"covered work is gone, but not the tree", success(covered(OutsideGone), keeperDied(TreeAlive)), "held  "},
		{"a cover, but no command", success(covered(OutsideUnknown), neverStarted), "aborted tree "},

		{"exit with 0 after TERM", success(exit(journal.Exit{Status: new(0), Drained: true, Cause: "signal"})), "interrupted tree signal"},
		{"TERM that only the controller saw", success(controllerSays(CauseSignal)), "interrupted tree signal"},
		{"stopped by another process", success(exit(journal.Exit{}), func(o *Observation) { o.Tree = TreeNotFound }), "interrupted scan killed"},
		{"failed stream", success(exit(journal.Exit{Status: new(143), Drained: true, Cause: "cancelled"}), controllerSays(CauseIO)), "interrupted tree io"},
		{"the keeper's cause comes first", success(exit(journal.Exit{Status: new(143), Drained: true, Cause: "timeout"}), controllerSays(CauseSignal)), "interrupted tree timeout"},
		{"streams never confirmed", success(exit(journal.Exit{Status: new(0), Drained: true, ToConfirm: true})), "interrupted tree io"},

		{"survivor", success(keeperDied(TreeAlive)), "held  "},
		{"survivor, though lenient", success(keeperDied(TreeAlive), lenient), "held  "},
		{"failed search, though lenient", success(keeperDied(TreeUnknown), lenient), "unresolved  "},
		{"empty scan", success(keeperDied(TreeNotFound)), "interrupted scan crash"},
		{"empty control group", success(keeperDied(TreeCgroupEmpty)), "interrupted cgroup crash"},
		{"empty scan, isolated", success(keeperDied(TreeNotFound), isolated), "interrupted namespace crash"},
		{"reboot", success(keeperDied(TreeRebooted)), "interrupted reboot reboot"},
		{"container ended", success(keeperDied(TreeContainerEnded)), "interrupted namespace crash"},
		{"out of sight", success(keeperDied(TreeOutOfSight)), "unresolved  "},
		{"out of sight, lenient", success(keeperDied(TreeOutOfSight), lenient), "interrupted holders crash"},

		{"no workspace", success(keeperDied(TreeOutOfSight), neverStarted), "aborted tree "},
		{"no workspace, but a keeper", success(keeperDied(TreeAlive), neverStarted), "held  "},
		{"no fence", Observation{Fence: FenceClosed, Records: journal.Records{Identity: &journal.Identity{}}}, "aborted tree "},

		{"to publish", success(publishes), "publishing tree "},
		{"to publish, but interrupted", success(publishes, controllerSays(CauseSignal)), "interrupted tree signal"},
		{"to publish, leftovers stopped", success(publishes, func(o *Observation) { o.Records.Exit.Stopped = leftovers }), "interrupted tree unpublished"},
		{"to publish, leftover failed", success(publishes, func(o *Observation) { o.Records.Exit.LeftoverFailure = 1 }), "interrupted tree unpublished"},
		{"to publish, output still open", success(publishes, func(o *Observation) { o.Records.Exit.OutputCut = true }), "interrupted tree unpublished"},
		{"to publish, after a reboot", success(publishes, func(o *Observation) { o.Boot = "later" }), "interrupted tree unpublished"},
		{"to publish, holders", success(publishes, lenient, func(o *Observation) { o.Records.Exit.Drained, o.Tree = false, TreeOutOfSight }), "interrupted holders unpublished"},
		{"staged", success(publishes, staged), "publishing tree "},
		{"published", success(publishes, staged, func(o *Observation) { o.Publication = &journal.Publication{} }), "finished tree "},
		{"refused", success(publishes, staged, func(o *Observation) { o.Publication = &journal.Publication{Refusal: "no"} }), "interrupted tree unpublished"},

		{"a recorded verdict stands", success(proof(journal.Proof{State: "interrupted", Basis: "scan", Cause: "timeout"})), "interrupted scan timeout"},
		{"a later version's verdict", success(proof(journal.Proof{State: "paused", Basis: "tree"})), "unresolved  "},
		{"finished with no status", success(proof(journal.Proof{State: "finished", Basis: "tree"})), "unresolved  "},
		{"abandoned", success(func(o *Observation) { o.Records.Abandoned = &journal.Abandoned{} }), "abandoned  "},
		{"collected", success(fence(FenceCollected)), "finished tree "},
		{"collected, not drained", success(fence(FenceCollected), func(o *Observation) { o.Records.Exit.Drained = false }), "interrupted  "},
		{"collected, to publish", success(fence(FenceCollected), publishes), "interrupted tree "},
		{"expired", Observation{Expired: true}, "interrupted expired expired"},
	} {
		v := Decide(c.seen)
		require.Equal(t, c.want, fmt.Sprintf("%s %s %s", v.State, v.Proof, v.Cause), c.name)
	}
}

// Whatever else is seen, nothing is settled while its fence is open or a process of it is found.
func TestNothingThatCanWriteIsSettled(t *testing.T) {
	for f := FenceNotTried; f <= FenceUnusable; f++ {
		for tree := TreeUnknown; tree <= TreeOutOfSight; tree++ {
			for _, other := range []change{lenient, isolated, neverStarted, controllerSays(CauseSignal)} {
				v := Decide(success(fence(f), keeperDied(tree), other))
				canWrite := f == FenceNotTried || f == FenceHeld || f == FenceUnusable || f == FenceClosed && (tree == TreeAlive || tree == TreeUnknown)
				require.False(t, canWrite && (v.Settled() || v.Proof != ""), "fence %d, tree %d: %+v", f, tree, v)
				require.False(t, v.Succeeded(), "no exit is on record")
			}
		}
	}
}

func TestMayRetry(t *testing.T) {
	interrupted := func(cause Cause) Verdict { return Verdict{State: Interrupted, Cause: cause} }
	failed := Verdict{State: Finished, ExitCode: new(1)}
	for _, c := range []struct {
		v Verdict
		// The answers with no signal, and after one such as USR1.
		plain, afterOtherSignal bool
	}{
		{failed, true, true},
		{Verdict{State: Finished, ExitCode: new(0)}, false, false},
		{interrupted(CauseTimeout), true, true}, {interrupted(CauseUnpublished), true, true},
		{interrupted(CauseSignal), true, false}, {interrupted(CauseCrash), true, false}, {interrupted(CauseExpired), true, false},
		{interrupted(CauseKilled), false, false}, {interrupted(CauseCancelled), false, false},
		{interrupted(CauseIO), false, false}, {interrupted(CauseLeftovers), false, false},
		{Verdict{State: Aborted}, false, false}, {Verdict{State: Abandoned}, false, false}, {Verdict{State: Open}, false, false},
		{Verdict{State: Held, ExitCode: new(1)}, false, false}, {Verdict{State: Unresolved, ExitCode: new(1)}, false, false},
	} {
		require.Equal(t, c.plain, c.v.MayRetry(Signals{}), "%+v", c.v)
		require.Equal(t, c.afterOtherSignal, c.v.MayRetry(Signals{MayHaveKilled: true}), "%+v", c.v)
		require.False(t, c.v.MayRetry(Signals{AskedToEnd: true}), "%+v", c.v)
	}
}

func TestTheVerdictImportsNothingThatCouldLookAround(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "verdict.go", nil, parser.ImportsOnly)
	require.NoError(t, err)
	for _, imported := range file.Imports {
		require.Regexp(t, `^"(cmp|fmt|strings|.*/internal/attempt/journal)"$`, imported.Path.Value)
	}
}
