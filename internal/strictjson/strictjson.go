// Package strictjson reads a JSON object whose set of fields is closed.
//
// Keys may come in any order. Missing, unknown, duplicate and wrong-case keys,
// nulls, invalid UTF-8, lone surrogates and trailing data are all refused,
// although encoding/json accepts most of them.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// A Field is one required key, and where its value goes.
type Field struct {
	name string
	set  func(raw []byte) error
}

// String is a field that holds a JSON string.
func String(name string, into *string) Field {
	return Field{name, func(raw []byte) error {
		if raw[0] != '"' {
			return errors.New("must be a string")
		}
		if hasLoneSurrogate(raw) {
			return errors.New("has half of a surrogate pair")
		}
		return json.Unmarshal(raw, into)
	}}
}

// Int is a field that holds a number with no fraction and no exponent.
func Int(name string, into *int) Field {
	return Field{name, func(raw []byte) (err error) {
		if *into, err = strconv.Atoi(string(raw)); errors.Is(err, strconv.ErrRange) {
			return errors.New("is out of range")
		} else if err != nil {
			return errors.New("must be an integer")
		}
		return nil
	}}
}

// Decode reads one object that has exactly the given fields. After an error,
// some of them may have been set.
func Decode(data []byte, fields ...Field) error {
	if !utf8.Valid(data) {
		return errors.New("the JSON is not valid UTF-8")
	}
	// Unlike a Decoder, Unmarshal refuses trailing data and trailing commas.
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	if first, err := dec.Token(); err != nil || first != json.Delim('{') {
		return errors.New("the JSON is not an object")
	}
	seen := make([]bool, len(fields))
	for dec.More() {
		token, err := dec.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		i := slices.IndexFunc(fields, func(f Field) bool { return f.name == key })
		if i < 0 {
			return fmt.Errorf("unknown field %.64q", key)
		}
		if seen[i] {
			return fmt.Errorf("duplicate field %q", key)
		}
		seen[i] = true
		var raw json.RawMessage
		if err := dec.Decode(&raw); err != nil {
			return err
		}
		if err := fields[i].set(raw); err != nil {
			return fmt.Errorf("field %q %w", key, err)
		}
	}
	if i := slices.Index(seen, false); i >= 0 {
		return fmt.Errorf("missing field %q", fields[i].name)
	}
	return nil
}

// hasLoneSurrogate finds the escapes in a well-formed JSON string that
// encoding/json would silently turn into U+FFFD.
func hasLoneSurrogate(s []byte) bool {
	const width = len(`\u0000`)
	for i := 0; i < len(s); i++ {
		if s[i] != '\\' {
			continue
		}
		first := escapedUnit(s[i:])
		if !utf16.IsSurrogate(first) {
			i++ // The escaped byte may be another backslash.
			continue
		}
		if utf16.DecodeRune(first, escapedUnit(s[i+width:])) == utf8.RuneError {
			return true
		}
		i += 2*width - 1
	}
	return false
}

// escapedUnit returns the UTF-16 unit of the \u escape that starts s, or 0.
func escapedUnit(s []byte) rune {
	if !bytes.HasPrefix(s, []byte(`\u`)) {
		return 0
	}
	unit, _ := strconv.ParseUint(string(s[2:6]), 16, 16)
	return rune(unit)
}
