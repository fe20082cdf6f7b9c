package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/testing/proctest"
	"github.com/eventbus/eventbus/stream"
)

func init() {
	roles["writer"] = bankRole(runWriter)
	roles["relay"] = bankRole(runRelay)
	roles["consumer"] = bankRole(runConsumer)
}

func TestKilledProcessesLoseNothingAndRepeatNoEffect(t *testing.T) {
	t.Parallel()
	onBothDatabasesAtOnce(t, func(t *testing.T, d *database) { killEveryRole(t, d, 7) })
}

func TestKilledProcessesSoak(t *testing.T) {
	if os.Getenv("EVENTBUS_SOAK") == "" {
		t.Skip("set EVENTBUS_SOAK")
	}
	onBothDatabasesAtOnce(t, func(t *testing.T, d *database) { killEveryRole(t, d, 20) })
}

// killEveryRole kills that many writers, as many relays and as many consumers.
func killEveryRole(t *testing.T, d *database, times int) {
	b, server := newBank(t, d), startEngineServer(t)
	engine := server.engine(t)
	writers := startPair(t, "writer", times, d.source, server.port)
	relays := startPair(t, "relay", times, d.source, server.port)
	consumers := startPair(t, "consumer", times, d.source, server.port)

	for writers.kills < times || relays.kills < times || consumers.kills < times {
		eventually(t, "another process is killed", func() bool {
			writer, consumer, relay := writers.replaceOne(), consumers.replaceOne(), relays.replaceOne()
			return writer || consumer || relay
		})
	}
	for _, p := range writers.running {
		p.Kill()
	}
	// This waits for the lock of a commit that a killed writer had already sent.
	d.exec(t, "UPDATE counters SET n = n WHERE name LIKE 'payments %'")
	b.audit(t, engine)

	payments := d.count(t, "SELECT count(*) FROM payments")
	rolledBack, resent, redelivered := writers.said("rolled back"), relays.said("resent"), consumers.said("passed over")
	t.Logf("%d payments, %d rolled back, %d sent again, %d passed over by Once", payments, rolledBack, resent, redelivered)
	require.Positive(t, rolledBack)
	require.Positive(t, resent, "no relay died between sending and deleting")
	require.Positive(t, redelivered, "no consumer died between its effect and its commit")
}

// A pair keeps two processes running in one role, and replaces those that it kills.
type pair struct {
	t       *testing.T
	role    string
	args    []string
	running [2]*proctest.Process
	fates   [2]fate
	started []*proctest.Process
	victims int // how many are to die
	kills   int
}

// A fate says how a process is to die. A positive one is a number of steps, after
// which it kills itself at the worst moment. So the narrowest gaps are sure to be hit.
type fate int

const (
	killedAtRandom fate = 0
	survives       fate = -1
)

func startPair(t *testing.T, role string, victims int, args ...string) *pair {
	p := &pair{t: t, role: role, victims: victims, args: args}
	p.start(0)
	p.start(1)
	return p
}

func (p *pair) start(i int) {
	switch n := len(p.started); {
	case n >= p.victims:
		p.fates[i] = survives
	case n%3 == 0:
		p.fates[i] = killedAtRandom
	default:
		p.fates[i] = fate(n + 1)
	}
	p.running[i] = proctest.Start(p.t, p.role, append([]string{fmt.Sprint(p.fates[i])}, p.args...)...)
	p.started = append(p.started, p.running[i])
}

// replaceOne replaces a process whose time has come, and reports whether there was one.
func (p *pair) replaceOne() bool {
	for i, process := range p.running {
		require.Empty(p.t, process.Lines("error:"), "a %s gave up", p.role)
		working := len(process.Lines("step")) > 0
		// A relay may stand by for ever behind one that survives.
		shutOut := p.role == "relay" && p.fates[i] != survives && p.fates[1-i] == survives && len(p.running[1-i].Lines("step")) > 0
		if len(process.Lines("dying")) > 0 || shutOut || p.fates[i] == killedAtRandom && working && rand.IntN(4) == 0 {
			process.Kill()
			p.kills++
			p.start(i)
			return true
		}
	}
	return false
}

// said counts the lines that all the pair's processes have begun with prefix.
func (p *pair) said(prefix string) (n int) {
	for _, process := range p.started {
		n += len(process.Lines(prefix))
	}
	return n
}

// bankRole makes a role of run, which calls step where a crash would hurt most:
// just before a commit, or if late is set, just after.
func bankRole(run func(ctx context.Context, b *bank, port string, late bool, step func()) error) proctest.Role {
	return func(args []string) error {
		last, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return err
		}
		d, err := openDatabase(args[1])
		if err != nil {
			return err
		}
		b, err := openBank(d)
		if err != nil {
			return err
		}
		self, err := os.FindProcess(os.Getpid())
		if err != nil {
			return err
		}
		var steps atomic.Int64
		err = run(context.Background(), b, args[2], last%2 == 0, func() {
			fmt.Println("step")
			if steps.Add(1) == last {
				fmt.Println("dying")
				_ = self.Kill()
				select {}
			}
		})
		return errors.Join(errors.New("ended by itself"), err)
	}
}

// runWriter rolls back every third payment.
func runWriter(ctx context.Context, b *bank, _ string, late bool, step func()) error {
	declined := errors.New("declined")
	for i := 1; ; i++ {
		err := b.pay(ctx, rand.Int(), func() error {
			if !late {
				step()
			}
			if i%3 == 1 {
				return declined
			}
			return nil
		})
		if errors.Is(err, declined) {
			fmt.Println("rolled back")
		} else if err != nil {
			return err
		}
		if late {
			step()
		}
		time.Sleep(50 * time.Millisecond) // SQLite's lock is not fair to those who wait for it
	}
}

// runRelay takes a step when an event is in the stream and its row is still in the outbox.
func runRelay(ctx context.Context, b *bank, port string, _ bool, step func()) error {
	engine, _, err := dialEngine(port, stream.Hooks{
		Append: func(context.Context, stream.Envelope) func(stream.Receipt, error) {
			return func(r stream.Receipt, err error) {
				if r.Duplicate {
					fmt.Println("resent")
				} else if err == nil {
					step()
				}
			}
		},
	})
	if err != nil {
		return err
	}
	return b.outbox.ToStream(ctx, engine)
}

// runConsumer's late step is between an effect's commit and the group's.
func runConsumer(ctx context.Context, b *bank, port string, late bool, step func()) error {
	engine, _, err := dialEngine(port, stream.Hooks{})
	if err != nil {
		return err
	}
	group, err := bookkeepers(ctx, engine)
	if err != nil {
		return err
	}
	return group.Consume(ctx, func(ctx context.Context, r stream.Record[payment]) error {
		booked := false
		book := b.bookOnce(func() {
			if booked = true; !late {
				step()
			}
		})
		if err := book(ctx, r); err != nil {
			return err
		}
		if !booked {
			fmt.Println("passed over")
		} else if late {
			step()
		}
		return nil
	})
}
