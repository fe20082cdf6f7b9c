package stream

import (
	"context"
	"reflect"
	"sync"
)

// sharedRosters has a sharedRoster for each group with sessions in an engine.
type sharedRosters struct {
	mu      sync.Mutex
	byGroup map[sharedRosterKey]*sharedRoster
}

// A copy of a stream has the same group IDs, so the key names the stream too.
type sharedRosterKey struct {
	stream string
	group  groupID
}

// attach returns the shared roster of the session's group, and starts it if need be.
func (all *sharedRosters) attach(s *session) *sharedRoster {
	all.mu.Lock()
	defer all.mu.Unlock()
	key := sharedRosterKey{s.store.name, s.id}
	sr := all.byGroup[key]
	if sr == nil {
		ctx, stop := context.WithCancel(context.Background())
		sr = &sharedRoster{
			group: s.group, queued: newWakeup(), stop: stop, done: make(chan struct{}),
			sessions: map[string]*session{}, view: new(rosterView),
		}
		if all.byGroup == nil {
			all.byGroup = map[sharedRosterKey]*sharedRoster{}
		}
		all.byGroup[key] = sr
		go sr.run(ctx)
	}
	sr.mu.Lock()
	defer sr.mu.Unlock()
	sr.sessions[s.membership.Lease] = s
	return sr
}

// detach undoes attach. The last session stops the shared roster, and waits for it.
func (all *sharedRosters) detach(s *session) {
	sr := s.roster
	all.mu.Lock()
	sr.mu.Lock()
	delete(sr.sessions, s.membership.Lease)
	last := len(sr.sessions) == 0
	sr.mu.Unlock()
	if last {
		delete(all.byGroup, sharedRosterKey{s.store.name, s.id})
	}
	all.mu.Unlock()
	if last {
		sr.stop()
		<-sr.done
	}
}

// share has the group's sessions in this engine adopt the settings that a handle has just been
// opened with. If it fails they do so a little later, as those of other engines do.
func (all *sharedRosters) share(ctx context.Context, g *group) {
	all.mu.Lock()
	sr := all.byGroup[sharedRosterKey{g.store.name, g.id}]
	all.mu.Unlock()
	if sr == nil {
		return
	}
	if view := sr.latest(); view.revision != 0 && !reflect.DeepEqual(view.Policy, g.opened) {
		_, _ = sr.edit(ctx, func(*roster) error { return errUnchanged })
	}
}
