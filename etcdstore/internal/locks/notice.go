package locks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

const noticeFormat = "etcd-tree/1"

// A notice tells a host's other users of a tree, whose record is in a directory that they do
// not know. It is no part of the claim, since the claim may be displaced from another host, or
// by a user who cannot stop the tree. Its JSON is a stored format, and its key is
//
//	ROOT:trees/BOOT/TOKEN
type notice struct {
	Format string      `json:"format"`
	Token  rules.Token `json:"token"`
	// Claim is the key of the lease.
	Claim   string          `json:"claim"`
	Granted rules.Scope     `json:"granted"`
	Marks   childproc.Marks `json:"marks"`
	// Dirs has the id of each directory that has had a record of the tree. Whoever removes one has dealt with the tree.
	Dirs []string `json:"dirs"`
}

func (s *Store) noticeKey(boot string, token rules.Token) string {
	return s.cluster.Key("trees", boot, fmt.Sprint(token))
}

func (n notice) put(key string) clientv3.Op {
	value, _ := json.Marshal(n) // none of its fields can fail
	return clientv3.OpPut(key, string(value))
}

func decodeNotice(kv *mvccpb.KeyValue) (n notice, err error) {
	if json.Unmarshal(kv.Value, &n) != nil || n.Format != noticeFormat || n.Claim == "" || !isRandom(n.Marks.ID) || len(n.Granted.Keys) == 0 {
		return n, fmt.Errorf("the key %q in etcd is damaged, or from a later version; upgrade, or delete the key once the command of that token is gone", kv.Key)
	}
	n.Marks.TempDir = "" // What etcd says must not choose a directory to delete.
	return n, nil
}

// idName is that of a symbolic link, whose target is its directory's id.
const idName = "id"

// idOf gives a directory an id if it has none, and returns "" if that fails. Its path would not
// do, since a private mount or a container can have another directory there.
func idOf(dir string) string {
	_ = os.Symlink(rand.Text(), filepath.Join(dir, idName))
	id, _ := os.Readlink(filepath.Join(dir, idName))
	return id
}

// isRandom is false for a mark that bystanders may carry, such as the limit "unlimited".
func isRandom(mark uint64) bool { return mark >= 1<<40 && mark < 1<<63 }

// postNotice is for a holder that confirms its token, as a keeper does after it has recorded
// its tree and before it starts the command. It does nothing if there is no new record.
func (s *Store) postNotice(ctx context.Context, c *claim) error {
	own, ok := s.owned(c.token())
	if !ok || own.posted || !postsNotices() {
		return nil
	}
	dirs, err := s.ownDirs(ctx)
	for _, dir := range dirs {
		record, err := trees.File{Store: dir, Token: c.token()}.Read()
		if err != nil {
			continue
		}
		n := notice{noticeFormat, c.token(), s.key(c), record.Scope(), record.Marks, []string{idOf(dir)}}
		stands := clientv3.Compare(clientv3.CreateRevision(n.Claim), "=", c.created)
		answer, _, err := s.cluster.Commit(ctx, []clientv3.Cmp{stands}, []clientv3.Op{n.put(s.noticeKey(bootclock.System().Boot, n.Token))})
		if err != nil {
			return err
		} else if !answer.Succeeded {
			return stale(n.Token, gone)
		}
		s.notePosted(n.Token)
		break
	}
	return err
}

// postsNotices is false where a tree cannot outlive its keeper, or a host cannot know its own.
func postsNotices() bool { return !childproc.EndsWithKeeper && bootclock.System().Boot != "" }

// heedNotices makes sure that dirs have a record of every tree that may have outlived its lease
// in this boot, and deletes the notices that are no longer needed.
func (s *Store) heedNotices(ctx context.Context, dirs []string) error {
	answer, err := s.cluster.Read(ctx, s.cluster.Key("trees", bootclock.System().Boot)+"/", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	for _, kv := range answer.Kvs {
		if err := s.heed(ctx, kv, dirs); err != nil {
			return err
		}
	}
	for _, dir := range dirs {
		files, _ := trees.List(dir) // The takeover reports one that cannot be read.
		for _, file := range files {
			if record, err := file.Read(); err == nil && record.Marks.BootIsOver() {
				_, _, _ = s.cluster.Commit(ctx, nil, []clientv3.Op{clientv3.OpDelete(s.noticeKey(record.Marks.Boot, file.Token))})
			}
		}
	}
	return nil
}

func (s *Store) heed(ctx context.Context, kv *mvccpb.KeyValue, dirs []string) error {
	n, err := decodeNotice(kv)
	if err != nil {
		return err
	}
	dealtWith := false
	for _, dir := range dirs {
		if _, err := os.Lstat(trees.File{Store: dir, Token: n.Token}.Path()); err == nil {
			return nil
		}
		id, err := os.Readlink(filepath.Join(dir, idName))
		dealtWith = dealtWith || err == nil && slices.Contains(n.Dirs, id)
	}
	// A release removes the claim and the notice at once, so these hold only if there was none.
	key := string(kv.Key)
	orphaned := []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", kv.CreateRevision), clientv3.Compare(clientv3.CreateRevision(n.Claim), "=", 0)}
	if answer, _, err := s.cluster.Commit(ctx, orphaned, nil); err != nil || !answer.Succeeded {
		return err
	}
	alive, unsure := n.Marks.Survivors()
	write := clientv3.OpDelete(key)
	switch {
	case len(alive) == 0 && unsure == nil:
	case len(alive) == 0 && n.Marks.PIDNamespace != childproc.NewMarks().PIDNamespace:
		return nil // Another container counts as another host, unless its processes are seen.
	case !dealtWith:
		dir, err := n.recordIn(dirs)
		if err != nil {
			return err
		}
		n.Dirs = append(n.Dirs, idOf(dir))
		write = n.put(key)
	}
	_, _, err = s.cluster.Commit(ctx, orphaned, []clientv3.Op{write})
	return err
}

// recordIn writes the tree's record in the first of the directories that takes it.
func (n notice) recordIn(dirs []string) (string, error) {
	err := errors.New("there is nowhere to record its processes")
	for _, dir := range dirs {
		if err = (trees.File{Store: dir, Token: n.Token}).Write(n.Granted, n.Marks); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the command of token %d may still run on this host: %w; set XDG_STATE_HOME to a directory that this user can write to", n.Token, err)
}
