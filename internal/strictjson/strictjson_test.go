package strictjson

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func decode(data string) (s string, n int, err error) {
	err = Decode([]byte(data), String("s", &s), Int("n", &n))
	return s, n, err
}

func TestAnyOrderSpacingAndEscapeIsRead(t *testing.T) {
	for data, want := range map[string]string{
		`{"s":"a","n":-1}`:                     "a",
		"\n{ \"n\" :\t-1 , \"s\" : \"\" }\r\n": "",
		`{"\u0073":"\ud83d\ude00","n":-1}`:     "😀",
		`{"s":"\\ud800 \ufffd\"","n":-1}`:      "\\ud800 \ufffd\"",
	} {
		s, n, err := decode(data)
		require.NoError(t, err, data)
		require.Equal(t, want, s)
		require.Equal(t, -1, n)
	}
}

var refused = map[string]string{
	``:                                   "not valid JSON",
	`{"s":"a","n":1,}`:                   "not valid JSON",
	`{"s":"a","n":1} 1`:                  "not valid JSON",
	`null`:                               "not an object",
	`["s","a","n",1]`:                    "not an object",
	`{"s":"a"}`:                          `missing field "n"`,
	`{"S":"a","n":1}`:                    `unknown field "S"`,
	`{"s":"a","n":1,"\u001b":0}`:         `unknown field "\x1b"`,
	`{"s":"a","n":1,"\u006e":1}`:         `duplicate field "n"`,
	`{"s":null,"n":1}`:                   `field "s" must be a string`,
	`{"s":"a","n":null}`:                 `field "n" must be an integer`,
	`{"s":"a","n":1e2}`:                  `field "n" must be an integer`,
	`{"s":"a","n":99999999999999999999}`: `field "n" is out of range`,
	"{\"s\":\"\xff\",\"n\":1}":           "not valid UTF-8",
	`{"s":"\ud800","n":1}`:               "surrogate",
	`{"s":"\ude00\ud83d","n":1}`:         "surrogate",
	`{"s":"\ud83d\ude00\ud83d\n","n":1}`: "surrogate",
}

func TestEveryDepartureIsRefusedByName(t *testing.T) {
	for data, why := range refused {
		_, _, err := decode(data)
		require.ErrorContains(t, err, why, data)
	}
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	f.Add(`{"s":"\ud83d\ude00","n":1}`)
	for data := range refused {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		s, n, err := decode(data)
		if err != nil {
			return
		}
		var want struct {
			S string
			N int
		}
		require.NoError(t, json.Unmarshal([]byte(data), &want))
		require.Equal(t, want.S, s)
		require.Equal(t, want.N, n)
	})
}
