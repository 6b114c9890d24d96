package rules

import (
	"slices"
	"strings"
)

// An index finds the grants that overlap a key, in time that does not grow with the number of
// those that do not.
type index struct {
	locks  map[string]entries
	inodes map[Inode]entries
	// root is a tree of paths. Its names are case-folded, so that it also brings together keys
	// that disagree about folding. It may therefore find too much, and Overlaps decides.
	root node
}

// An entry is one key of a grant.
type entry struct {
	key   *Key
	grant *Grant
}

type entries []entry

type node struct {
	entries  entries
	children map[string]*node
}

// newIndex returns an empty index for about size keys.
func newIndex(size int) *index {
	return &index{locks: make(map[string]entries, size), inodes: map[Inode]entries{}}
}

// treePath returns the names that lead to a key's node. A name made only of invisible marks folds
// to nothing, and has no node.
func treePath(key *Key) []string {
	return strings.FieldsFunc(FoldCase(key.Name), func(r rune) bool { return r == '/' })
}

func (x *index) add(g *Grant) {
	for i := range g.Keys {
		key := &g.Keys[i]
		if key.Kind != KindFile {
			x.locks[key.Name] = append(x.locks[key.Name], entry{key, g})
			continue
		}
		if key.hasInode() {
			x.inodes[key.Inode] = append(x.inodes[key.Inode], entry{key, g})
		}
		n := &x.root
		for _, name := range treePath(key) {
			if n.children == nil {
				n.children = map[string]*node{}
			}
			if n.children[name] == nil {
				n.children[name] = new(node)
			}
			n = n.children[name]
		}
		n.entries = append(n.entries, entry{key, g})
	}
}

func (x *index) remove(g *Grant) {
	for i := range g.Keys {
		if key := &g.Keys[i]; key.Kind == KindFile {
			removeFrom(x.inodes, key.Inode, g)
			x.root.remove(treePath(key), g)
		} else {
			removeFrom(x.locks, key.Name, g)
		}
	}
}

func removeFrom[K comparable](lists map[K]entries, name K, g *Grant) {
	if lists[name] = lists[name].without(g); len(lists[name]) == 0 {
		delete(lists, name)
	}
}

func (list entries) without(g *Grant) entries {
	return slices.DeleteFunc(list, func(e entry) bool { return e.grant == g })
}

// remove reports whether n is left empty.
func (n *node) remove(path []string, g *Grant) bool {
	if len(path) == 0 {
		n.entries = n.entries.without(g)
	} else if child := n.children[path[0]]; child != nil && child.remove(path[1:], g) {
		delete(n.children, path[0])
	}
	return len(n.entries)+len(n.children) == 0
}

// visit calls found, at least once, with each grant that overlaps key. If found returns false,
// visit stops and returns false too.
func (x *index) visit(key *Key, found func(*Grant) bool) bool {
	if key.Kind != KindFile {
		return x.locks[key.Name].visit(key, found)
	}
	if !x.inodes[key.Inode].visit(key, found) {
		return false
	}
	n := &x.root
	for _, name := range treePath(key) {
		if !n.entries.visit(key, found) {
			return false
		}
		if n = n.children[name]; n == nil {
			return true
		}
	}
	return n.visitAll(key, found)
}

func (n *node) visitAll(key *Key, found func(*Grant) bool) bool {
	for _, child := range n.children {
		if !child.visitAll(key, found) {
			return false
		}
	}
	return n.entries.visit(key, found)
}

func (list entries) visit(key *Key, found func(*Grant) bool) bool {
	return !slices.ContainsFunc(list, func(e entry) bool { return Overlaps(*e.key, *key) && !found(e.grant) })
}
