package backupfile

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
)

// A File is a backup whose checksum has passed. It lasts as long as its spool.
type File struct {
	Manifest
	entries map[string]*io.SectionReader
}

// Read copies r to the spool and checks it. What is not a backup is refused from its first bytes.
func Read(ctx context.Context, r io.Reader, spool *Spool) (*File, error) {
	m, r, err := Peek(contextReader{ctx, r})
	if err != nil {
		return nil, err
	}
	spooled, err := spool.Add(func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	entries, err := index(rewound(spooled))
	if err != nil {
		return nil, err
	}
	if err := verifyChecksum(ctx, rewound(spooled)); err != nil {
		return nil, err
	}
	return &File{m, entries}, nil
}

func rewound(r *io.SectionReader) *io.SectionReader { return io.NewSectionReader(r.Outer()) }

// index finds the entries without reading them, and checks that the file ends where it should.
func index(file *io.SectionReader) (map[string]*io.SectionReader, error) {
	entries := map[string]*io.SectionReader{}
	for headers := tar.NewReader(file); ; {
		header, err := headers.Next()
		if err != nil {
			return nil, explain(err)
		}
		offset, _ := file.Seek(0, io.SeekCurrent) // It cannot fail.
		if header.Name != checksumName {
			entries[header.Name] = io.NewSectionReader(file, offset, header.Size)
			continue
		}
		switch extra := file.Size() - offset - trailerSize; {
		case extra < 0:
			return nil, errCutShort
		case extra > 0:
			return nil, Invalid("the file goes on after its end, at byte %d: something was appended, or it was packed anew", offset+trailerSize)
		}
		return entries, nil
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
		return Invalid("the backup is damaged: its checksum does not match")
	}
	return err
}

// Has reports whether there is such an entry.
func (f *File) Has(name string) bool { return f.entries[name] != nil }

// Open returns a reader of an entry, which fails once ctx has ended.
func (f *File) Open(ctx context.Context, name string) (io.Reader, error) {
	if !f.Has(name) {
		return nil, Invalid("the backup lacks its entry %s", name)
	}
	return contextReader{ctx, rewound(f.entries[name])}, nil
}

// Decode reads an entry that holds JSON.
func (f *File) Decode(name string, v any) error {
	entry, err := f.Open(context.Background(), name)
	if err != nil {
		return err
	}
	if err := json.NewDecoder(io.LimitReader(entry, maxJSON)).Decode(v); err != nil {
		return Invalid("the backup's entry %s does not decode: %v", name, err)
	}
	return nil
}
