package natsengine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// A spool is a temporary file between a server, which gives a transfer up after
// five seconds without progress, and a caller, who may be slower than that.
type spool struct {
	file *os.File
	size int64
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "eventbus-backup-")
	if err != nil {
		return nil, spoolError(err)
	}
	_ = os.Remove(file.Name()) // so that a crash leaves nothing, where the system allows it
	return &spool{file: file}, nil
}

func spoolError(err error) error {
	return fmt.Errorf("a backup passes through the temporary directory, which TMPDIR chooses: %w", err)
}

func (s *spool) Write(p []byte) (int, error) {
	n, err := s.file.WriteAt(p, s.size)
	if s.size += int64(n); err != nil {
		return n, spoolError(err)
	}
	return n, nil
}

// since returns what has been written from an offset on.
func (s *spool) since(offset int64) *io.SectionReader {
	return io.NewSectionReader(s.file, offset, s.size-offset)
}

// reset lets the file's room be used again.
func (s *spool) reset() { s.size = 0 }

func (s *spool) close() { _ = errors.Join(s.file.Close(), os.Remove(s.file.Name())) }

// A contextReader fails once its context has ended.
type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
