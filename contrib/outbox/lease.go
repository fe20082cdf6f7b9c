package outbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"strings"
	"sync/atomic"
	"time"
)

// A lease is one relay's claim to be the only one that sends for a name. It expires by the database's
// clock, so the clocks of processes need not agree.
//
// It only saves repeats. A relay that stalls past its lease may send a batch that its successor sends
// too, but each sends in order, and deletes only what it has sent.
type lease struct {
	database
	name      string
	holder    string // the relay's destination, a space, and random text
	term      time.Duration
	heldUntil atomic.Pointer[time.Time]
}

func newLease(t table, poll time.Duration, destination string) *lease {
	const polls, shortest, longest = 50, time.Second, 15 * time.Second
	term := max(shortest, polls*min(poll, longest/polls))
	return &lease{database: t.database, name: t.name, holder: destination + " " + rand.Text(), term: term}
}

func (l *lease) held() bool {
	until := l.heldUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// claim takes or renews the lease, unless another relay has it.
func (l *lease) claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	now, until := l.statements().now, time.Now().Add(l.term)

	// Looking first keeps a relay that stands by from taking locks.
	var rival sql.NullString
	err := l.scan(ctx, `SELECT max(holder) FROM eventbus_outbox_lease WHERE name = $1 AND holder <> $2 AND expires_at > `+now,
		[]any{l.name, l.holder}, &rival)
	var claimed int64
	if err == nil && rival.Valid {
		err = l.checkDestination(rival.String)
	} else if err == nil {
		claimed, err = l.exec(ctx, `INSERT INTO eventbus_outbox_lease AS l (name, holder, expires_at) VALUES ($1, $2, `+now+` + $3)
			ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
			WHERE l.holder = excluded.holder OR l.expires_at <= `+now, l.name, l.holder, l.term.Milliseconds())
	}
	switch {
	case err != nil:
		return err
	case claimed > 0:
		l.heldUntil.Store(&until)
	default:
		l.heldUntil.Store(nil)
	}
	return nil
}

// checkDestination refuses to take turns with a relay that sends elsewhere, as each would get only some events.
func (l *lease) checkDestination(rival string) error {
	ours, theirs := destinationOf(l.holder), destinationOf(rival)
	if ours == theirs {
		return nil
	}
	return terminalError{invalid("another relay sends this outbox to %s, so %s would get only some of its events: "+
		"make an outbox for each, and Add to both", theirs, ours)}
}

func destinationOf(holder string) string { return holder[:max(strings.LastIndexByte(holder, ' '), 0)] }

// release lets another relay take over without waiting for the lease to expire.
func (l *lease) release(ctx context.Context) error {
	_, err := l.exec(ctx, `DELETE FROM eventbus_outbox_lease WHERE name = $1 AND holder = $2`, l.name, l.holder)
	return err
}
