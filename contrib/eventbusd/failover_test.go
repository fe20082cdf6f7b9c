package main_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/testing/proctest"
)

// failOver kills a server under running publishers and subscribers, who then turn to its successor.
// Each subscriber must get every event once, in order.
func failOver(t *testing.T, victim instance, successor func() instance) {
	const subscribers, publishers, ticks = 20, 4, 300
	clients := newCrowd(t, 2*patience)
	var next *client
	replaced := make(chan struct{})
	survivor := func(ctx context.Context) *client {
		select {
		case <-replaced:
			return next
		case <-ctx.Done():
			return victim.client
		}
	}

	var delivered, resumed atomic.Int64
	for range subscribers {
		f, cursor, err := victim.open(clients.ctx, eventsOf(0))
		require.NoError(t, err)
		a := audit{cursor: cursor, seen: make([]bool, ticks), total: &delivered}
		clients.add(func(ctx context.Context) error {
			if err := a.read(f); !errors.Is(err, errBroken) {
				return err
			}
			f, _, err := survivor(ctx).open(ctx, eventsOf(0), "Last-Event-ID: "+a.cursor)
			if err != nil {
				return err
			}
			resumed.Add(1)
			return a.read(f)
		})
	}
	for first := range publishers {
		clients.add(func(ctx context.Context) error {
			to := victim.client
			for n := first; n < ticks; n += publishers {
				if n >= ticks*2/3 { // However late the kill comes, some events follow it.
					to = survivor(ctx)
				}
				// An append that the kill cut short may have been stored. Its id makes it safe to repeat.
				if to.appendTick(ctx, 0, n, time.Now()) != nil {
					to = survivor(ctx)
					if err := to.appendTick(ctx, 0, n, time.Now()); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}

	eventually(t, "events flow", func() bool { clients.check(); return delivered.Load() >= subscribers*ticks/5 })
	victim.kill()
	next = successor().client
	close(replaced)
	clients.wait()
	assert.EqualValues(t, subscribers, resumed.Load())

	var stored int
	for _, b := range decode[struct{ Bounds []struct{ Next int } }](t, next.expect(http.StatusOK, "GET /v1/streams/s0", "").body).Bounds {
		stored += b.Next
	}
	assert.Equal(t, ticks, stored)
}

func TestClientsResumeAfterAKillAndRestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := serve(t, "-data", dir)
	s.createStream(0, `"on_full":"drop-oldest"`)
	failOver(t, s, func() instance { return serve(t, "-data", dir) })
}

func TestClientsOfAKilledInstanceResumeOnAnother(t *testing.T) {
	t.Parallel()
	const group = "/v1/streams/jobs/groups/even"
	cluster := proctest.StartCluster(t)
	a, b := serve(t, "-nats", cluster.URL()), serve(t, "-nats", cluster.URL())
	a.createStream(0, `"schema":{"required":["n"]}`)

	poll := func(s instance, member string) (values []int) {
		polled := s.expect(http.StatusOK, "POST "+member+"/poll", `{"limit":1}`)
		for _, e := range decode[struct{ Events []struct{ Value int } }](t, polled.body).Events {
			values = append(values, e.Value)
		}
		return values
	}
	take := func(s instance, member string, want int) {
		var got []int
		eventually(t, fmt.Sprint("a member gets ", want), func() bool { got = poll(s, member); return got != nil })
		require.Equal(t, []int{want}, got)
	}
	a.expect(http.StatusCreated, "PUT /v1/streams/jobs", "")
	a.expect(http.StatusCreated, "PUT "+group, `{"filter":"int(value) % 2 == 0","session_timeout":"5s"}`)
	b.expect(http.StatusOK, "POST /v1/streams/jobs/batch", `{"value":0} {"value":1} {"value":2} {"value":3} {"value":4}`)
	member := a.join(group)
	take(a, member, 0)
	a.expect(http.StatusNoContent, "POST "+member+"/commit", `{"positions":[{"partition":0,"offset":0}]}`)
	take(a, member, 2) // and never commits it

	failOver(t, a, func() instance { return b })

	b.expect(http.StatusUnprocessableEntity, "POST "+eventsOf(0), `{}`) // by the schema that a stored
	assert.Contains(t, b.expect(http.StatusNotFound, "POST "+member+"/poll", "").body, "unknown-member")
	member = b.join(group)
	take(b, member, 2)
	b.expect(http.StatusNoContent, "POST "+member+"/commit", `{"positions":[{"partition":0,"offset":2}]}`)
	take(b, member, 4)
	b.stop()
}
