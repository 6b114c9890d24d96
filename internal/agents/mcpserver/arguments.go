package mcpserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/strictjson"
)

// decodeArguments checks a call's arguments against their schema, and fills in into.
//
// Clients and models bend the schema in ways that leave the meaning plain, which
// the SDK's validation would refuse: a number, boolean, object or list inside a
// string, 17.0 for 17, one item for a list, and null, "" or {} for an argument that is left
// out. Anything else is refused in words that a model can act on.
func decodeArguments[T any](raw json.RawMessage, schema *jsonschema.Schema, into *T) error {
	if absent(raw, schema) {
		raw = []byte("{}")
	}
	plain, err := conform("", raw, schema)
	if err == nil {
		err = json.Unmarshal(plain, into)
	}
	if err != nil {
		return service.Invalid(err)
	}
	return nil
}

// conform converts a JSON value to the form that its schema asks for, or says why it cannot.
func conform(name string, raw []byte, schema *jsonschema.Schema) ([]byte, error) {
	if schema.Type == "string" {
		return raw, checkString(name, raw, schema)
	}
	// The check of the whole message counted this string as one part, so check what it holds.
	if raw[0] == '"' {
		raw = unwrap(raw)
		if err := checkSize(name, raw, true); err != nil {
			return nil, err
		}
	}
	switch schema.Type {
	case "object":
		return conformObject(name, raw, schema)
	case "array":
		return conformArray(name, raw, schema)
	case "boolean":
		return conformBoolean(name, raw)
	}
	return conformInteger(name, raw, schema)
}

// unwrap returns the text of a JSON string, and any other value as it is.
func unwrap(raw []byte) []byte {
	var text string
	if len(raw) == 0 || raw[0] != '"' || json.Unmarshal(raw, &text) != nil {
		return raw
	}
	return []byte(strings.TrimSpace(text))
}

// absent reports whether a value means that the argument was left out. An empty string means that
// too, except where a string is wanted.
func absent(raw []byte, schema *jsonschema.Schema) bool {
	if schema.Type != "string" {
		raw = unwrap(raw)
	}
	return len(raw) == 0 || string(raw) == "null" || schema.Type == "object" && string(raw) == "{}"
}

func conformObject(name string, raw []byte, schema *jsonschema.Schema) ([]byte, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(raw, &fields) != nil || fields == nil {
		if name == "" {
			return nil, fmt.Errorf("the arguments must be a JSON object, not %s", excerpt(raw))
		}
		return nil, fmt.Errorf("%s must be an object such as %s, not %s", name, resourceExample, excerpt(raw))
	}
	if name != "" {
		name += "."
	}
	// A misspelt argument must not fall back on its default.
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if schema.Properties[key] == nil && schema.AdditionalProperties != nil {
			return nil, fmt.Errorf("%s is unknown; the names to use there are %s", quote(name+key), strings.Join(schema.PropertyOrder, ", "))
		}
	}
	var members [][]byte
	for _, key := range schema.PropertyOrder {
		value, property := []byte(fields[key]), schema.Properties[key]
		if absent(value, property) {
			if slices.Contains(schema.Required, key) {
				return nil, fmt.Errorf("%s is missing", name+key)
			}
			value = property.Default
			if value == nil {
				continue
			}
		}
		value, err := conform(name+key, value, property)
		if err != nil {
			return nil, err
		}
		members = append(members, fmt.Appendf(nil, "%q:%s", key, value))
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}

func conformArray(name string, raw []byte, schema *jsonschema.Schema) ([]byte, error) {
	var items []json.RawMessage
	if bytes.HasPrefix(raw, []byte("{")) {
		items = append(items, raw)
	} else if json.Unmarshal(raw, &items) != nil {
		return nil, fmt.Errorf("%s must be a list such as [%s], not %s", name, resourceExample, excerpt(raw))
	}
	if len(items) > maxResources {
		return nil, errTooManyResources
	}
	for i := range items {
		var err error
		if items[i], err = conform(fmt.Sprintf("%s[%d]", name, i), items[i], schema.Items); err != nil {
			return nil, err
		}
	}
	return json.Marshal(items)
}

// conformBoolean also takes "True", as Python writes it.
func conformBoolean(name string, raw []byte) ([]byte, error) {
	for _, word := range []string{"true", "false"} {
		if bytes.EqualFold(raw, []byte(word)) {
			return []byte(word), nil
		}
	}
	return nil, fmt.Errorf("%s must be true or false, not %s", name, excerpt(raw))
}

func conformInteger(name string, raw []byte, schema *jsonschema.Schema) ([]byte, error) {
	if n, ok := wholeNumber(raw); ok && float64(n) >= *schema.Minimum && (schema.Maximum == nil || float64(n) <= *schema.Maximum) {
		return strconv.AppendInt(nil, n, 10), nil
	}
	if schema.Maximum == nil {
		return nil, fmt.Errorf("%s must be the whole number that claim returned, not %s", name, excerpt(raw))
	}
	var unit string
	if strings.HasSuffix(name, "Ms") {
		unit = " of milliseconds"
	}
	return nil, fmt.Errorf("%s must be a whole number%s from %.0f to %.0f, not %s", name, unit, *schema.Minimum, *schema.Maximum, excerpt(raw))
}

// wholeNumber reads a JSON number that is exactly an integer below 2^53, such as 17.0
// or 1.7e1. It compares the digits, because parsing may round a fraction away.
func wholeNumber(raw []byte) (int64, bool) {
	var n float64
	if len(raw) > 64 || json.Unmarshal(raw, &n) != nil || math.Abs(n) >= 1<<53 {
		return 0, false
	}
	digits, _, _ := strings.Cut(strings.ToLower(strings.Replace(string(raw), ".", "", 1)), "e")
	return int64(n), strings.Trim(digits, "-0") == strings.Trim(strconv.FormatInt(int64(n), 10), "-0")
}

func checkString(name string, raw []byte, schema *jsonschema.Schema) error {
	// Convert nothing to a string. A client that parsed the content as JSON has already lost the
	// exact bytes.
	if raw[0] != '"' {
		return fmt.Errorf("%s must be a string, not %s", name, excerpt(raw))
	}
	// encoding/json would put U+FFFD in the place of what it cannot decode. The
	// strict reader is slow on large content, so it sees only what may be at fault.
	var text string
	suspect := !utf8.Valid(raw) || bytes.Contains(raw, []byte(`\ud`)) || bytes.Contains(raw, []byte(`\uD`))
	if suspect && strictjson.Decode(slices.Concat([]byte(`{"text":`), raw, []byte("}")), strictjson.String("text", &text)) != nil {
		return fmt.Errorf("%s is not valid Unicode: it has half of a surrogate pair, or bytes that are not UTF-8", name)
	}
	if schema.Enum != nil && (json.Unmarshal(raw, &text) != nil || !slices.Contains(schema.Enum, any(text))) {
		allowed, _ := json.Marshal(schema.Enum)
		return fmt.Errorf("%s must be one of %s, not %s", name, allowed, quote(text))
	}
	return nil
}

// excerpt shows the start of a value that was refused.
func excerpt(raw []byte) string {
	const most = 60
	if len(raw) > most {
		raw = append(raw[:most:most], "..."...)
	}
	if bytes.ContainsFunc(raw, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(string(raw))
	}
	return "`" + string(raw) + "`"
}
