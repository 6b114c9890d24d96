package locks

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/storedir"
)

// TreeDirs implements [service.Backend]. It returns a directory in the user's state directory, and
// then a temporary one for a user who has no state directory, or cannot write to it.
func (s *Store) TreeDirs(ctx context.Context) ([]string, error) {
	id, err := s.cluster.ID(ctx)
	if err != nil {
		return nil, err
	}
	var dirs []string
	if home, err := s.cluster.LocalDir(ctx, "leases"); err == nil {
		if _, err := os.ReadDir(home); err == nil || os.IsNotExist(err) {
			dirs = append(dirs, home)
		}
	} else if !errors.Is(err, cluster.ErrNoHome) {
		return nil, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%s", id, s.cluster.Root))
	if spare := filepath.Join(os.TempDir(), fmt.Sprintf("fencepost-leases-%d-%x", os.Geteuid(), sum[:8])); storedir.IsOwnOrMissing(spare) {
		dirs = append(dirs, spare)
	}
	return dirs, nil
}

const treeFormat = "etcd-tree/1"

// A sharedTree is a copy, in etcd, of a tree's record. It is for the host's other users, who do not
// know the directory that has the record itself. It is no part of the claim, since the claim may be
// displaced from another host, or by a user who cannot stop the tree. Its JSON is a stored format,
// and its key is
//
//	ROOT:trees/BOOT/TOKEN
type sharedTree struct {
	Format string      `json:"format"`
	Token  rules.Token `json:"token"`
	// Claim is the key of the lease.
	Claim   string         `json:"claim"`
	Granted rules.Scope    `json:"granted"`
	Marks   proctree.Marks `json:"marks"`
	// Dirs has the id of each directory that has had a record of the tree. If the record is gone
	// from such a directory, its user has dealt with the tree, and it is not imported there again.
	Dirs []string `json:"dirs"`
}

func (s *Store) treeKey(boot string, token rules.Token) string {
	return s.cluster.Key("trees", boot, fmt.Sprint(token))
}

func (n sharedTree) put(key string) clientv3.Op {
	value, _ := json.Marshal(n) // none of its fields can fail
	return clientv3.OpPut(key, string(value))
}

func decodeTree(kv *mvccpb.KeyValue) (n sharedTree, err error) {
	if json.Unmarshal(kv.Value, &n) != nil || n.Format != treeFormat || n.Claim == "" || !isRandom(n.Marks.ID) || len(n.Granted.Keys) == 0 {
		return n, fmt.Errorf("the key %q in etcd is damaged, or from a later version; upgrade, or delete the key once the command of that token is gone", kv.Key)
	}
	n.Marks.TempDir = "" // What etcd says must not choose a directory to delete.
	return n, nil
}

// idName is that of a symbolic link, whose target is its directory's id.
const idName = "id"

// idOf returns a directory's id, which it creates if need be, or "" if that fails. The path would
// not do as an id, since a private mount or a container can have another directory there.
func idOf(dir string) string {
	_ = os.Symlink(rand.Text(), filepath.Join(dir, idName))
	id, _ := os.Readlink(filepath.Join(dir, idName))
	return id
}

// isRandom reports whether a tree's mark is in the range of the random ones. Unrelated processes
// may carry any other value, such as the limit "unlimited", and must not be stopped.
func isRandom(mark uint64) bool { return mark >= 1<<40 && mark < 1<<63 }

// shareTree copies the record of a token's tree to etcd, if this Store holds the lease and has not
// done so yet. It then returns the lease as current would, and otherwise nil. Find calls it, because
// a keeper confirms its token after it has recorded its tree and before it starts the command.
func (s *Store) shareTree(ctx context.Context, token rules.Token) (*claim, error) {
	own, ok := s.owned(token)
	if !ok || own.treeShared || !s.sharesTrees() || s.open.Err() != nil {
		return nil, nil
	}
	dirs, err := s.TreeDirs(ctx)
	for _, dir := range dirs {
		record, err := trees.File{Store: dir, Token: token}.Read()
		if err != nil {
			continue
		}
		n := sharedTree{treeFormat, token, s.key(own.claim), record.Scope(), record.Marks, []string{idOf(dir)}}
		stands := clientv3.Compare(clientv3.CreateRevision(n.Claim), "=", own.created)
		answer, _, err := s.cluster.Commit(ctx, []clientv3.Cmp{stands}, []clientv3.Op{s.get(own.claim), n.put(s.treeKey(s.boot, token))})
		if err != nil {
			return nil, err
		} else if !answer.Succeeded {
			return nil, s.whyStale(ctx, token, nil)
		}
		s.changeOwn(token, func(own *ownLease) { own.treeShared = true })
		c, err := leaseAmong(answer.Responses[0].GetResponseRange().Kvs)
		if c != nil && c.Ended != nil {
			return nil, s.whyStale(ctx, token, c)
		}
		return c, err
	}
	return nil, err
}

// EvictTree implements [service.Remote].
func (s *Store) EvictTree(ctx context.Context, token rules.Token, tree proctree.Marks) error {
	answer, err := s.cluster.Read(ctx, s.treeKey(tree.Boot, token))
	if err != nil || len(answer.Kvs) == 0 {
		return err
	}
	n, err := decodeTree(answer.Kvs[0])
	if err != nil || n.Marks.ID != tree.ID {
		return err
	}
	if answer, err = s.cluster.Read(ctx, n.Claim, clientv3.WithPrefix()); err != nil {
		return err
	}
	c, err := leaseAmong(answer.Kvs)
	if c != nil && c.token() == token {
		_, _, err = s.evict(ctx, c)
	}
	return err
}

// sharesTrees is false where a tree cannot outlive its keeper, or where there is no boot id to tell
// this host's trees from those of others.
func (s *Store) sharesTrees() bool { return !proctree.EndsWithKeeper && s.boot != "" }

// ImportTrees implements [service.Remote]. It makes sure that dirs have a record of every tree that
// may have outlived its lease in this boot, and deletes the copies in etcd that are no longer needed.
func (s *Store) ImportTrees(ctx context.Context, dirs []string) error {
	if !s.sharesTrees() {
		return nil
	}
	answer, err := s.cluster.Read(ctx, s.cluster.Key("trees", s.boot)+"/", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	for _, kv := range answer.Kvs {
		if err := s.importTree(ctx, kv, dirs); err != nil {
			return err
		}
	}
	files, _ := trees.List(dirs...) // The takeover reports a directory that cannot be read.
	for _, file := range files {
		if record, err := file.Read(); err == nil && record.Marks.BootIsOver() {
			s.dropOldTree(ctx, s.treeKey(record.Marks.Boot, file.Token))
		}
	}
	return nil
}

// dropOldTree deletes the key of a tree from an earlier boot. While its claim stands, EvictTree needs it.
func (s *Store) dropOldTree(ctx context.Context, key string) {
	answer, err := s.cluster.Read(ctx, key)
	if err != nil || len(answer.Kvs) == 0 {
		return
	}
	if n, err := decodeTree(answer.Kvs[0]); err == nil {
		_, _, _ = s.cluster.Commit(ctx, []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(n.Claim), "=", 0)}, []clientv3.Op{clientv3.OpDelete(key)})
	}
}

func (s *Store) importTree(ctx context.Context, kv *mvccpb.KeyValue, dirs []string) error {
	n, err := decodeTree(kv)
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
	// A release removes the claim and the tree's key at once. So a key without its claim is that of
	// a lease which ended in some other way.
	key := string(kv.Key)
	orphaned := []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", kv.CreateRevision), clientv3.Compare(clientv3.CreateRevision(n.Claim), "=", 0)}
	if answer, _, err := s.cluster.Commit(ctx, orphaned, nil); err != nil || !answer.Succeeded {
		return err
	}
	alive, unsure := n.Marks.Survivors()
	write := clientv3.OpDelete(key)
	switch {
	case len(alive) == 0 && unsure == nil:
	case len(alive) == 0 && n.Marks.PIDNamespace != proctree.NewMarks().PIDNamespace:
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
func (n sharedTree) recordIn(dirs []string) (string, error) {
	err := errors.New("there is nowhere to record its processes")
	for _, dir := range dirs {
		if err = (trees.File{Store: dir, Token: n.Token}).Write(n.Granted, n.Marks); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the command of token %d may still run on this host: %w; set XDG_STATE_HOME to a directory that this user can write to", n.Token, err)
}
