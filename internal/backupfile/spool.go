package backupfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// A Spool is a temporary file between a server, which gives a transfer up after
// five seconds without progress, and a caller, who may be slower than that.
type Spool struct {
	file *os.File
	size int64
}

// NewSpool returns an empty spool, which the caller closes.
func NewSpool() (*Spool, error) {
	file, err := os.CreateTemp("", "eventbus-backup-")
	if err != nil {
		return nil, spoolError(err)
	}
	_ = os.Remove(file.Name()) // so that a crash leaves nothing, where the system allows it
	return &Spool{file: file}, nil
}

func spoolError(err error) error {
	return fmt.Errorf("a backup passes through the temporary directory, which TMPDIR chooses: %w", err)
}

// Add keeps what write writes, and returns it.
func (s *Spool) Add(write func(io.Writer) error) (*io.SectionReader, error) {
	start := s.size
	err := write(spoolWriter{s})
	return io.NewSectionReader(s.file, start, s.size-start), err
}

// Reset lets later additions overwrite the earlier ones.
func (s *Spool) Reset() { s.size = 0 }

// Close removes the file.
func (s *Spool) Close() { _ = errors.Join(s.file.Close(), os.Remove(s.file.Name())) }

type spoolWriter struct{ *Spool }

func (w spoolWriter) Write(p []byte) (int, error) {
	n, err := w.file.WriteAt(p, w.size)
	if w.size += int64(n); err != nil {
		return n, spoolError(err)
	}
	return n, nil
}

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
