package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A letter is stored as a line of JSON, followed by the payload.
type letter struct {
	Key     text      `json:"key,omitempty"`
	ID      text      `json:"id,omitempty"`
	Time    time.Time `json:"time"`
	Headers textMap   `json:"headers,omitempty"`
	Attempt int       `json:"attempt"`
	Lost    uint64    `json:"lost,omitempty"`
	Cause   text      `json:"cause"`

	Amendment string `json:"amendment,omitempty"` // random, and new with each payload
	Requeued  bool   `json:"requeued,omitempty"`
	Calls     int    `json:"calls,omitempty"` // begun since it was requeued, and never ended
}

const maxCause = 1024

// causeText returns as much of a failure's text as is stored.
func causeText(cause error) text {
	why := fmt.Sprint(cause)
	return text(strings.ToValidUTF8(why[:min(len(why), maxCause)], ""))
}

// encode returns the stored form of the letter, with the payload of e.
func (l letter) encode(e *driver.Entry) (driver.Item, error) {
	head, err := json.Marshal(l)
	return withPayload(append(head, '\n'), e), err
}

// encodeLetter returns the stored form of the dead letter for e, at which the cursor stands.
func encodeLetter(e *driver.Entry, at cursor, cause error) (driver.Item, error) {
	return letter{
		Key: text(e.Key), ID: text(e.ID), Time: e.Time.UTC(), Headers: e.Headers,
		Attempt: at.attempt(), Lost: at.Unreported, Cause: causeText(cause),
	}.encode(e)
}

// A storedLetter is a letter with its event. It is zero if there is none.
type storedLetter struct {
	letter
	entry    driver.Entry
	revision uint64
}

func (g *group) parseLetter(p Position, item driver.Item) (l storedLetter, err error) {
	if item.Revision == 0 {
		return l, nil
	}
	head, data, _ := bytes.Cut(item.Data, []byte("\n"))
	if err := parse(g.id.letterKey(p), head, &l.letter); err != nil {
		return storedLetter{}, err
	}
	l.entry = driver.Entry{Key: string(l.Key), ID: string(l.ID), Time: l.Time, Headers: l.Headers, Offset: p.Offset}
	restorePayload(&l.entry, item, data)
	l.revision = item.Revision
	return l, nil
}

func (g *group) readLetter(ctx context.Context, p Position) (storedLetter, error) {
	item, err := g.store.table.Get(ctx, g.id.letterKey(p))
	if err := firstError(err, ctx.Err()); err != nil {
		return storedLetter{}, err
	}
	return g.parseLetter(p, item)
}

// updateLetter applies change, which must be idempotent, to the letter at p if there is one, and returns the result.
func (g *group) updateLetter(ctx context.Context, p Position, change func(*storedLetter)) (l storedLetter, err error) {
	revision, err := rewrite(ctx, g.store.table, g.id.letterKey(p), func(item driver.Item) (_ driver.Item, err error) {
		if l, err = g.parseLetter(p, item); err != nil || l.revision == 0 {
			return item, err
		}
		change(&l)
		return l.encode(&l.entry)
	})
	l.revision = revision
	return l, err
}
