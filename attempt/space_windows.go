package attempt

func (*Store) explainFullDisk(r Report) Report { return r }

func (*Store) checkRoom() error { return nil }

func isFull(string) bool { return false }
