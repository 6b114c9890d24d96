package cli

import (
	"os"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// defaultHolder returns the holder of a claim that has no --holder, or "" for none.
func (a *app) defaultHolder() string {
	id, _ := a.caller()
	return id
}

// caller is defaultHolder, with the agent's pid if that is the holder of an agent's hooks.
func (a *app) caller() (id string, agentPID int) {
	// The verb reports a store that cannot be found.
	if a.chosen.Dir == "" && a.chooseStore() != nil {
		return os.Getenv(holders.Variable), 0
	}
	return holders.In(a.chosen.Dir).Caller()
}

// tieToAgent makes a claim that a coding agent's shell makes as that agent end with it.
func (a *app) tieToAgent(req *service.Request) {
	if req.Holder == "" || req.HolderPID != 0 {
		return
	}
	if id, pid := a.caller(); id == req.Holder {
		req.HolderPID = pid
	}
}
