package rules

// Of returns the state in which these leases are held, oldest first, and these places
// make up the queue, earliest first. It is for a back end that keeps no log: that one
// asks [State.Judge], and stores the grant itself.
func Of(grants []*Grant, places []*Place) *State {
	s := new(State)
	for _, g := range grants {
		s.add(g)
	}
	for _, p := range places {
		s.enqueue(p)
	}
	return s
}

// SlotFor returns the slot that a claim gets which [State.Judge] has accepted.
func (s *State) SlotFor(a *Scope) int {
	if a.Slots == 0 {
		return 0
	}
	slot, _ := s.freeSlot(a, s.now)
	return slot
}
