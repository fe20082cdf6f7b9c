package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/contrib/outbox"
	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

func init() { roles[proctest.NodeRole] = runEngineServer }

// A payment is a row and an event. Number counts an account's committed
// payments, so it repeats after a rollback. Token never does.
type payment struct {
	Account string
	Number  int
	Token   string
}

var paymentsConfig = stream.Config[payment]{
	Partitions:   4,
	Key:          func(p payment) string { return p.Account },
	DedupeWindow: time.Hour,
}

// A bank is a service that makes payments, and books them as their events arrive.
type bank struct {
	*database
	outbox *outbox.Outbox[payment]
}

// The table bookings has no unique column, so nothing but Once keeps a repeat out of it.
const bankSchema = `
CREATE TABLE counters (name TEXT PRIMARY KEY, n INTEGER NOT NULL);
CREATE TABLE payments (account TEXT, number INTEGER, token TEXT);
CREATE TABLE bookings (account TEXT, number INTEGER, token TEXT);`

func newBank(t testing.TB, d *database, opts ...outbox.Option) *bank {
	t.Helper()
	d.exec(t, bankSchema)
	b, err := openBank(d, opts...)
	require.NoError(t, err)
	return b
}

func openBank(d *database, opts ...outbox.Option) (*bank, error) {
	opts = append([]outbox.Option{outbox.WithPoll(10 * time.Millisecond), outbox.WithLogger(slog.New(slog.DiscardHandler))}, opts...)
	o, err := outbox.New(d.DB, d.dialect, "payments", paymentsConfig, opts...)
	return &bank{d, o}, err
}

// enter gives the account's next number in table to a new row. Taking the
// number locks the account until tx ends, as a service's own update would.
func enter(ctx context.Context, tx *sql.Tx, table, account, token string) (payment, error) {
	p := payment{Account: account, Token: token}
	const next = `INSERT INTO counters VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET n = counters.n + 1 RETURNING n`
	if err := tx.QueryRowContext(ctx, next, table+" "+account).Scan(&p.Number); err != nil {
		return p, err
	}
	_, err := tx.ExecContext(ctx, "INSERT INTO "+table+" VALUES ($1, $2, $3)", p.Account, p.Number, p.Token)
	return p, err
}

// pay makes payment i. It calls beforeCommit, whose error rolls the payment back.
func (b *bank) pay(ctx context.Context, i int, beforeCommit func() error) error {
	return b.transact(ctx, func(tx *sql.Tx) error {
		p, err := enter(ctx, tx, "payments", fmt.Sprint("account-", i%7), rand.Text())
		if err != nil {
			return err
		}
		if err := b.outbox.Add(ctx, tx, stream.Message[payment]{Value: p}); err != nil {
			return err
		}
		return beforeCommit()
	})
}

// bookOnce returns the handler that books payments, numbering them in the order of their arrival.
func (b *bank) bookOnce(beforeCommit func()) eventbus.Handler[stream.Record[payment]] {
	return outbox.Once(b.DB, b.dialect, "bookings", time.Hour, func(ctx context.Context, tx *sql.Tx, r stream.Record[payment]) error {
		_, err := enter(ctx, tx, "bookings", r.Value.Account, r.Value.Token)
		beforeCommit()
		return err
	})
}

func bookkeepers(ctx context.Context, e *stream.Engine) (*stream.Group[payment], error) {
	s, err := stream.Open(ctx, e, "payments", paymentsConfig)
	if err != nil {
		return nil, err
	}
	return s.Group(ctx, "bookkeepers", stream.GroupConfig[payment]{
		Attempts: stream.Forever, Backoff: 10 * time.Millisecond, MaxBackoff: 100 * time.Millisecond, SessionTimeout: 500 * time.Millisecond,
	})
}

// byAccount lists a table's rows in order.
func (b *bank) byAccount(t testing.TB, table string) map[string][]payment {
	t.Helper()
	rows, err := b.Query("SELECT account, number, token FROM " + table + " ORDER BY number")
	require.NoError(t, err)
	defer rows.Close()
	accounts := map[string][]payment{}
	for rows.Next() {
		var p payment
		require.NoError(t, rows.Scan(&p.Account, &p.Number, &p.Token))
		accounts[p.Account] = append(accounts[p.Account], p)
	}
	require.NoError(t, rows.Err())
	return accounts
}

func (b *bank) awaitRelayed(t testing.TB) {
	t.Helper()
	eventually(t, "the outbox is empty", func() bool {
		stats, err := b.outbox.Stats(t.Context())
		require.Zero(t, stats.Parked)
		return err == nil && stats.Pending == 0
	})
}

func (b *bank) awaitBooked(t testing.TB, e *stream.Engine) {
	t.Helper()
	b.awaitRelayed(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	group, err := bookkeepers(ctx, e)
	require.NoError(t, err)
	require.NoError(t, group.Flush(ctx))
}

// audit waits for the relays and consumers to catch up. The events and the bookings
// must then be the committed payments: no more, no fewer, and each account's in order.
func (b *bank) audit(t testing.TB, e *stream.Engine) {
	t.Helper()
	b.awaitBooked(t, e)
	ctx := t.Context()
	s, err := stream.Open(ctx, e, "payments", paymentsConfig)
	require.NoError(t, err)
	events := map[string][]payment{}
	for r, err := range s.Read(ctx, stream.Oldest(), stream.UntilEnd()) {
		require.NoError(t, err)
		events[r.Key] = append(events[r.Key], r.Value)
	}
	committed := b.byAccount(t, "payments")
	require.NotEmpty(t, committed)
	require.Equal(t, committed, events, "the events")
	require.Equal(t, committed, b.byAccount(t, "bookings"), "the effects")
}

// An engineServer is a NATS server in a child process, which keeps its data across restarts.
type engineServer struct {
	*proctest.Process
	dir, port string
}

func startEngineServer(t testing.TB) *engineServer {
	t.Helper()
	port, err := freePort()
	require.NoError(t, err)
	s := &engineServer{dir: t.TempDir(), port: port}
	s.start(t)
	return s
}

func (s *engineServer) start(t testing.TB) {
	t.Helper()
	s.Process = proctest.Start(t, proctest.NodeRole, s.dir, s.port)
	s.Await("ready", 1)
}

func runEngineServer(args []string) error {
	port, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: port, JetStream: true, StoreDir: args[0]})
	if err != nil {
		return err
	}
	if s.Start(); !s.ReadyForConnections(patience) {
		return errors.New("the server did not start")
	}
	fmt.Println("ready")
	s.WaitForShutdown()
	return nil
}

// engine returns an engine on the server, which lasts as long as the test.
func (s *engineServer) engine(t testing.TB) *stream.Engine {
	t.Helper()
	e, conn, err := dialEngine(s.port, stream.Hooks{})
	require.NoError(t, err)
	t.Cleanup(func() {
		conn.Close() // first, since the server may be gone
		_ = e.Close()
	})
	return e
}

func dialEngine(port string, hooks stream.Hooks) (*stream.Engine, *nats.Conn, error) {
	conn, err := nats.Connect("nats://127.0.0.1:"+port, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.Timeout(patience))
	if err != nil {
		return nil, nil, err
	}
	e, err := natsengine.New(conn, natsengine.WithEngineOptions(stream.WithHooks(hooks), stream.WithLogger(slog.New(slog.DiscardHandler))))
	return e, conn, err
}
