package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/idle"
)

// A Member takes records from a group by polling, for callers that cannot be
// a handler: those that work in batches, or on behalf of a remote client.
//
// A member is alive while one of its methods is running, and for the session
// timeout after that. Then it loses its partitions and holds no resources,
// until a Poll makes it join again. To stay alive through long work, call
// Commit with no positions. Falling silent with records in hand counts as dying
// while handling them: see [GroupConfig.Attempts].
//
// A partition that is to move waits until its polled records are committed or
// failed. If the member polls on instead, it moves after the session timeout.
type Member[T any] struct {
	group      *Group[T]
	membership membership
	joining    gate
	idle       *idle.Timer // held by each call
	overdraft  overdraft

	mu       sync.Mutex
	session  *session
	buffers  []*pollBuffer[T]        // in the order that Poll visits them
	offers   map[int]*letterOffer[T] // by partition
	former   map[int]*partitionClaim // by partition, the last that was given up
	changed  broadcast               // Poll should look again
	polls    int                     // running now
	lastPoll time.Time
	left     bool
}

var errLeft = fmt.Errorf("%w: the member has left", ErrClosed)

// Join adds a member to the group. The context bounds this call only.
func (g *Group[T]) Join(ctx context.Context, opts ...MemberOption) (_ *Member[T], err error) {
	if g.unmade() {
		return nil, errNoGroup
	}
	defer g.annotate(&err, "join")
	membership, err := g.newMembership(opts)
	if err := firstError(checkContext(ctx), err); err != nil {
		return nil, err
	}
	m := &Member[T]{group: g, membership: membership, joining: newGate(), offers: map[int]*letterOffer[T]{}, former: map[int]*partitionClaim{}}
	m.overdraft = overdraft{turn: newGate(), polled: newWakeup(), wake: m.wake}
	m.idle = idle.NewTimer(g.sessionTimeout(), m.expire)
	defer m.call()()
	if _, err := m.join(ctx); err != nil {
		m.idle.Stop()
		return nil, err
	}
	return m, nil
}

// ID returns the name that the member has in [GroupStats].
func (m *Member[T]) ID() string {
	if m.unmade() {
		return ""
	}
	return m.membership.Member
}

// call keeps the member alive until the function it returns is called.
func (m *Member[T]) call() (done func()) {
	m.idle.Hold()
	return m.idle.Release
}

func (m *Member[T]) expire() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.session.stop(errEvicted)
}

// join returns the member's session, starting one if the last was evicted.
func (m *Member[T]) join(ctx context.Context) (*session, error) {
	if err := m.joining.enter(ctx); err != nil {
		return nil, err
	}
	defer m.joining.exit()
	m.mu.Lock()
	s, left := m.session, m.left
	m.mu.Unlock()
	if left {
		return nil, errLeft
	}
	if s != nil {
		if err := context.Cause(s.open); !errors.Is(err, ErrNotOwner) {
			return s, err
		}
		if err := s.wait(ctx); err != nil {
			return nil, err
		}
	}

	s, err := m.group.join(ctx, context.Background(), m.membership, m.serve, m.wake)
	if err != nil {
		return nil, err
	}
	m.idle.SetTimeout(s.membership.Timeout)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.session = s; m.left {
		s.stop(errLeft)
	}
	return s, nil
}

