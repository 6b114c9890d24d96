package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// stores are a project's stores at one moment.
type stores struct {
	choice storedir.Choice
	// all has the store that grants new claims, and then the former ones.
	all []*service.Store
}

// stores returns what the command line would use now. That can change under a
// running server, and one that stayed behind would grant what others hold. Claims
// in a former store stand. Those in a store that nobody would find any more end.
func (p *project) stores() (stores, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return stores{}, errEnding
	}
	choice, err := p.choose()
	if err != nil {
		return stores{}, err
	}
	now := stores{choice: choice}
	for _, dir := range append([]string{choice.Dir}, choice.Former...) {
		store, err := p.openStore(dir)
		if err != nil {
			return stores{}, err
		}
		now.all = append(now.all, store)
	}
	for dir, store := range p.open {
		if !slices.Contains(now.all, store) {
			_ = store.Close() // it ends the claims even if it fails
			delete(p.open, dir)
		}
	}
	return now, nil
}

func (p *project) choose() (storedir.Choice, error) {
	if p.given != "" {
		return storedir.Named(p.given, "")
	}
	return storedir.Locate(p.root.Label)
}

func (p *project) openStore(dir string) (*service.Store, error) {
	dir, err := realpath.Of(dir)
	if err != nil {
		return nil, fmt.Errorf("find the store: %w", err)
	}
	if p.open[dir] == nil {
		p.open[dir] = service.Local(dir)
	}
	return p.open[dir], nil
}

// close ends the server's claims.
func (p *project) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	var errs []error
	for _, store := range p.open {
		if err := store.Close(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, fmt.Errorf("close the store: %w", err))
		}
	}
	return errors.Join(errs...)
}

// current returns the store that grants new claims.
func (s stores) current() *service.Store { return s.all[0] }

// of returns the store that granted a token, or else the store of new claims.
func (s stores) of(ctx context.Context, token service.Token) *service.Store {
	return s.all[service.Granter(ctx, s.all, token)]
}

const askForOwnServer = "Tell the user, who can start a server for that project."

func filesAmong(resources []service.Resource) (files []string) {
	for _, r := range resources {
		if r.Kind == resource.KindFile {
			files = append(files, r.Target)
		}
	}
	return files
}

// checkProject refuses the files that another store guards than the one that granted the token.
func (u use) checkProject(verdict string, resources ...service.Resource) error {
	choice := u.stores.choice
	granter := append([]string{choice.Dir}, choice.Former...)[slices.Index(u.stores.all, u.store)]
	if err := choice.CheckUse(granter, filesAmong(resources)...); err != nil {
		return refusal{verdict, err.Error(), askForOwnServer}
	}
	return nil
}

// prepareClaim refuses while a new claim could overlap one in another store.
func (s stores) prepareClaim(resources []service.Resource) error {
	if err := s.choice.CheckFiles(filesAmong(resources)...); err != nil {
		return refusal{"Not claimed", err.Error(), askForOwnServer}
	}
	if err := s.choice.CheckLeases(local.HasLeases); err != nil {
		return refusal{"Not claimed", err.Error(), "Finish and release the claims that you have. If status then still lists some, wait for them or tell the user."}
	}
	s.choice.Remember(local.HasLeases)
	return nil
}
