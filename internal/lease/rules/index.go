package rules

import "strings"

// An Index finds the keys that overlap a given one, in time that does not grow
// with the number of keys that do not. Each key belongs to an owner of type T.
type Index[T comparable] struct {
	locks  map[string]*entry[T]
	inodes map[Inode]*entry[T]
	// The tree is of folded names, so that it also brings together keys that
	// disagree about folding. Overlaps has the last word.
	root node[T]
}

// An entry is a list of the keys filed under one name.
type entry[T comparable] struct {
	key   *Key
	owner T
	next  *entry[T]
}

type node[T comparable] struct {
	entries  *entry[T]
	children map[string]*node[T]
}

// NewIndex returns an empty Index for about size keys.
func NewIndex[T comparable](size int) *Index[T] {
	return &Index[T]{locks: make(map[string]*entry[T], size), inodes: map[Inode]*entry[T]{}}
}

// treePath returns the names that lead to a key's node. A name made only of
// invisible marks folds to nothing, and has no node.
func treePath(key *Key) []string {
	return strings.FieldsFunc(FoldCase(key.Name), func(r rune) bool { return r == '/' })
}

func (k *Key) hasInode() bool { return k.Inode != Inode{} }

// Add files keys, which must not change while they are in the Index.
func (x *Index[T]) Add(keys []Key, owner T) {
	for i := range keys {
		key := &keys[i]
		if key.Kind != KindFile {
			x.locks[key.Name] = &entry[T]{key, owner, x.locks[key.Name]}
			continue
		}
		if key.hasInode() {
			x.inodes[key.Inode] = &entry[T]{key, owner, x.inodes[key.Inode]}
		}
		n := &x.root
		for _, name := range treePath(key) {
			n = n.child(name)
		}
		n.entries = &entry[T]{key, owner, n.entries}
	}
}

func (n *node[T]) child(name string) *node[T] {
	child := n.children[name]
	if child == nil {
		child = new(node[T])
		if n.children == nil {
			n.children = map[string]*node[T]{}
		}
		n.children[name] = child
	}
	return child
}

// Remove undoes Add.
func (x *Index[T]) Remove(keys []Key, owner T) {
	for i := range keys {
		key := &keys[i]
		if key.Kind != KindFile {
			unfile(x.locks, key.Name, owner)
			continue
		}
		if key.hasInode() {
			unfile(x.inodes, key.Inode, owner)
		}
		x.root.remove(treePath(key), owner)
	}
}

func unfile[K, T comparable](lists map[K]*entry[T], name K, owner T) {
	if rest := lists[name].without(owner); rest != nil {
		lists[name] = rest
	} else {
		delete(lists, name)
	}
}

func (e *entry[T]) without(owner T) *entry[T] {
	switch {
	case e == nil:
		return nil
	case e.owner == owner:
		return e.next
	}
	e.next = e.next.without(owner)
	return e
}

// remove reports whether n is left empty.
func (n *node[T]) remove(path []string, owner T) bool {
	if len(path) == 0 {
		n.entries = n.entries.without(owner)
	} else if child := n.children[path[0]]; child != nil && child.remove(path[1:], owner) {
		delete(n.children, path[0])
	}
	return n.entries == nil && len(n.children) == 0
}

// Visit calls found, at least once, with the owner of each key that overlaps key.
// If found returns false, Visit stops and does too.
func (x *Index[T]) Visit(key *Key, found func(T) bool) bool {
	if key.Kind != KindFile {
		return x.locks[key.Name].visit(key, found)
	}
	if key.hasInode() && !x.inodes[key.Inode].visit(key, found) {
		return false
	}
	n := &x.root
	for _, name := range treePath(key) {
		if !n.entries.visit(key, found) {
			return false
		}
		n = n.children[name]
		if n == nil {
			return true
		}
	}
	return n.visitAll(key, found)
}

func (n *node[T]) visitAll(key *Key, found func(T) bool) bool {
	for _, child := range n.children {
		if !child.visitAll(key, found) {
			return false
		}
	}
	return n.entries.visit(key, found)
}

func (e *entry[T]) visit(key *Key, found func(T) bool) bool {
	for ; e != nil; e = e.next {
		if Overlaps(*e.key, *key) && !found(e.owner) {
			return false
		}
	}
	return true
}
