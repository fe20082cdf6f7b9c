package natsengine

import (
	"context"
	"errors"
	"fmt"

	"github.com/eventbus/eventbus/internal/driver"
)

var errDeleted = fmt.Errorf("%w: the stream has been deleted", driver.ErrNotFound)

// A storedStream is one stream, from its creation to its deletion.
type storedStream struct {
	store    *store
	name, id string
	life     lifetime
	table    *table
	logs     []*log
}

func newStoredStream(s *store, l listing) *storedStream {
	n, life := s.root.child(l.id), newLifetime(s.life.ctx)
	st := &storedStream{store: s, name: l.name, id: l.id, life: life}
	verify := func(ctx context.Context) error {
		_, err := st.listing(ctx)
		return err
	}
	st.table = &table{remote{s.client, n.table(), life, verify}}
	for p := range l.settings.Partitions {
		st.logs = append(st.logs, newLog(s, remote{s.client, n.log(p), life, verify}))
	}
	return st
}

func (s *storedStream) Log(partition int) driver.Log { return s.logs[partition] }
func (s *storedStream) Table() driver.Table          { return s.table }

func (s *storedStream) listing(ctx context.Context) (listing, error) {
	l, err := s.store.lookUp(ctx, s.name)
	if errors.Is(err, driver.ErrNotFound) || err == nil && l.id != s.id {
		s.store.forget(s.id)
		return listing{}, errDeleted
	}
	return l, err
}

func (s *storedStream) Settings(ctx context.Context) (driver.Settings, error) {
	l, err := s.listing(ctx)
	return l.settings, err
}
