package storedir

// Share has nothing to do on Windows, where a new entry inherits its directory's access list.
func Share(string) {}
