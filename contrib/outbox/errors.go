package outbox

import (
	"errors"
	"fmt"
	"strings"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

var (
	errNilContext   = invalid("nil context")
	errMissingTable = errors.New("a table is missing: run the SQL of Dialect.Schema in your migrations")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", stream.ErrInvalid, fmt.Errorf(format, args...))
}

// annotate says in a non-nil *err what was being done, and under which name.
func annotate(err *error, name, op string) {
	if *err != nil {
		*err = fmt.Errorf("outbox %.*q: %s: %w", driver.MaxName, name, op, *err)
	}
}

// A terminalError ends a relay, because trying again could not help.
type terminalError struct{ error }

func (e terminalError) Unwrap() error { return e.error }

// isTerminal does not look inside err, where a subscriber may have put the error of another outbox.
func isTerminal(err error) bool {
	_, is := err.(terminalError) //nolint:errorlint // see above
	return is
}

// explain recognises a driver's error for a table that does not exist.
func explain(err error) error {
	if err == nil {
		return nil
	}
	const undefinedTable = "42P01"
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) && postgres.SQLState() == undefinedTable || strings.Contains(err.Error(), "no such table") {
		return terminalError{fmt.Errorf("%w: %w", errMissingTable, err)}
	}
	return err
}

// isBusy reports whether err is SQLite's refusal to wait any longer for another connection.
func isBusy(err error) bool {
	return err != nil && strings.Contains(err.Error(), "database is locked")
}
