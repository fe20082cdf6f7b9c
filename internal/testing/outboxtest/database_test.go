package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/internal/testing/proctest"
)

// roles are what the tests run in child processes.
var roles = map[string]proctest.Role{}

func TestMain(m *testing.M) {
	proctest.Main(roles)
	status := m.Run()
	postgres.remove()
	os.Exit(status)
}

// A database is a real one, which a single test has to itself.
type database struct {
	*sql.DB
	dialect outbox.Dialect
	source  string // for openDatabase
}

var dialects = []struct {
	name    string
	dialect outbox.Dialect
}{{"SQLite", outbox.SQLite}, {"Postgres", outbox.Postgres}}

// onEachDatabase runs test on a new database of each dialect, which has the outbox's tables.
func onEachDatabase(t *testing.T, test func(t *testing.T, d *database)) {
	t.Helper()
	for _, each := range dialects {
		t.Run(each.name, func(t *testing.T) { test(t, newDatabase(t, each.dialect)) })
	}
}

// onBothDatabasesAtOnce is [onEachDatabase] for tests that mostly wait, and so need not count against -parallel.
func onBothDatabasesAtOnce(t *testing.T, test func(t *testing.T, d *database)) {
	var running sync.WaitGroup
	for _, each := range dialects {
		running.Go(func() { t.Run(each.name, func(t *testing.T) { test(t, newDatabase(t, each.dialect)) }) })
	}
	running.Wait()
}

func newSQLite(t testing.TB) *database   { return newDatabase(t, outbox.SQLite) }
func newPostgres(t testing.TB) *database { return newDatabase(t, outbox.Postgres) }

func newDatabase(t testing.TB, dialect outbox.Dialect) *database {
	t.Helper()
	d := emptyDatabase(t, dialect)
	d.exec(t, dialect.Schema())
	return d
}

// emptyDatabase returns a file of SQLite's or a schema of PostgreSQL's, with no tables.
func emptyDatabase(t testing.TB, dialect outbox.Dialect) *database {
	t.Helper()
	if dialect == outbox.SQLite {
		file := filepath.Join(t.TempDir(), "test.db")
		return connect(t, file+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	}
	schema := "test_" + strings.ToLower(rand.Text())
	d := connect(t, postgres.require(t)+"&search_path="+schema)
	d.exec(t, "CREATE SCHEMA "+schema)
	return d
}

// connect opens a pool of connections that lasts as long as the test.
func connect(t testing.TB, source string) *database {
	t.Helper()
	d, err := openDatabase(source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func openDatabase(source string) (*database, error) {
	driver, dialect := "sqlite", outbox.SQLite
	if strings.HasPrefix(source, "postgres://") {
		driver, dialect = "pgx", outbox.Postgres
	}
	db, err := sql.Open(driver, source)
	return &database{DB: db, dialect: dialect, source: source}, err
}

func (d *database) exec(t testing.TB, query string, args ...any) {
	t.Helper()
	_, err := d.Exec(query, args...)
	require.NoError(t, err)
}

// count runs a query that gives one number.
func (d *database) count(t testing.TB, query string, args ...any) (n int) {
	t.Helper()
	require.NoError(t, d.QueryRow(query, args...).Scan(&n))
	return n
}

// inTx runs f in a transaction, which must commit.
func (d *database) inTx(t testing.TB, f func(*sql.Tx) error) {
	t.Helper()
	require.NoError(t, d.transact(t.Context(), f))
}

// transact commits what f did, or rolls it back if f fails.
func (d *database) transact(ctx context.Context, f func(*sql.Tx) error) error {
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := f(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// patience bounds what should take far less. Only a failing test waits it out.
const patience = 2 * time.Minute

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}
