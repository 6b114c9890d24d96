package redact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachFormOfASecretIsHiddenInArgumentsScriptsAndText(t *testing.T) {
	for _, line := range []string{
		"curl¦-su¦me:ZZ¦h", "curl¦-fsSLu¦me:ZZ", "curl¦-sume:ZZ", "curl¦-#u¦me:ZZ", "curl.exe¦-sU¦me:ZZ", "curl¦-sb¦id=ZZ",
		"curl¦-E¦me.pem:ZZ", "curl¦--cert¦me.pem:ZZ", "curl¦--proxy-user=me:ZZ", "curl¦-x¦me:ZZ@proxy:3128",
		"curl¦--oauth2-bearer¦ZZ", "curl¦--oauth2-bearer=ZZ", "x¦--bearer¦ZZ",
		"curl¦-H¦Authorization:Bearer ZZ", "curl¦-Hauthorization:basic ZZ", "curl¦--header=Proxy-Authorization:Basic ZZ",
		"curl¦-H¦Authorization:\tToken ZZ", "curl¦-H¦Cookie:a=1; b=ZZ", "curl¦-H¦X-Mine: Bearer ZZ",
		"git¦-c¦http.extraHeader=Authorization:Basic ZZ",
		"psql¦postgres://u:1/ZZ@h", "psql¦postgres://u:5432/ZZ/@h", "curl¦https://u:1/ZZ@h", "curl¦https://u:1/ZZ@h/@scope",
		"etcdctl¦--user=root:ZZ", "mysql¦-BpZZ", "http¦-a¦me:ZZ", "ldapsearch¦-xw¦ZZ", "smbclient¦-U¦me%ZZ", "zip¦-rP¦ZZ",
		"curl¦https://h/export/zip¦-u¦me:ZZ", "curl¦--proto¦https¦-su¦me:ZZ", "mysql¦-h¦http¦-pZZ", "curl¦https://h/?key=ZZ",
		"aws¦configure¦set¦aws_secret_access_key¦ZZ", "npm¦config¦set¦//r/:_authToken¦ZZ",
		"7z¦a¦-pZZ", "lftp¦-u¦me,ZZ", "openssl¦enc¦-k¦ZZ", "ipmitool¦-P¦ZZ",
	} {
		words := strings.Split(line, "¦")
		for i, word := range words {
			if strings.ContainsAny(word, " \t") {
				words[i] = "'" + word + "'"
			}
		}
		script := strings.Join(words, " ")
		assert.NotContains(t, masked(line), "ZZ")
		assert.NotContains(t, masked("sh¦-c¦true && "+script+" | y"), "ZZ")
		text := Text("running " + script)
		assert.NotContains(t, text, "ZZ")
		assert.Equal(t, text, Text(text), "masking again changes it")
	}
}

func TestWhatOnlyLooksLikeThoseFormsIsKept(t *testing.T) {
	for _, line := range []string{
		"curl¦-sS¦-oout¦h", "curl¦-Xput¦h", "curl¦--cert¦me.pem", "sort¦-su¦file", "mysql¦-uapp¦db",
		"docker¦pull¦alpine:3@sha256:0123", "scp¦a¦me@host:dir", "git¦clone¦git@host:me/x",
	} {
		assert.Equal(t, line, masked(line))
	}
}
