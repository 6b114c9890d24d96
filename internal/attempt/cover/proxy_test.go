//go:build unix

package cover

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheProxyLabelsEveryCreationHoweverItIsSent(t *testing.T) {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "got %s", body)
	}))
	defer engine.Close()
	p := Proxy{Network: "tcp", Address: engine.Listener.Addr().String(), Tag: rand.Text()}
	refuse, err := p.Serve(func(string) error { return nil })
	require.NoError(t, err)
	defer refuse()

	post := func(target, body string) string {
		return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: docker\r\nContent-Length: %d\r\n\r\n%s", target, len(body), body)
	}
	const chunked = "POST /containers/create HTTP/1.1\r\nHost: docker\r\nTransfer-Encoding: chunked\r\n\r\n"
	for request, want := range map[string]string{
		post("/v1.41/containers/create?name=x", `{"Labels":null,"N":9007199254740993}`): `got {"Labels":{"TAG":""},"N":9007199254740993}`,
		post("//containers/%63reate", `{"labels":{"a":"b"}}`):                           `got {"Labels":{"a":"b","TAG":""}}`,
		chunked + "1\r\n{\r\nC\r\n\"Image\":\"x\"}\r\n0\r\n\r\n":                        `got {"Image":"x","Labels":{"TAG":""}}`,
		post("/build", "as it is") + post("/containers/create", "{}"):                   "got as it is",
		post("/containers/create", "[]"):                                                "must be a JSON object",
		chunked + "7fffffff\r\n":                                                        "at most 32 MiB",
		"PRI * HTTP/2.0\r\n\r\n":                                                        "must be HTTP/1",
	} {
		conn, err := net.Dial("unix", socketPath(p.Tag))
		require.NoError(t, err)
		_, err = io.WriteString(conn, request)
		require.NoError(t, err)
		answer, _ := io.ReadAll(conn)
		require.NoError(t, conn.Close())
		require.Contains(t, string(answer), strings.Replace(want, "TAG", label(p.Tag), 1), request)
		require.Equal(t, 1, strings.Count(string(answer), "HTTP/1.1 "), "a second request would have no label")
	}
}
