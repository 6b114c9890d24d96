package storedir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// CheckVolume refuses a store whose other users might not see this process's locks and
// appends. It looks at dir, or at the ancestor in which dir would be made. The refusal
// matches [errors.ErrUnsupported].
func CheckVolume(dir string) error {
	for path := dir; ; path = filepath.Dir(path) {
		kind, err := sharedKind(path)
		switch {
		case errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path:
		case err != nil:
			return &fs.PathError{Op: "inspect the volume of", Path: path, Err: err}
		case kind == "":
			return nil
		case kind == sandboxMount:
			return fmt.Errorf("%s is on %s, where other sandboxes and the host do not see its locks; keep the store on a tmpfs or overlay of the sandbox's own, such as /dev/shm, or share locks through etcd: %w",
				dir, kind, errors.ErrUnsupported)
		default:
			return fmt.Errorf("%s is on %s, where locks prove nothing and appends are not atomic; put the store on a local disk: %w", dir, kind, errors.ErrUnsupported)
		}
	}
}

const sandboxMount = "a gVisor sandbox's mount of a host directory"
