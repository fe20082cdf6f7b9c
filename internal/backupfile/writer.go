package backupfile

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"net/url"
	"strings"
	"time"
)

// A Writer writes a backup in one pass.
type Writer struct {
	tar   *tar.Writer
	hash  hash.Hash
	began time.Time
}

// NewWriter writes the beginning of a backup.
func NewWriter(ctx context.Context, out io.Writer, m Manifest) (*Writer, error) {
	escaped := make([]string, len(m.Streams))
	for i, name := range m.Streams {
		escaped[i] = url.QueryEscape(name)
	}
	m.Streams = escaped
	manifest, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	if len(manifest) > maxManifest {
		return nil, fmt.Errorf("the names of the streams exceed %d bytes: back up fewer at a time", maxManifest)
	}
	w := &Writer{hash: sha256.New(), began: time.Now().Truncate(time.Second)}
	w.tar = tar.NewWriter(io.MultiWriter(out, w.hash))
	if err := w.Add(ctx, signatureName, strings.NewReader(signature)); err != nil {
		return nil, err
	}
	return w, w.Add(ctx, manifestName, bytes.NewReader(manifest))
}

// Content is a reader that knows its length.
type Content interface {
	io.Reader
	Size() int64
}

// Add writes an entry.
func (w *Writer) Add(ctx context.Context, name string, content Content) error {
	err := w.begin(name, content.Size())
	if err == nil {
		_, err = io.Copy(w.tar, contextReader{ctx, content})
	}
	return err
}

func (w *Writer) begin(name string, size int64) error {
	return w.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.began})
}

// Finish writes the checksum, without which nothing is restored.
func (w *Writer) Finish() error {
	if err := w.begin(checksumName, int64(len(checksumLine(w.hash)))); err != nil {
		return err
	}
	if _, err := io.WriteString(w.tar, checksumLine(w.hash)); err != nil {
		return err
	}
	return w.tar.Close()
}
