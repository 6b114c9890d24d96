package mcpserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// smallJSON is a size up to which any JSON is cheap to parse.
	smallJSON = 1 << 20
	// maxJSONParts bounds the keys, values and brackets of larger JSON, each of which
	// takes far more memory once it is parsed. The largest claim has about 6,000.
	maxJSONParts = 100_000
)

var (
	errTooManyResources = fmt.Errorf("resources has at least %d items, and the limit is %d; claim their directory instead", maxResources+1, maxResources)
	errTooManyParts     = fmt.Errorf("the message has more than %d keys, values and brackets", maxJSONParts)
	errLongText         = errors.New("only write's content may have more than 1 MiB")
)

// checkSize refuses large JSON that would be costly to parse: it has too many resources or
// parts, or a huge argument other than content. It reads no further than it must to see that.
// The text is the value of the given key, or a whole message if that is "". Whether it is
// well-formed is left to the parser.
func checkSize(key string, text []byte, inArguments bool) error {
	if len(text) <= smallJSON {
		return nil
	}
	w := sizeCheck{decoder: json.NewDecoder(bytes.NewReader(text))}
	w.decoder.UseNumber()
	if err := w.value(key, inArguments); !errors.Is(err, errNotJSON) {
		return err
	}
	return nil
}

var errNotJSON = errors.New("not JSON")

// A sizeCheck goes through JSON one part at a time, and keeps none of them.
type sizeCheck struct {
	decoder *json.Decoder
	parts   int
}

func (w *sizeCheck) next() (json.Token, error) {
	if w.parts++; w.parts > maxJSONParts {
		return nil, errTooManyParts
	}
	part, err := w.decoder.Token()
	if err != nil {
		return nil, errNotJSON
	}
	return part, nil
}

// value checks the next value, which belongs to key, or to a list if that is "".
func (w *sizeCheck) value(key string, inArguments bool) error {
	part, err := w.next()
	inArguments = inArguments || key == "arguments"
	switch part := part.(type) {
	case string:
		return checkText(key, part, inArguments)
	case json.Delim:
		return w.members(key, part == '{', inArguments)
	}
	return err
}

// members checks the rest of an object or a list that has just been opened.
func (w *sizeCheck) members(key string, isObject, inArguments bool) error {
	for n := 1; w.decoder.More(); n++ {
		var member string
		if isObject {
			part, err := w.next()
			member, _ = part.(string)
			if err = cmp.Or(err, checkText("", member, inArguments)); err != nil {
				return err
			}
		} else if key == "resources" && n > maxResources {
			return errTooManyResources
		}
		if err := w.value(member, inArguments); err != nil {
			return err
		}
	}
	_, err := w.next()
	return err
}

func checkText(key, text string, inArguments bool) error {
	switch {
	case len(text) <= smallJSON || !inArguments || key == "content":
		return nil
	case key == "arguments" || key == "resources":
		return checkSize(key, []byte(text), true) // Some clients send these values inside a string.
	}
	return fmt.Errorf("%s has %d bytes, and %w", quote(cmp.Or(key, "a string")), len(text), errLongText)
}