func (s *session) wait(ctx context.Context) error {
	select {
	case <-s.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// errLocked says why the member cannot settle records, if it cannot.
func (m *Member[T]) errLocked() error {
	if m.left {
		return fmt.Errorf("%w: %w", ErrNotOwner, errLeft)
	}
	return context.Cause(m.session.open)
}

func (m *Member[T]) bufferLocked(partition int) (*pollBuffer[T], error) {
	if err := firstError(m.group.store.checkPartition(partition), m.errLocked()); err != nil {
		return nil, err
	}
	for _, b := range m.buffers {
		if b.claim.partition == partition && b.claim.session == m.session {
			return b, nil
		}
	}
	if o := m.offers[partition]; o != nil && o.claim.session == m.session {
		return nil, invalid("partition %d gives out nothing but the requeued letter at offset %d until that is settled", partition, o.record.Offset)
	}
	return nil, fmt.Errorf("%w: the member does not hold partition %d", ErrNotOwner, partition)
}

// Commit marks the polled records at the positions as handled, along with all
// before them in their partitions. Committing a record again does nothing; one
// that has not been polled is [ErrInvalid]. An error for one partition, such as
// [ErrNotOwner], does not keep the others from being committed.
func (m *Member[T]) Commit(ctx context.Context, through ...Position) (err error) {
	if m.unmade() {
		return errNoMember
	}
	defer m.group.annotate(&err, "commit")
	if err := checkContext(ctx); err != nil {
		return err
	}
	defer m.call()()

	var claims []*partitionClaim
	var letters []*outcome
	m.mu.Lock()
	refusal := m.errLocked()
	for _, p := range through {
		if stored := m.settleOfferLocked(p, nil); stored != nil {
			letters = append(letters, stored)
			continue
		}
		pc, err := m.commitLocked(p)
		if err == nil && !slices.Contains(claims, pc) {
			claims = append(claims, pc)
		}
		refusal = firstError(refusal, err)
	}
	m.mu.Unlock()

	errs := make([]error, len(claims))
	_ = m.group.store.engine.each(len(claims), func(i int) error {
		errs[i] = claims[i].saveOrAbort(ctx)
		return nil
	})
	for _, stored := range letters {
		errs = append(errs, stored.wait(ctx))
	}
	return firstError(refusal, firstError(errs...))
}

// commitLocked returns the claim to save.
func (m *Member[T]) commitLocked(p Position) (*partitionClaim, error) {
	b, err := m.bufferLocked(p.Partition)
	if err == nil {
		return b.claim, b.commitLocked(p.Offset)
	}
	// A commit that is repeated for want of an answer may itself have let the partition move.
	if pc := m.former[p.Partition]; pc != nil && p.Offset < pc.cursor().Next {
		return pc, nil
	}
	// Or it was that of a requeued letter, and the claim has yet to read the log.
	if pc := m.group.store.engine.claim(m.group.id.cursorKey(p.Partition)); pc != nil && pc.session == m.session && m.errLocked() == nil && p.Offset < pc.cursor().Next {
		return pc, nil
	}
	return nil, err
}

// Fail reports that the polled record at p failed, and commits those before it
// in its partition. Drop the records that were polled after it from the same
// partition: they come again, behind its retry. The cause is logged, and may
// be a [RetryAfter].
//
// After the last attempt, or with a [Permanent] cause, the record becomes a
// dead letter. If the group has no room for one, Fail returns [ErrFull], and
// the partition carries on by itself once there is. Until then, unless the cause
// was permanent, the record is polled again every MaxBackoff.
func (m *Member[T]) Fail(ctx context.Context, p Position, cause error) (err error) {
	if m.unmade() {
		return errNoMember
	}
	defer m.group.annotate(&err, "fail")
	if cause == nil {
		return invalid("nil cause")
	}
	if err := checkContext(ctx); err != nil {
		return err
	}
	defer m.call()()

	m.mu.Lock()
	stored, err := m.failLocked(p, cause)
	m.mu.Unlock()
	if stored == nil {
		return err
	}
	return stored.wait(ctx)
}

// failLocked returns the outcome to wait for, if any.
func (m *Member[T]) failLocked(p Position, cause error) (*outcome, error) {
	if stored := m.settleOfferLocked(p, cause); stored != nil {
		return stored, nil
	}
	b, err := m.bufferLocked(p.Partition)
	if err != nil {
		return nil, err
	}
	failure, err := b.failLocked(p.Offset, cause)
	if failure == nil {
		return nil, err
	}
	return &failure.outcome, nil
}

// Leave hands the member's partitions to the others. Records that it has polled
// and not committed are delivered again. Leave may be repeated; if its context
// ends first, the member still leaves.
func (m *Member[T]) Leave(ctx context.Context) (err error) {
	if m.unmade() {
		return errNoMember
	}
	defer m.group.annotate(&err, "leave")
	if ctx == nil {
		return errNilContext
	}
	m.mu.Lock()
	s := m.session
	m.left = true
	m.mu.Unlock()
	m.idle.Stop()

	s.stop(errLeft)
	if err := s.wait(ctx); err != nil || terminal(s.leaveErr) {
		return err // nil if there was nothing left to leave
	}
	return s.leaveErr
}
