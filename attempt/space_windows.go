package attempt

import "github.com/fencepost/fencepost/internal/attempt/journal"

func (*Store) explainFullDisk(r Report) Report { return r }

func (*Store) checkRoom() error { return nil }

func (*Store) purgeLog(journal.Attempt, bool) (string, error) { return "", nil }

func (*Store) explainNoRoom(cause error) error { return cause }

func isFull(string) bool { return false }
