package service

import (
	"context"
	"fmt"
	"slices"
)

// Granter returns the index of the store that granted a token. A project's stores are
// given in order: the one for new claims, and then the former ones. A token that none
// of them knows falls to the first, which will say why it is refused.
func Granter(ctx context.Context, stores []*Store, token Token) int {
	if len(stores) == 1 {
		return 0
	}
	return max(0, slices.IndexFunc(stores, func(store *Store) bool {
		_, err := store.Find(ctx, token)
		return err == nil
	}))
}

// AsNotCovered makes the reason why a file is not its granter's into the refusal of a token.
func AsNotCovered(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the file is %w by this token: %w", ErrNotCovered, err)
}
