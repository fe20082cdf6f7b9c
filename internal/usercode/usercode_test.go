package usercode_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/usercode"
)

var errExited = errors.New("exited")

type hook = func(context.Context, string) (context.Context, func(error))

// A journal is a chain of hooks that writes down what happens to it.
type journal struct {
	usercode.Hooks[string, func(error)]
	lines []string
}

func newJournal() *journal {
	j := new(journal)
	j.OnPanic = func(_ context.Context, p *usercode.Panic) { j.note("panic", p.Value) }
	return j
}

func (j *journal) note(what string, detail any) {
	j.lines = append(j.lines, fmt.Sprint(what, " ", detail))
}

func (j *journal) hook(name string) hook {
	return func(ctx context.Context, subject string) (context.Context, func(error)) {
		j.note(name, subject)
		return context.WithValue(ctx, j, name), func(err error) { j.note(name, err) }
	}
}

func explode() { panic("boom") }

func TestTryReturnsAPanicWithItsStack(t *testing.T) {
	require.Nil(t, usercode.Try(func() {}))
	p := usercode.Try(explode)
	require.Equal(t, "boom", p.Value)
	require.Contains(t, string(p.Stack), "explode")
}

func TestHooksNestAndThoseThatPanicOrReturnNilChangeNothing(t *testing.T) {
	j := newJournal()
	j.Chain = []hook{
		j.hook("outer"),
		func(context.Context, string) (context.Context, func(error)) { panic("before") },
		j.hook("inner"),
		func(context.Context, string) (context.Context, func(error)) { return nil, nil },
		func(context.Context, string) (context.Context, func(error)) {
			return nil, func(error) { panic("after") }
		},
	}
	err := usercode.Around(t.Context(), &j.Hooks, "job", errExited, func(ctx context.Context) error {
		j.note("call", ctx.Value(j))
		return io.EOF
	})
	require.Equal(t, io.EOF, err)
	require.Equal(t, []string{"outer job", "panic before", "inner job", "call inner", "panic after", "inner EOF", "outer EOF"}, j.lines)
}

func TestHooksHearOfACallThatExitsItsGoroutine(t *testing.T) {
	j := newJournal()
	j.Chain = []hook{j.hook("hook")}
	var wg sync.WaitGroup
	wg.Go(func() {
		_ = usercode.Around(t.Context(), &j.Hooks, "job", errExited, func(context.Context) error { runtime.Goexit(); return nil })
	})
	wg.Wait()
	require.Equal(t, []string{"hook job", "hook exited"}, j.lines)
}
