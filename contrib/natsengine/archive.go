package natsengine

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"

	"github.com/eventbus/eventbus/stream"
)

// An archive is a tar file that begins with a signature and ends with a
// checksum. docs/durability.md describes the entries between them.
const (
	archiveFormat = 1
	signatureName = "eventbus-backup"
	checksumName  = "sha256"

	// canary ends the signature. Whatever takes the file for text changes it.
	canary = "\r\n.\n\xff"

	tarBlock = 512
	// trailerSize is what the checksum does not cover: its own block, and the two that end a tar file.
	trailerSize = 3 * tarBlock
	// maxJSON is several times the largest entry that is decoded in memory.
	maxJSON = 64 << 20
)

func signature(format int) string { return fmt.Sprintf("format %d\n%s", format, canary) }

func checksumLine(h hash.Hash) string { return fmt.Sprintf("%x\n", h.Sum(nil)) }

// An archiveWriter writes an archive in one pass.
type archiveWriter struct {
	tar   *tar.Writer
	hash  hash.Hash
	began time.Time
}

func newArchiveWriter(w io.Writer) (*archiveWriter, error) {
	a := &archiveWriter{hash: sha256.New(), began: time.Now()}
	a.tar = tar.NewWriter(io.MultiWriter(w, a.hash))
	text := signature(archiveFormat)
	return a, a.add(signatureName, int64(len(text)), strings.NewReader(text))
}

func (a *archiveWriter) begin(name string, size int64) error {
	return a.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: a.began})
}

func (a *archiveWriter) add(name string, size int64, content io.Reader) error {
	err := a.begin(name, size)
	if err == nil {
		_, err = io.Copy(a.tar, content)
	}
	return err
}

func (a *archiveWriter) addJSON(name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return a.add(name, int64(len(data)), bytes.NewReader(data))
}

// finish writes the checksum, without which nothing is restored.
func (a *archiveWriter) finish() error {
	if err := a.begin(checksumName, int64(len(checksumLine(a.hash)))); err != nil {
		return err
	}
	if _, err := io.WriteString(a.tar, checksumLine(a.hash)); err != nil {
		return err
	}
	return a.tar.Close()
}

// An archive holds the entries, by name, of a file whose checksum has passed.
type archive map[string]*io.SectionReader

// readArchive copies r to the spool and checks it. What is not an archive is refused from its first bytes.
func readArchive(ctx context.Context, r io.Reader, spool *spool) (archive, error) {
	r = contextReader{ctx, r}
	head, err := io.ReadAll(io.LimitReader(r, 2*tarBlock))
	if err != nil {
		return nil, err
	}
	if err := checkSignature(head); err != nil {
		return nil, err
	}
	if _, err := io.Copy(spool, io.MultiReader(bytes.NewReader(head), r)); err != nil {
		return nil, err
	}
	a, err := indexArchive(spool.since(0))
	if err != nil {
		return nil, err
	}
	return a, verifyChecksum(ctx, spool.since(0))
}

func badBackup(format string, args ...any) error {
	return fmt.Errorf("%w: %s", stream.ErrInvalid, fmt.Sprintf(format, args...))
}

var (
	errCutShort = badBackup("the backup is cut short: its writing or a transfer did not finish")
	errAsText   = badBackup("the backup is damaged, as by a change of its line ends or encoding: save and transfer it as binary")
)

// compressors maps the first bytes of a compressed file to what made it.
var compressors = map[string]string{
	"\x1f\x8b": "gzip", "\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2", "PK\x03\x04": "zip",
}

// checkSignature takes a file's first two blocks, and names what keeps it from being read.
func checkSignature(head []byte) error {
	for magic, compressor := range compressors {
		if bytes.HasPrefix(head, []byte(magic)) {
			return badBackup("the file is compressed with %s: decompress it first", compressor)
		}
	}
	switch at := bytes.Index(bytes.ReplaceAll(head, []byte{0}, nil), []byte(signatureName)); {
	case len(head) == 0:
		return badBackup("the file is empty")
	case at < 0 || at > len("\ufeff"):
		return badBackup("the file is not a backup of eventbus streams: it begins %.24q", head)
	case !bytes.HasPrefix(head, []byte(signatureName)): // A byte order mark precedes it, or it is in UTF-16.
		return errAsText
	case len(head) < 2*tarBlock:
		return errCutShort
	}
	var format int
	text := string(head[tarBlock:])
	_, err := fmt.Sscanf(text, "format %d", &format)
	switch {
	case err == nil && format > archiveFormat:
		return badBackup("the backup is in format %d, and this release reads up to format %d: upgrade the program", format, archiveFormat)
	case !strings.HasPrefix(text, signature(archiveFormat)):
		return errAsText
	}
	return nil
}

// indexArchive finds the entries without reading them.
func indexArchive(file *io.SectionReader) (archive, error) {
	a := archive{}
	for entries := tar.NewReader(file); ; {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errCutShort
		case err != nil:
			return nil, badBackup("the backup is damaged: %v", err)
		}
		offset, _ := file.Seek(0, io.SeekCurrent) // It cannot fail.
		if header.Name != checksumName {
			a[header.Name] = io.NewSectionReader(file, offset, header.Size)
			continue
		}
		switch extra := file.Size() - offset - trailerSize; {
		case extra < 0:
			return nil, errCutShort
		case extra > 0:
			return nil, badBackup("%d bytes follow the end of the backup: something was appended to the file", extra)
		}
		return a, nil
	}
}

func verifyChecksum(ctx context.Context, file *io.SectionReader) error {
	h := sha256.New()
	if _, err := io.CopyN(h, contextReader{ctx, file}, file.Size()-trailerSize); err != nil {
		return err
	}
	want := make([]byte, trailerSize)
	copy(want, checksumLine(h))
	got, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(got, want) {
		return badBackup("the backup is damaged: its checksum does not match")
	}
	return err
}

func (a archive) open(name string) (*io.SectionReader, error) {
	if a[name] == nil {
		return nil, badBackup("the backup lacks its entry %s", name)
	}
	return io.NewSectionReader(a[name], 0, a[name].Size()), nil
}

func (a archive) decode(name string, v any) error {
	entry, err := a.open(name)
	if err != nil {
		return err
	}
	if err := json.NewDecoder(io.LimitReader(entry, maxJSON)).Decode(v); err != nil {
		return badBackup("the backup's entry %s does not decode: %v", name, err)
	}
	return nil
}
