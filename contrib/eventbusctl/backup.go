package main

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// completeFileAndStreams leaves the first argument to the shell.
func (a *app) completeFileAndStreams(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return a.complete(streamNames)(cmd, nil, typed)
}

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE [STREAM...]",
		Short: "Save streams and their groups to a file, while they are in use",
		Long: `Save streams and their groups to a file, while they are in use. With none named, all are saved.

The file gets its name only when it is whole, and only its owner may read it.
With - for the file, the backup goes to standard output: check the exit status.`,
		Args:              takes(1, unlimited),
		ValidArgsFunction: a.completeFileAndStreams,
		RunE:              a.action(a.backup),
	}
}

func (a *app) backup(ctx context.Context, args []string) error {
	file, streams := args[0], args[1:]
	var size int64
	fetch := func(w io.Writer) (err error) {
		size, err = a.fetchBackup(ctx, w, streams)
		return err
	}
	if file == "-" {
		if isTerminal(a.out) || a.json {
			return usagef("a backup is no text: give a file, or redirect standard output and leave out --json")
		}
		return fetch(a.out)
	}
	switch old, err := os.Stat(file); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file: give a file's name, or - for standard output", file)
	default:
		if err := a.confirm(ctx, nil, "This replaces %s, written at %s, once the new backup is whole.", file, timestamp(old.ModTime())); err != nil {
			return err
		}
		if file, err = filepath.EvalSymlinks(file); err != nil {
			return err
		}
	}
	if err := writeWhole(file, fetch); err != nil {
		return fmt.Errorf("%s was not written: %w", file, err)
	}
	return a.report(struct {
		File  string `json:"file"`
		Bytes int64  `json:"bytes"`
	}{file, size}, "Saved %d bytes to %s.", size, file)
}

// writeWhole gives the file its name only once all of it is on disk.
func writeWhole(name string, write func(io.Writer) error) error {
	f, err := os.CreateTemp(filepath.Dir(name), ".eventbusctl-*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err = write(f); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), name)
}

func (a *app) fetchBackup(ctx context.Context, w io.Writer, streams []string) (int64, error) {
	bar, done := a.progress("Backing up", unknownTotal, inBytes()...)
	defer done()
	body, err := a.server.download(ctx, withQuery("/backup", url.Values{"stream": streams}), a.server.longTimeout)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	return copyArchive(io.MultiWriter(w, bar), body)
}

// copyArchive copies a backup, and fails unless it has the end that a tar file has. The server breaks
// the connection when a backup fails, but a proxy may pass that on as an ordinary end.
func copyArchive(w io.Writer, r io.Reader) (int64, error) {
	source := &countingReader{Reader: io.TeeReader(r, w)}
	buffer := make([]byte, 256<<10)
	for archive := tar.NewReader(source); ; {
		before := source.n
		_, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && source.n-before >= endOfTar:
			_, err = io.Copy(io.Discard, source)
			return source.n, err
		case errors.Is(err, io.EOF):
			err = io.ErrUnexpectedEOF
		}
		for err == nil {
			_, err = archive.Read(buffer)
		}
		switch {
		case errors.Is(err, io.ErrUnexpectedEOF):
			return 0, fmt.Errorf("the backup broke off after %d bytes; the server's log may say why", source.n)
		case errors.Is(err, tar.ErrHeader):
			return 0, errors.New("what the server sent is not a backup")
		case !errors.Is(err, io.EOF):
			return 0, err
		}
	}
}

// endOfTar is the size of the two empty blocks that end an archive, which a tar.Reader does not insist on.
const endOfTar = 1024

type countingReader struct {
	io.Reader
	n int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.n += int64(n)
	return n, err
}

func (a *app) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE [STREAM...]",
		Short: "Create streams and their groups from a backup",
		Long: `Create streams and their groups from a backup. With none named, all are restored.

It never replaces a stream, and restores nothing from a file that is cut or damaged.
With - for the file, the backup is read from standard input.`,
		Args:              takes(1, unlimited),
		ValidArgsFunction: a.completeFileAndStreams,
		RunE:              a.action(a.restore),
	}
}

func (a *app) restore(ctx context.Context, args []string) (err error) {
	f := a.in
	if args[0] != "-" {
		if f, err = os.Open(args[0]); err != nil {
			return err
		}
		defer f.Close()
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() || isTerminal(f) {
		return usagef("give a file that the backup command wrote")
	}
	var answer struct {
		Streams []named `json:"streams"`
	}
	if err := a.upload(ctx, f, info, args[1:], &answer); err != nil {
		return err
	}
	var names []string
	for _, s := range answer.Streams {
		names = append(names, s.Name)
	}
	return a.report(answer, "Restored %s%s.", count(len(names), "stream"), when(names != nil, ": "+strings.Join(names, ", ")))
}

func (a *app) upload(ctx context.Context, f *os.File, info fs.FileInfo, streams []string, answer any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, a.server.longTimeout, errSilent(a.server.longTimeout))
	defer cancel()
	// The server goes on working after the last byte, so the bar is a spinner, and has no end to reach.
	what := "Restoring"
	if info.Mode().IsRegular() {
		what += fmt.Sprintf(" %.1f MB", float64(info.Size())/1e6)
	}
	bar, done := a.progress(what, unknownTotal, inBytes()...)
	defer done()
	req, err := a.server.newRequest(ctx, http.MethodPost, withQuery("/restore", url.Values{"stream": streams}), io.TeeReader(f, bar))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/octet-stream")
	req.Header.Set("Expect", "100-continue") // so that a refusal comes before the upload
	return a.server.exchange(req, answer)
}
