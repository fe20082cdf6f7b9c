package backupfile

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/eventbus/eventbus/internal/driver"
)

var (
	errCutShort = Invalid("the backup is cut short: its writing or a transfer did not finish")
	errAsText   = Invalid("the backup is damaged, as by a change of its line ends or encoding: save and transfer it as binary")
	errManifest = Invalid("the backup's manifest is damaged")
)

// Peek reads only as far as the manifest, and returns it with a reader of the
// whole file. The checksum has yet to pass, but [Read] returns no other manifest.
func Peek(r io.Reader) (m Manifest, whole io.Reader, err error) {
	var consumed bytes.Buffer
	head := io.TeeReader(io.LimitReader(r, maxManifest+4*tarBlock), &consumed)
	first, err := io.ReadAll(io.LimitReader(head, 2*tarBlock))
	if err == nil {
		err = checkSignature(first)
	}
	if err == nil {
		m, err = readManifest(tar.NewReader(head))
	}
	return m, io.MultiReader(&consumed, r), err
}

// compressors maps the first bytes of a compressed file to what made it.
var compressors = map[string]string{
	"\x1f\x8b": "gzip", "\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2", "PK\x03\x04": "zip",
}

// checkSignature takes a file's first two blocks, and names what keeps it from being read.
func checkSignature(head []byte) error {
	for magic, compressor := range compressors {
		if bytes.HasPrefix(head, []byte(magic)) {
			return Invalid("the file is compressed with %s: decompress it first", compressor)
		}
	}
	switch at := bytes.Index(bytes.ReplaceAll(head, []byte{0}, nil), []byte(signatureName)); {
	case len(head) == 0:
		return Invalid("the file is empty")
	case at < 0 || at > len("\ufeff"):
		return Invalid("the file is not a backup of eventbus streams: it begins %.24q", head)
	case !bytes.HasPrefix(head, []byte(signatureName)): // A byte order mark precedes it, or it is in UTF-16.
		return errAsText
	case len(head) < 2*tarBlock:
		return errCutShort
	}
	var version int
	text := string(head[tarBlock:])
	_, err := fmt.Sscanf(text, signatureLine, &version)
	switch {
	case err == nil && version > format:
		return Invalid("the backup is in format %d, and this release reads up to format %d: upgrade the program", version, format)
	case !strings.HasPrefix(text, signature):
		return errAsText
	}
	return nil
}

func readManifest(entries *tar.Reader) (m Manifest, err error) {
	header, err := entries.Next()
	if err != nil {
		return m, explain(err)
	}
	if header.Name != manifestName || header.Size > maxManifest {
		return m, errManifest
	}
	data, err := io.ReadAll(entries)
	if err != nil {
		return m, explain(err)
	}
	if json.Unmarshal(data, &m) != nil {
		return Manifest{}, errManifest
	}
	for i, escaped := range m.Streams {
		name, err := url.QueryUnescape(escaped)
		if err != nil || strings.TrimSpace(name) == "" || len(name) > driver.MaxName || i > 0 && name <= m.Streams[i-1] {
			return Manifest{}, errManifest
		}
		m.Streams[i] = name
	}
	return m, nil
}

// explain translates what package tar says of a file. The errors of the reader beneath pass unchanged.
func explain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errCutShort
	case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong), errors.Is(err, tar.ErrInsecurePath):
		return Invalid("the backup is damaged: %v", err)
	}
	return err
}
