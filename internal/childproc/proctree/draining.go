package proctree

import "slices"

// A keeper copies its tree's connections before the tree is signalled, and then outlives the tree
// until their servers have hung up. See package drain. Whoever stops a tree from outside has two
// duties toward that: to have the keeper make its copies first, and not to kill it while it has any.

// IsKeeper reports whether p is a keeper, or the init of an isolated tree.
func (p Process) IsKeeper() bool { return p.keeper }

// IsDraining reports whether p is a keeper that had copies of connections when it was found.
func (p Process) IsDraining() bool { return p.keeper && p.draining }

// OnlyDraining reports whether all that is left of a tree is keepers, of which one waits for a server.
func OnlyDraining(tree []Process) bool {
	return slices.ContainsFunc(tree, Process.IsDraining) && !slices.ContainsFunc(tree, func(p Process) bool { return !p.keeper })
}
