package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// maxBrackets bounds the brackets of a config, because the parser recurses on them.
const maxBrackets = 100_000

// editJSON applies change to a JSON text, which may have comments and trailing commas.
// Every byte that change does not touch is kept. The result is empty if change leaves
// nothing but the outer braces.
func editJSON(text string, change func(root node) error) (string, error) {
	root, err := parseJSON(text)
	if err != nil {
		return "", err
	}
	before := root.value.String()
	if err := change(root); err != nil {
		return "", err
	}
	switch result := root.value.String(); {
	case result == before:
		return text, nil
	case strings.TrimSpace(result) == "{}":
		return "", nil
	default:
		return result, nil
	}
}

// parseJSON takes a blank text for an empty object.
func parseJSON(text string) (node, error) {
	if strings.TrimSpace(text) == "" {
		text = "{}\n"
	}
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return node{}, fmt.Errorf("it has more than %d objects and lists", maxBrackets)
	}
	value, err := hujson.Parse([]byte(text))
	if err != nil {
		return node{}, fmt.Errorf("it is not valid JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	root := node{value: &value, layout: &layout{newline: newlineOf(text), step: "  "}}
	if root.object() == nil {
		return node{}, errors.New("it is not a JSON object")
	}
	if members := root.object().Members; len(members) > 0 {
		if indent, ownLine := indentOf(members[0].Name.BeforeExtra); ownLine {
			root.layout.step = indent
		}
		root.inline = !strings.Contains(strings.TrimSpace(text), "\n")
	}
	return root, nil
}

// parsed returns the object in a file's content, or a node without a value.
func parsed(content string) node {
	root, _ := parseJSON(strings.TrimPrefix(content, byteOrderMark))
	return root
}

// A layout is how a file's author lays out JSON.
type layout struct{ newline, step string }

// A node is a value in a file that is being edited. It becomes invalid when its parent gains an
// item, or loses an earlier one.
type node struct {
	value  *hujson.Value
	layout *layout
	// indent is that of the line on which the value starts.
	indent string
	// inline is set for a value that shares its line with its neighbours.
	inline bool
}

func (n node) object() *hujson.Object {
	if n.value == nil {
		return nil
	}
	object, _ := n.value.Value.(*hujson.Object)
	return object
}

func (n node) list() *hujson.Array {
	if n.value == nil {
		return nil
	}
	list, _ := n.value.Value.(*hujson.Array)
	return list
}

// text returns the string that n is, or "".
func (n node) text() string {
	if n.value == nil || n.value.Value.Kind() != '"' {
		return ""
	}
	literal, _ := n.value.Value.(hujson.Literal)
	return literal.String()
}

// is reports whether n means the same as a JSON text. Agents and formatters rewrite
// configs, with other escapes and with the keys in another order.
func (n node) is(text string) bool {
	if n.value == nil {
		return false
	}
	bare := n.value.Clone()
	bare.Minimize()
	var got, want any
	return json.Unmarshal(bare.Pack(), &got) == nil && json.Unmarshal([]byte(text), &want) == nil && reflect.DeepEqual(got, want)
}

// An item is a member of an object, or an element of a list.
type item struct {
	// before is the space and the comments that lead up to it.
	before *hujson.Extra
	value  *hujson.Value
}

// items returns what is in an object or a list, and the space before its closing bracket.
func (n node) items() (items []item, closing *hujson.Extra) {
	if object := n.object(); object != nil {
		for i := range object.Members {
			items = append(items, item{&object.Members[i].Name.BeforeExtra, &object.Members[i].Value})
		}
		return items, &object.AfterExtra
	}
	if list := n.list(); list != nil {
		for i := range list.Elements {
			items = append(items, item{&list.Elements[i].BeforeExtra, &list.Elements[i]})
		}
		return items, &list.AfterExtra
	}
	return nil, nil
}

func (n node) children() (children []node) {
	items, _ := n.items()
	for _, it := range items {
		indent, ownLine := indentOf(*it.before)
		children = append(children, node{it.value, n.layout, indent, !ownLine})
	}
	return children
}

// member returns a node without a value if there is no such key. Of two equal keys it
// takes the last, as the agents do.
func (n node) member(key string) node {
	if n.object() != nil {
		for i, member := range slices.Backward(n.object().Members) {
			if (node{value: &member.Name}).text() == key {
				return n.children()[i]
			}
		}
	}
	return node{}
}

// ensure returns the object or the list under key, and first adds it as empty, which is
// "{}" or "[]", if there is none.
func (n node) ensure(key, empty string) (node, error) {
	if n.member(key).value == nil {
		n.add(key, empty)
	}
	child := n.member(key)
	if byte(child.value.Value.Kind()) != empty[0] {
		return node{}, fmt.Errorf("its %q is not of the form %c…%c", key, empty[0], empty[1])
	}
	return child, nil
}

// add appends a compact JSON text to an object, under key, or to a list. It is laid out
// like the item before it.
func (n node) add(key, text string) {
	items, closing := n.items()
	indent, ownLine := n.indent+n.layout.step, !n.inline
	var trailingComma hujson.Extra
	if len(items) > 0 {
		last := items[len(items)-1]
		indent, ownLine = indentOf(*last.before)
		if last.value.AfterExtra != nil {
			trailingComma = hujson.Extra{}
		}
	}
	var before, afterColon hujson.Extra
	if ownLine {
		// A comment at the end of the last line stays on that line.
		comments, lastLine := splitLastLine(*closing)
		if len(lastLine) == 0 && len(items) == 0 {
			lastLine = []byte(n.layout.newline + n.indent)
		}
		before, *closing = slices.Concat(comments, []byte(n.layout.newline+indent)), lastLine
		afterColon = []byte(" ")
		text = strings.ReplaceAll(indentJSON(text, indent, n.layout.step), "\n", n.layout.newline)
	}
	value, _ := hujson.Parse([]byte(text)) // the text is this package's own
	value.AfterExtra = trailingComma
	if object := n.object(); object != nil {
		value.BeforeExtra = afterColon
		name := hujson.Value{BeforeExtra: before, Value: hujson.String(key)}
		object.Members = append(object.Members, hujson.ObjectMember{Name: name, Value: value})
		return
	}
	value.BeforeExtra = before
	n.list().Elements = append(n.list().Elements, value)
}

// remove takes a child out of an object or a list, and keeps the comments around it.
func (n node) remove(child node) {
	items, closing := n.items()
	i := slices.IndexFunc(items, func(it item) bool { return it.value == child.value })
	next := closing
	if i+1 < len(items) {
		next = items[i+1].before
	} else if i > 0 && child.value.AfterExtra == nil {
		// The item before becomes the last, and must not gain a trailing comma.
		previous := items[i-1].value
		*items[i].before, previous.AfterExtra = slices.Concat(previous.AfterExtra, *items[i].before), nil
	} else if i > 0 && items[i-1].value.AfterExtra == nil {
		items[i-1].value.AfterExtra = hujson.Extra{}
	}
	around := slices.Concat(*items[i].before, child.value.AfterExtra)
	comments, lastLine := splitLastLine(around)
	if !bytes.HasPrefix(bytes.TrimLeft(*next, " \t\r"), []byte("\n")) && len(comments) > 0 {
		comments = slices.Concat(comments, lastLine) // a line comment needs its end
	}
	*next = slices.Concat(comments, *next)
	if len(items) == 1 && len(bytes.TrimSpace(*closing)) == 0 {
		*closing = nil
	}
	if object := n.object(); object != nil {
		object.Members = slices.Delete(object.Members, i, i+1)
	} else {
		n.list().Elements = slices.Delete(n.list().Elements, i, i+1)
	}
}

// removeWhere removes the children for which unwanted is true, and reports whether that
// has left n with neither items nor comments.
func (n node) removeWhere(unwanted func(child node) bool) (emptied bool) {
	for _, child := range slices.Backward(n.children()) {
		if unwanted(child) {
			n.remove(child)
			items, closing := n.items()
			emptied = len(items) == 0 && len(*closing) == 0
		}
	}
	return emptied
}

// splitLastLine splits extra before its last line break, if only spaces follow that.
func splitLastLine(extra []byte) (comments, lastLine []byte) {
	rest := bytes.TrimRight(extra, " \t")
	if !bytes.HasSuffix(rest, []byte("\n")) {
		return extra, nil
	}
	cut := len(bytes.TrimSuffix(rest[:len(rest)-1], []byte("\r")))
	return extra[:cut], extra[cut:]
}

// indentOf returns the indent of a value, given what leads up to it.
func indentOf(before []byte) (indent string, ownLine bool) {
	_, lastLine := splitLastLine(before)
	return strings.TrimLeft(string(lastLine), "\r\n"), len(lastLine) > 0
}
