package driver

import (
	"context"
	"errors"
	"io"
)

// ErrExists is terminal, and package stream exports it as its own.
var ErrExists = errors.New("already exists")

// An Archiver is a [Driver] that can back up its streams. Its methods keep the
// contracts of Engine.Backup and Engine.Restore in package stream. The names
// are valid, sorted and distinct, and none means all.
type Archiver interface {
	Backup(ctx context.Context, w io.Writer, names []string) error
	Restore(ctx context.Context, r io.Reader, names []string) error
}
