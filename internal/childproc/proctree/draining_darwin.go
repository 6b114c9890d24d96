package proctree

// No keeper can copy connections here, so a stop freezes a tree only to kill it.

const copiesConnections = false

func awaitFrozen([]Process) {}

type thaw struct{}

func (*thaw) add(Process) {}
func (*thaw) cancel()     {}
