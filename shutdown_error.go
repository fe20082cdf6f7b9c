package eventbus

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A ShutdownError is what a Shutdown returns when its context ends before the work does. Its message
// names the subscriptions that were still busy.
type ShutdownError struct {
	Abandoned int   // events dropped from Async queues; those being handled are not among them
	Err       error // the context's error

	busy string
}

func (e *ShutdownError) Error() string {
	text := fmt.Sprintf("eventbus: shutdown cut short with %d queued events abandoned: %v", e.Abandoned, e.Err)
	if e.busy != "" {
		text += "; still busy: " + e.busy
	}
	return text
}

// Unwrap returns the context's error.
func (e *ShutdownError) Unwrap() error { return e.Err }

// describeBusyLocked says what keeps a bus from being quiet. The bus does not track which sync handler a
// publish has got to, so it names all that may be the one.
func (b *Bus) describeBusyLocked() string {
	var parts []string
	if busy := b.scheduler.busy; len(busy) > 0 {
		parts = append(parts, listNames(names(busy)))
	}
	publishing := slices.DeleteFunc(slices.Clone(b.registry.topics), func(t *topic) bool { return len(t.cohorts.running()) == 0 })
	for _, t := range publishing[:min(len(publishing), maxNames)] {
		var handlers []string
		for _, s := range b.registry.subscriptions.Snapshot() {
			if !s.Gone() && s.mode == ModeSync && s.origin.covers(t) {
				handlers = append(handlers, s.name)
			}
		}
		part := fmt.Sprintf("a publish to %q", t.name)
		if len(handlers) > 0 {
			part += " (sync handlers " + listNames(handlers) + ")"
		}
		parts = append(parts, part)
	}
	if n := b.waiters.len(); n > 0 {
		parts = append(parts, fmt.Sprintf("%d waiting for room", n))
	}
	return strings.Join(parts, ", ")
}

// How many names a message lists.
const maxNames = 16

// listNames quotes each name once, and reorders its argument.
func listNames(names []string) string {
	slices.Sort(names)
	names = slices.Compact(names)
	quoted := make([]string, min(len(names), maxNames))
	for i := range quoted {
		quoted[i] = strconv.Quote(names[i])
	}
	list := strings.Join(quoted, ", ")
	if more := len(names) - len(quoted); more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return list
}
