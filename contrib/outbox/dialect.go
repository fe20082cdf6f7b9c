package outbox

import (
	"fmt"
	"strconv"
)

// A Dialect is a kind of database. The zero value is not one.
type Dialect int

// The dialects.
const (
	Postgres Dialect = iota + 1
	SQLite
)

// Schema returns the SQL that creates the tables eventbus_outbox, eventbus_outbox_lease and
// eventbus_inbox, which all names share. Running it again changes nothing. It is empty for an unknown
// dialect.
func (d Dialect) Schema() string { return dialects[d].schema }

// statements are the SQL in which the dialects differ. Everywhere, parameters first appear in the
// order of their numbers, which is how some SQLite drivers bind them.
type statements struct {
	schema string
	now    string // an expression: the database's clock, in Unix milliseconds
	limit  string // a clause: at most $2 rows
	// remove deletes the pending rows of name $1 whose seq is listed in $4, all from $2 to $3.
	remove     string
	listFormat string // makes $4 of numbers with commas between them
	// prune deletes a few rows of name $1 from the inbox, if they are over $2 milliseconds old.
	prune string
}

const (
	postgresNow = `(extract(epoch FROM statement_timestamp()) * 1000)::bigint`
	sqliteNow   = `CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)`
)

var dialects = map[Dialect]statements{
	Postgres: {
		schema: `CREATE TABLE IF NOT EXISTS eventbus_outbox (
	seq        BIGINT GENERATED ALWAYS AS IDENTITY,
	name       TEXT NOT NULL,
	event_key  BYTEA,
	event_id   BYTEA NOT NULL,
	event_time TEXT NOT NULL,
	headers    TEXT NOT NULL,
	payload    BYTEA,
	added_at   BIGINT NOT NULL,
	parked     BOOLEAN NOT NULL DEFAULT FALSE,
	cause      TEXT,
	PRIMARY KEY (name, parked, seq)
);
` + fmt.Sprintf(sharedSchema, "BYTEA"),
		now: postgresNow,
		// A queue's statistics are always stale. Shown the limit, the planner may sort a whole backlog
		// that it believes to be small, for every batch.
		limit: `LIMIT (SELECT $2::bigint)`,
		// The bounds likewise keep a bad plan from reading the backlog. The list decides what goes.
		// IS TRUE has it hashed. As a join or with ANY, a cached plan may search it anew for each row.
		remove: `DELETE FROM eventbus_outbox
			WHERE name = $1 AND parked = FALSE AND seq BETWEEN $2 AND $3 AND (seq IN (SELECT unnest($4::bigint[]))) IS TRUE`,
		listFormat: "{%s}",
		prune: `DELETE FROM eventbus_inbox WHERE ctid = ANY (ARRAY (
			SELECT ctid FROM eventbus_inbox WHERE name = $1 AND handled_at < ` + postgresNow + ` - $2
			ORDER BY handled_at LIMIT ` + strconv.Itoa(pruneRows) + ` FOR UPDATE SKIP LOCKED))`,
	},
	SQLite: {
		// Without AUTOINCREMENT a seq is used again, and a stalled relay could delete an event that it never sent.
		schema: `CREATE TABLE IF NOT EXISTS eventbus_outbox (
	seq        INTEGER PRIMARY KEY AUTOINCREMENT,
	name       TEXT NOT NULL,
	event_key  BLOB,
	event_id   BLOB NOT NULL,
	event_time TEXT NOT NULL,
	headers    TEXT NOT NULL,
	payload    BLOB,
	added_at   BIGINT NOT NULL,
	parked     BOOLEAN NOT NULL DEFAULT FALSE,
	cause      TEXT
);
CREATE INDEX IF NOT EXISTS eventbus_outbox_order ON eventbus_outbox (name, parked);
` + fmt.Sprintf(sharedSchema, "BLOB"),
		now:   sqliteNow,
		limit: `LIMIT $2`,
		remove: `DELETE FROM eventbus_outbox
			WHERE name = $1 AND parked = FALSE AND seq BETWEEN $2 AND $3 AND +seq IN (SELECT value FROM json_each($4))`,
		listFormat: "[%s]",
		prune: `DELETE FROM eventbus_inbox WHERE rowid IN (
			SELECT rowid FROM eventbus_inbox WHERE name = $1 AND handled_at < ` + sqliteNow + ` - $2
			ORDER BY handled_at LIMIT ` + strconv.Itoa(pruneRows) + `)`,
	},
}

// sharedSchema is a format, for the dialect's type of bytes.
const sharedSchema = `CREATE TABLE IF NOT EXISTS eventbus_outbox_lease (
	name       TEXT PRIMARY KEY,
	holder     TEXT NOT NULL,
	expires_at BIGINT NOT NULL
);
CREATE TABLE IF NOT EXISTS eventbus_inbox (
	name       TEXT NOT NULL,
	event      %s NOT NULL,
	handled_at BIGINT NOT NULL,
	PRIMARY KEY (name, event)
);
CREATE INDEX IF NOT EXISTS eventbus_inbox_age ON eventbus_inbox (name, handled_at);
`
