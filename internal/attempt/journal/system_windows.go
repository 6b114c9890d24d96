package journal

func announcePreparation(string) (done func()) { return func() {} }

// AwaitPreparation has nobody to wait for: Windows has no fences to prepare.
func (Attempt) AwaitPreparation() {}

// VolumeIsFull is false, since no attempt runs on Windows.
func VolumeIsFull(string) bool { return false }
