package gateway_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/stream"
)

const (
	ordersEvents = "/v1/topics/orders/events"
	rawEvents    = "/v1/topics/raw/events"
)

func (s *site) onOrder(h eventbus.Handler[Order], opts ...eventbus.SubscribeOption) {
	_, err := s.orders.Subscribe(h, opts...)
	require.NoError(s.t, err)
}

func ignore(context.Context, Order) error { return nil }

func TestPublishAnswersWithTheReport(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		got := make(chan Order, 2)
		s.onOrder(func(_ context.Context, o Order) error { got <- o; return nil })
		s.onOrder(func(context.Context, Order) error { return errors.New("no") })
		s.onOrder(ignore, eventbus.Buffered(1))
		assert.JSONEq(t, `{"sequence":1,"succeeded":1,"failed":1,"queued":1,"dropped":0}`, s.ok("POST "+ordersEvents, `{"id":9007199254740993}`).body)
		assert.JSONEq(t, `{"sequence":2,"succeeded":1,"failed":1,"queued":0,"dropped":1}`, s.ok("POST "+ordersEvents, `{}`).body)
		assert.Equal(t, Order{ID: 9007199254740993}, <-got)
		s.do("POST /v1/topics/none/events", `1`).refused(404, "not-found", `"none"`)
	})
}

func TestATypedTopicRefusesWhatDoesNotFit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for body, cause := range map[string]string{
			`{"id":"7"}`:                  `field "id": got string, want an integer`,
			`{"id":1.5}`:                  `field "id": got number 1.5`,
			`{"id":99999999999999999999}`: "at most 64 bits",
			`{"totl":1}`:                  `unknown field "totl"`,
			`[]`:                          "got array, want an object",
			`null`:                        "null",
		} {
			s.do("POST "+ordersEvents, body).refused(422, "invalid-event", cause)
		}
		assert.Contains(t, s.ok("POST "+rawEvents, `null`).body, `"sequence":1`)
	})
}

func TestAPublishThatFindsNoRoomIsRefusedInTime(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.onOrder(ignore, eventbus.Buffered(1), eventbus.OnFull(eventbus.Block))
		s.ok("POST "+ordersEvents, `{}`)
		s.do("POST "+ordersEvents, `{}`).refused(429, "full", "not published")
	})
}

func TestSubscribersShareOneSubscriptionThatEndsWithThem(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		all, large := s.listen(ordersEvents), s.listen(ordersEvents+"?filter="+url.QueryEscape("value.total > 100"))
		assert.Equal(t, 1, s.bus.Stats().Subscriptions)
		assert.Equal(t, 2, s.gateway.Bus().Stats().Subscriptions)
		s.ok("POST "+ordersEvents, `{"id":1,"total":5}`)
		_, err := s.orders.Publish(t.Context(), Order{2, 500})
		require.NoError(t, err)
		assert.Equal(t, []string{`{"id":1,"total":5}`, `{"id":2,"total":500}`}, values(all.take(2)))
		assert.Equal(t, []string{`{"id":2,"total":500}`}, values(large.take(1)))

		report, err := s.orders.Publish(t.Context(), Order{Total: math.NaN()})
		require.NoError(t, err)
		assert.ErrorContains(t, report.Err(), "encoding the event")

		all.body.Close()
		large.body.Close()
		synctest.Wait()
		assert.Zero(t, s.bus.Stats().Subscriptions)
		assert.Zero(t, s.gateway.Bus().Stats().Subscriptions)
	})
}

func TestClosingTheBusEndsSubscribersAfterTheirEvents(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		src := s.listen(rawEvents)
		for _, n := range []string{"1", "2", "3"} {
			s.ok("POST "+rawEvents, n)
		}
		require.NoError(t, s.bus.Close())
		assert.Equal(t, []string{"1", "2", "3"}, values(src.take(3)))
		src.ends("closing")
		s.open(rawEvents).ends("closing")
		s.do("POST "+rawEvents, "4").refused(503, "closing", "closed")
	})
}

const (
	parent      = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	otherParent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
)

func TestATraceCrossesTheGateway(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		traced := []string{"traceparent: " + parent, "tracestate: a=1", "tracestate: b=2"}
		want := map[string]string{"traceparent": parent, "tracestate": "a=1,b=2"}
		src := s.listen(rawEvents)
		s.ok("POST "+rawEvents, "1", traced...)
		assert.Equal(t, want, src.take(1)[0].Headers)

		s.createGroup("", "")
		s.ok("POST "+streamS+"/events", "1", traced...)
		s.ok("POST "+streamS+"/batch", `{"value":2} {"value":3,"headers":{"traceparent":"`+otherParent+`"}}`, traced...)
		s.ok("POST "+streamS+"/events", "4", "traceparent: nonsense", "tracestate: a=1")
		for _, events := range [][]event{s.stored("s"), s.join("").poll("")} {
			require.Len(t, events, 4)
			assert.Equal(t, want, events[0].Headers)
			assert.Equal(t, want, events[1].Headers)
			assert.Equal(t, map[string]string{"traceparent": otherParent}, events[2].Headers)
			assert.Empty(t, events[3].Headers)
		}
	})
}

func TestTheRequestsContextReachesPublishAndAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := make(chan any, 1)
		s := newSite(t, newEngine(t, stream.WithHooks(stream.Hooks{
			Append: func(ctx context.Context, _ stream.Envelope) func(stream.Receipt, error) {
				seen <- ctx.Value(http.ServerContextKey)
				return nil
			},
		})), gateway.AllowAll)
		s.onOrder(func(ctx context.Context, _ Order) error { seen <- ctx.Value(http.ServerContextKey); return nil })
		s.ok("POST "+ordersEvents, `{}`)
		assert.Same(t, s.server, <-seen)
		s.ok("PUT "+streamS, "")
		s.ok("POST "+streamS+"/events", "1")
		assert.Same(t, s.server, <-seen)
	})
}

func (s *site) ownTopic(name string) eventbus.TopicStats {
	topics := s.gateway.Bus().Stats().Topics
	i := slices.IndexFunc(topics, func(t eventbus.TopicStats) bool { return t.Name == name })
	require.NotEqual(s.t, -1, i, "the gateway's bus has no topic %q", name)
	return topics[i]
}

func TestTheGatewaysBusShowsEachTopicWithItsClients(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		first, second := s.listen("/v1/topics/raw/events"), s.listen("/v1/topics/raw/events")
		s.ok("POST /v1/topics/raw/events", "1")
		first.take(1)
		second.take(1)
		assert.Equal(t, 2, s.ownTopic("raw").Subscriptions)
		assert.EqualValues(t, 1, s.ownTopic("raw").Published)
		assert.Zero(t, s.ownTopic("orders").Subscriptions)
	})
}
