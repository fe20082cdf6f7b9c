// Releasedmember is a member of a group on the tests' "work" stream. The tests
// build it against the released library, so it can use nothing newer.
//
// Its arguments are a NATS URL and the group. It reads commands, one to a line,
// and answers each with "done" and any result.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

type step struct {
	Key string
	N   int
}

func main() {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	conn, err := nats.Connect(os.Args[1], nats.Timeout(time.Minute))
	check(err)
	engine, err := natsengine.New(conn)
	check(err)
	work, err := stream.Open(context.Background(), engine, "work", stream.Config[step]{MustExist: true})
	check(err)

	m := member{work: work, name: os.Args[2]}
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		fmt.Println("done", m.obey(context.Background(), commands.Text()))
	}
}

type member struct {
	work  *stream.Stream[step]
	name  string
	leave func()
}

func (m *member) obey(ctx context.Context, command string) (result string) {
	switch command {
	case "open":
		m.open(ctx)
	case "join":
		m.join(ctx)
	case "leave":
		m.leave()
	case "stats":
		stats, err := m.work.Stats(ctx)
		check(err)
		encoded, err := json.Marshal(stats.Groups)
		check(err)
		return string(encoded)
	case "redrive":
		_, err := m.open(ctx).Redrive(ctx, func(_ context.Context, r stream.Record[step]) error {
			report("redriven", r)
			return nil
		})
		check(err)
	default:
		check(fmt.Errorf("unknown command %q", command))
	}
	return ""
}

// open rewrites the group's roster, without the fields that the release does not know.
func (m *member) open(ctx context.Context) *stream.Group[step] {
	g, err := m.work.Group(ctx, m.name, stream.GroupConfig[step]{MustExist: true})
	check(err)
	return g
}

func (m *member) join(ctx context.Context) {
	g, left := m.open(ctx), make(chan struct{})
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer close(left)
		check(g.Consume(ctx, handle))
	}()
	m.leave = func() {
		cancel()
		<-left
	}
}

// handle fails the events that have a "fail" header.
func handle(_ context.Context, r stream.Record[step]) error {
	if cause, ok := r.Headers["fail"]; ok {
		report("failed", r)
		return errors.New(cause)
	}
	report("handled", r)
	return nil
}

func report(what string, r stream.Record[step]) {
	fmt.Println(what, r.Value.Key, r.Value.N, r.Partition, r.Offset, time.Now().UnixNano())
}

func check(err error) {
	if err != nil {
		fmt.Println("error:", err)
		os.Exit(1)
	}
}
