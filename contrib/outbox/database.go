package outbox

import (
	"context"
	"database/sql"
	"strings"
	"unicode/utf8"

	"github.com/eventbus/eventbus/internal/driver"
)

// A database runs the package's own statements, each outside any transaction.
type database struct {
	db      *sql.DB
	dialect Dialect
}

func (d database) statements() statements { return dialects[d.dialect] }

// check checks the arguments that [New] and [Once] have in common.
func (d database) check(name string) error {
	switch {
	case d.db == nil:
		return invalid("nil database")
	case d.dialect.Schema() == "":
		return invalid("the dialect is %d, and must be Postgres or SQLite", d.dialect)
	case strings.TrimSpace(name) == "":
		return invalid("the name is blank")
	case len(name) > driver.MaxName:
		return invalid("the name takes %d bytes, and the limit is %d", len(name), driver.MaxName)
	case name != asText(name):
		return invalid("the name is not UTF-8, or has a NUL")
	}
	return nil
}

// asText replaces what PostgreSQL refuses in a TEXT column.
func asText(s string) string {
	const replacement = string(utf8.RuneError)
	return strings.ReplaceAll(strings.ToValidUTF8(s, replacement), "\x00", replacement)
}

// withConn lends f a connection, and the context for its statement.
func (d database) withConn(ctx context.Context, f func(context.Context, *sql.Conn) error) error {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if d.dialect == SQLite {
		// A driver discards a connection that was interrupted, and a database in memory goes with it.
		ctx = context.WithoutCancel(ctx)
	}
	return explain(f(ctx, conn))
}

// exec returns how many rows the statement changed.
func (d database) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	err = d.withConn(ctx, func(ctx context.Context, conn *sql.Conn) error {
		result, err := conn.ExecContext(ctx, statement, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// scan reads the one row of a query.
func (d database) scan(ctx context.Context, query string, args []any, into ...any) error {
	return d.withConn(ctx, func(ctx context.Context, conn *sql.Conn) error {
		return conn.QueryRowContext(ctx, query, args...).Scan(into...)
	})
}

// failsWhenBusy reports whether this is a SQLite whose connections refuse to wait for each other.
func (d database) failsWhenBusy(ctx context.Context) bool {
	if d.dialect != SQLite || d.db.Stats().MaxOpenConnections == 1 {
		return false
	}
	var timeout int
	return d.scan(ctx, `PRAGMA busy_timeout`, nil, &timeout) == nil && timeout == 0
}
