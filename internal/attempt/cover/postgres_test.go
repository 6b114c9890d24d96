package cover

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePasswordIsTakenOutOfAURL(t *testing.T) {
	for address, want := range map[string][2]string{
		"postgres://":                                   {"postgres://", ""},
		"postgresql:///app?host=/run/postgresql":        {"postgresql:///app?host=/run/postgresql", ""},
		"postgres://app:a%40b+c@db:5433/app":            {"postgres://app@db:5433/app", "a@b+c"},
		"postgres://app:what?#@[::1]:1,db:2/app":        {"postgres://app@[::1]:1,db:2/app", "what?#"},
		"postgres://:pw@db":                             {"postgres://db", "pw"},
		"postgres://db/app?password=pw&sslmode=require": {"postgres://db/app?sslmode=require", "pw"},
		"postgres://db?pass%77ord=p@w":                  {"postgres://db", "p@w"},
	} {
		rest, password, err := splitPassword(address)
		require.NoError(t, err, address)
		require.Equal(t, want, [2]string{rest, password}, address)
	}
}

func TestAURLInWhichAPasswordCouldHideIsRefusedUnshown(t *testing.T) {
	for _, address := range []string{
		"host=db password=hunter2", "app:hunter2@db", "postgres://app:hunter2", "postgres://app:hun/ter2@db", "postgres://app:hun@ter2@db",
		"postgres://app:hunter2%@db", "postgres://app:hunter2%00@db", "postgres://db?sslpassword=hunter2", "postgres://db?PASSWORD=hunter2",
		"postgres://app:hunter2@db\r",
	} {
		_, _, err := splitPassword(address)
		require.Error(t, err, address)
		require.NotContains(t, err.Error(), "ter2")
	}
}
