package health

import "io/fs"

func roomOf(info fs.FileInfo) (bytes int64, device uint64) { return info.Size(), 0 }
