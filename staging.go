package eventbus

import "github.com/eventbus/eventbus/internal/staging"

func init() {
	staging.AudienceOf = func(topic any) staging.Audience {
		return topic.(interface{ audience() staging.Audience }).audience()
	}
}

func (t *Topic[T]) audience() staging.Audience {
	t.bus.mu.Lock()
	defer t.bus.mu.Unlock()
	return staging.Audience{Present: t.subscriptions > 0 || len(t.tables) > 0 || t.state != nil, Joined: t.opened}
}
