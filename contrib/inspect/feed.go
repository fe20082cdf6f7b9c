package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// How long a view is served again. It is just under the second at which the page asks.
	freshFor = 900 * time.Millisecond
	// The bounds of the rest between two surveys.
	minRest, maxRest = 100 * time.Millisecond, 10 * time.Second
	// How long after the last viewer a survey keeps what it remembers.
	keepFor = 30 * time.Second
	// How many different searches one survey answers. Others wait for the next.
	maxSearches = 16
)

var errClosed = errors.New("the inspector is closed")

// A survey looks at its subject once, and returns a view to encode as JSON for each search. It is
// never called concurrently, and may remember what it saw.
type survey func(ctx context.Context, searches []string) []any

// A feed shares surveys among viewers, so that their cost does not depend on how many watch.
type feed struct {
	wanted chan struct{} // holds a token while next has viewers
	closed <-chan struct{}

	mu            sync.Mutex
	next          *round // which searches may still join
	running, last *round
}

// A round is one survey and those who wait for it.
type round struct {
	searches []string
	done     chan struct{} // closed once the fields below are set
	views    [][]byte      // by search
	err      error
	stale    time.Time
}

func newRound() *round { return &round{searches: []string{""}, done: make(chan struct{})} }

func (r *round) answers(search string) bool { return r != nil && slices.Contains(r.searches, search) }

func newFeed(closed <-chan struct{}) *feed {
	return &feed{wanted: make(chan struct{}, 1), closed: closed, next: newRound()}
}

// view returns a recent view for the search, and waits for a survey if there is none.
func (f *feed) view(ctx context.Context, search string) ([]byte, error) {
	for !f.isClosed() {
		r, i := f.join(search)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-f.closed:
		case <-r.done:
			if i >= 0 {
				return r.views[i], r.err
			}
		}
	}
	return nil, errClosed
}

func (f *feed) isClosed() bool {
	select {
	case <-f.closed:
		return true
	default:
		return false
	}
}

// join returns a round and the place of the search in it, which is -1 if the round is full.
func (f *feed) join(search string) (*round, int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.next
	switch {
	case f.last.answers(search) && time.Now().Before(f.last.stale):
		r = f.last
	case f.running.answers(search):
		r = f.running
	default:
		if !r.answers(search) && len(r.searches) <= maxSearches {
			r.searches = append(r.searches, search)
		}
		select {
		case f.wanted <- struct{}{}:
		default:
		}
	}
	return r, slices.Index(r.searches, search)
}

// run surveys on demand until ctx ends. It calls begin whenever watching starts afresh.
func (f *feed) run(ctx context.Context, begin func() survey) {
	var current survey
	var forget <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-forget:
			current = nil
		case <-f.wanted:
			if current == nil {
				current = begin()
			}
			sleep(ctx, f.runRound(ctx, current))
			forget = time.After(keepFor)
		}
	}
}

// runRound answers those who wait, and returns how long to rest.
func (f *feed) runRound(ctx context.Context, s survey) time.Duration {
	f.mu.Lock()
	r := f.next
	f.running, f.next = r, newRound()
	select {
	case <-f.wanted: // left by a viewer who joined since run took the token
	default:
	}
	f.mu.Unlock()

	began := time.Now()
	for _, view := range s(ctx, r.searches) {
		encoded, err := json.Marshal(view)
		r.views, r.err = append(r.views, encoded), errors.Join(r.err, err)
	}
	rest := restAfter(began)
	r.stale = time.Now().Add(max(rest, freshFor))

	f.mu.Lock()
	f.running, f.last = nil, r
	f.mu.Unlock()
	close(r.done)
	return rest
}

// restAfter returns the rest that keeps work which began then, and has just ended, to a tenth of the time.
func restAfter(began time.Time) time.Duration {
	return min(max(9*time.Since(began), minRest), maxRest)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
