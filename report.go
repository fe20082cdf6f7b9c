package eventbus

// A Report says what became of an admitted event by the time that Publish returned.
type Report struct {
	Sequence  uint64 // the event's place among all those of the bus, from 1
	Succeeded int    // sync handlers that returned nil
	Failed    int    // sync handlers that did not, and predicates and key functions that panicked
	Queued    int    // queues that took the event
	Dropped   int    // queues that refused it, or dropped their oldest event to take it

	err error
}

// Err joins a [*Failure] for each of Failed, and is nil if there is none. Drops are not among them.
func (r Report) Err() error { return r.err }

// A DrainReport says what one call of [Bus.Drain] did.
type DrainReport struct {
	Succeeded int // events for which the handler returned nil
	Failed    int // events for which it did not
	Expired   int // events that were past their MaxAge
	Remaining int // events still queued

	err error
}

// Err joins a [*Failure] for each of Failed, and is nil if there is none.
func (r DrainReport) Err() error { return r.err }
