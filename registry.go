package eventbus

import (
	"reflect"
	"runtime"
	"strings"

	"github.com/eventbus/eventbus/internal/roster"
)

// A registry holds the topics and subscriptions of a bus. The bus's mutex guards it.
type registry struct {
	topics   []*topic // in the order that they were made
	byName   map[string]*topic
	watchers roster.List[*watcher]
	cohortID cohortID // the last one issued

	subscriptions roster.List[*listedSubscription]
	buffered      map[SubscriptionID]*queue // those that Drain takes
	ids           idCounter
	funcNames     map[uintptr]string
}

func newRegistry() registry {
	return registry{byName: map[string]*topic{}, buffered: map[SubscriptionID]*queue{}, funcNames: map[uintptr]string{}}
}

func (r *registry) addTopic(t *topic) {
	t.cohorts.begin(r.newCohortID())
	r.byName[t.name] = t
	r.topics = append(r.topics, t)
	for _, w := range r.watchers.Snapshot() {
		w.considerLocked(t)
	}
}

func (r *registry) newCohortID() cohortID {
	r.cohortID = max(r.cohortID+1, 1)
	return r.cohortID
}

// addSubscription gives s its id and, if it has no name, that of its handler.
func (r *registry) addSubscription(s *Subscription, handler uintptr) {
	if s.name == "" {
		s.name = r.funcName(handler)
	}
	s.id = r.ids.next(s.drainable)
	r.subscriptions.Add((*listedSubscription)(s))
	if s.drainable {
		r.buffered[s.id] = s.queue
	}
}

// codeOf returns the address of a function's code.
func codeOf[F any](f F) uintptr { return reflect.ValueOf(f).Pointer() }

// funcName names a function as a stack trace does. Its many subscriptions share one string.
func (r *registry) funcName(code uintptr) string {
	name, known := r.funcNames[code]
	if !known {
		name = strings.TrimSuffix(runtime.FuncForPC(code).Name(), "-fm") // the mark of a method value
		r.funcNames[code] = name
	}
	return name
}

// An idCounter issues odd ids to the subscriptions that Drain takes, and even ids to the others. So Drain
// can tell an ended subscription from a mistake, with nothing kept for either.
type idCounter struct{ odd, even uint64 }

func (c *idCounter) next(drainable bool) SubscriptionID {
	if drainable {
		c.odd++
		return SubscriptionID(2*c.odd - 1)
	}
	c.even++
	return SubscriptionID(2 * c.even)
}

func (c *idCounter) checkBuffered(id SubscriptionID) error {
	switch n := uint64(id); {
	case n%2 == 1 && n/2 < c.odd:
		return nil
	case n%2 == 0 && n != 0 && n/2 <= c.even:
		return invalid("the subscription is not Buffered, or is a Chan, which its reader drains")
	}
	return invalid("this bus never issued that id")
}
