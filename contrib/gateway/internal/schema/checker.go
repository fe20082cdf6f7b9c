// Package schema checks JSON values against JSON Schemas, at a bounded cost.
//
// The jsonschema library reads a schema: it knows the drafts, the metaschemas,
// references and most formats. Its validator cannot be stopped, and can take
// exponential time and memory, so this package applies the compiled schema itself.
package schema

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"
)

// Limits on one job.
const (
	maxSteps       = 25_000_000 // a step takes some 20 ns
	maxPatternTime = time.Second
)

// Limits on all jobs together. A job that outgrows the light ones needs one of
// a few turns to go on, so that costly jobs do not hold up the others.
const (
	lightSteps       = 16_000
	lightDepth       = 64
	lightPatternTime = time.Millisecond

	maxTurns   = 4
	maxWaiting = 256
	maxWait    = time.Second
)

// ErrBusy means that a job got no turn in time.
var ErrBusy = errors.New("too many large values and schemas are being checked")

// A Refusal says why a value or a schema is not accepted.
type Refusal struct {
	Field  string // a JSON Pointer
	Detail string
}

func (r *Refusal) Error() string { return r.Detail }

func refuse(format string, args ...any) *Refusal {
	return &Refusal{Detail: fmt.Sprintf(format, args...)}
}

func (r *Refusal) at(field string) *Refusal {
	r.Field = field
	return r
}

// A Checker bounds the work of its jobs, and keeps the schemas that they compile.
type Checker struct {
	turns   *semaphore.Weighted
	waiting *semaphore.Weighted
	cache   cache
}

// NewChecker returns a Checker.
func NewChecker() *Checker {
	return &Checker{
		turns:   semaphore.NewWeighted(int64(min(max(runtime.GOMAXPROCS(0), 2), maxTurns))),
		waiting: semaphore.NewWeighted(maxWaiting),
	}
}

// A Job is the checking that one request needs. It is for one goroutine.
type Job struct {
	checker *Checker
	ctx     context.Context

	steps       int
	nextCheck   int // the steps at which to look at the limits and the context again
	patternTime time.Duration
	hasTurn     bool
	err         error // why the job has stopped
}

// Begin starts a job, which stops when ctx is done. The caller must call [Job.End].
func (c *Checker) Begin(ctx context.Context) *Job { return &Job{checker: c, ctx: ctx} }

// End gives up the job's turn.
func (j *Job) End() {
	if j.hasTurn {
		j.hasTurn = false
		j.checker.turns.Release(1)
	}
}

// spend counts work that is about to be done, and reports whether it may be.
func (j *Job) spend(steps int) bool {
	j.steps += min(steps, maxSteps+1)
	return j.steps < j.nextCheck || j.check()
}

func (j *Job) check() bool {
	switch {
	case j.err != nil:
		j.steps = 0 // so that it cannot overflow
		return false
	case j.ctx.Err() != nil:
		return j.stop(context.Cause(j.ctx))
	case j.steps > maxSteps:
		return j.stop(refuse("checking takes more than the limit of %d steps a request; send less at once, or simplify the schema", maxSteps))
	}
	j.nextCheck = j.steps + lightSteps/4
	return j.steps <= lightSteps || j.takeTurn()
}

// stop ends the job's work, and returns false.
func (j *Job) stop(err error) bool {
	if j.err == nil {
		j.err, j.nextCheck = err, 0
	}
	return false
}

func (j *Job) takeTurn() bool {
	c := j.checker
	if j.hasTurn = j.hasTurn || c.turns.TryAcquire(1); j.hasTurn {
		return true
	}
	if !c.waiting.TryAcquire(1) {
		return j.stop(fmt.Errorf("%w: the limit of %d are waiting", ErrBusy, maxWaiting))
	}
	defer c.waiting.Release(1)
	ctx, cancel := context.WithTimeoutCause(j.ctx, maxWait, fmt.Errorf("%w: no turn came within the limit of %v", ErrBusy, maxWait))
	defer cancel()
	j.hasTurn = c.turns.Acquire(ctx, 1) == nil
	return j.hasTurn || j.stop(context.Cause(ctx))
}
