package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

const (
	insertRows = 32      // in one statement; SQLite drivers are slow to bind many more
	batchRows  = 4000    // the most that a relay reads at once
	batchBytes = 8 << 20 // of payload, after which it reads no further row
	maxCause   = 1024    // bytes
)

// A table is the rows of one name in eventbus_outbox.
type table struct {
	database
	name string
}

// A row is an event as it is stored.
type row struct {
	seq     int64
	key, id []byte
	time    string // RFC 3339
	headers string // as a URL's query, which is legible and keeps any bytes
	payload []byte
}

// message returns the row's event with its payload still encoded.
func (r *row) message() (m stream.Message[[]byte], err error) {
	m.Key, m.ID, m.Value = string(r.key), string(r.id), r.payload
	if m.Time, err = time.Parse(time.RFC3339Nano, r.time); err != nil {
		return m, invalid("decoding the time: %w", err)
	}
	if r.headers == "" {
		return m, nil
	}
	values, err := url.ParseQuery(r.headers)
	if err != nil {
		return m, invalid("decoding the headers: %w", err)
	}
	m.Headers = make(map[string]string, len(values))
	for name := range values {
		m.Headers[name] = values.Get(name)
	}
	return m, nil
}

func encodeHeaders(headers map[string]string) string {
	values := make(url.Values, len(headers))
	for name, value := range headers {
		values.Set(name, value)
	}
	return values.Encode()
}

func (t table) insert(ctx context.Context, tx Execer, entries []driver.Entry) error {
	now := time.Now()
	for chunk := range slices.Chunk(entries, insertRows) {
		args := []any{t.name, now.UnixMilli()}
		tuples := make([]string, len(chunk))
		for i, e := range chunk {
			if e.Time.IsZero() {
				e.Time = now
			}
			n := len(args)
			tuples[i] = fmt.Sprintf("($1, $2, $%d, $%d, $%d, $%d, $%d)", n+1, n+2, n+3, n+4, n+5)
			args = append(args, []byte(e.Key), []byte(e.ID), e.Time.UTC().Format(time.RFC3339Nano), encodeHeaders(e.Headers), e.Data)
		}
		const insert = `INSERT INTO eventbus_outbox (name, added_at, event_key, event_id, event_time, headers, payload) VALUES `
		if _, err := tx.ExecContext(ctx, insert+strings.Join(tuples, ", "), args...); err != nil {
			return explain(err)
		}
	}
	return nil
}

// read returns the lowest pending rows, and whether there may be more. It keeps no place between calls,
// because a transaction that commits late reveals rows below those already sent.
func (t table) read(ctx context.Context, limit int) (batch []row, more bool, err error) {
	query := `SELECT seq, event_key, event_id, event_time, headers, payload FROM eventbus_outbox
		WHERE name = $1 AND parked = FALSE ORDER BY seq ` + t.statements().limit
	size := 0
	err = t.withConn(ctx, func(ctx context.Context, conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, query, t.name, limit)
		if err != nil {
			return err
		}
		defer rows.Close()
		var r row
		for size < batchBytes && rows.Next() {
			if err := rows.Scan(&r.seq, &r.key, &r.id, &r.time, &r.headers, &r.payload); err != nil {
				return err
			}
			batch, size = append(batch, r), size+len(r.payload)
		}
		return rows.Err()
	})
	return batch, len(batch) == limit || size >= batchBytes, err
}

// remove deletes exactly these rows, which are in order, and none that has appeared between them.
func (t table) remove(ctx context.Context, rows []row) error {
	if len(rows) == 0 {
		return nil
	}
	var list []byte
	for i := range rows {
		list = strconv.AppendInt(append(list, ','), rows[i].seq, 10)
	}
	s := t.statements()
	_, err := t.exec(ctx, s.remove, t.name, rows[0].seq, rows[len(rows)-1].seq, fmt.Sprintf(s.listFormat, list[1:]))
	return err
}

func (t table) park(ctx context.Context, seq int64, cause error) error {
	text := asText(cause.Error())
	text = strings.ToValidUTF8(text[:min(len(text), maxCause)], "")
	_, err := t.exec(ctx, `UPDATE eventbus_outbox SET parked = TRUE, cause = $1
		WHERE name = $2 AND parked = FALSE AND seq = $3`, text, t.name, seq)
	return err
}

func (t table) unpark(ctx context.Context) (int, error) {
	n, err := t.exec(ctx, `UPDATE eventbus_outbox SET parked = FALSE, cause = NULL WHERE name = $1 AND parked = TRUE`, t.name)
	return int(n), err
}

func (t table) count(ctx context.Context) (s Stats, err error) {
	var oldest sql.NullInt64
	err = t.scan(ctx, `SELECT count(*) FILTER (WHERE NOT parked), count(*) FILTER (WHERE parked),
		min(added_at) FILTER (WHERE NOT parked) FROM eventbus_outbox WHERE name = $1`,
		[]any{t.name}, &s.Pending, &s.Parked, &oldest)
	if oldest.Valid {
		s.Oldest = time.UnixMilli(oldest.Int64)
	}
	return s, err
}
