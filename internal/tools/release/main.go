// Release packs modules, as they are at the repository's HEAD, into a folder that serves as a GOPROXY.
//
//	go run . REPOSITORY FOLDER MODULE_DIR...
//
// Each module gets the pseudo-version of that commit, and the same files as the go command would
// take from git, so a go.sum is valid whichever way its modules came.
package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 3 {
		return errors.New("usage: release REPOSITORY FOLDER MODULE_DIR [MODULE_DIR ...]")
	}
	repo, err := filepath.Abs(args[0])
	if err != nil {
		return err
	}
	c, err := head(repo)
	if err != nil {
		return err
	}
	for _, dir := range args[2:] {
		if err := c.pack(dir, args[1]); err != nil {
			return fmt.Errorf("module in %s: %w", dir, err)
		}
	}
	return nil
}

type commit struct {
	repo string
	hash string
	time time.Time
}

func head(repo string) (commit, error) {
	git := exec.Command("git", "-C", repo, "log", "-1", "--no-show-signature", "--format=%H %ct")
	git.Stderr = os.Stderr
	out, err := git.Output()
	if err != nil {
		return commit{}, fmt.Errorf("reading the HEAD of %s: %w", repo, err)
	}
	c := commit{repo: repo}
	var seconds int64
	_, err = fmt.Sscan(string(out), &c.hash, &seconds)
	c.time = time.Unix(seconds, 0).UTC()
	return c, err
}

// pack writes the four files that the proxy protocol asks of a module with one version.
func (c commit) pack(dir, folder string) error {
	goMod, err := os.ReadFile(filepath.Join(c.repo, dir, "go.mod"))
	if err != nil {
		return err
	}
	m := module.Version{Path: modfile.ModulePath(goMod), Version: module.PseudoVersion("v0", "", c.time, c.hash[:12])}
	escaped, err := module.EscapePath(m.Path)
	if err != nil {
		return err
	}

	var archive bytes.Buffer
	if dir = path.Clean(dir); dir == "." {
		dir = ""
	}
	if err := modzip.CreateFromVCS(&archive, m, c.repo, c.hash, dir); err != nil {
		return err
	}
	// The work tree may be ahead of the commit, and the two copies of go.mod must agree.
	packed, err := zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len()))
	if err != nil {
		return err
	}
	if goMod, err = fs.ReadFile(packed, m.String()+"/go.mod"); err != nil {
		return err
	}
	info, err := json.Marshal(struct {
		Version string
		Time    time.Time
	}{m.Version, c.time})
	if err != nil {
		return err
	}

	out := filepath.Join(folder, escaped, "@v")
	write := func(name string, data []byte) error { return os.WriteFile(filepath.Join(out, name), data, 0o644) }
	fmt.Println(m)
	return errors.Join(
		os.MkdirAll(out, 0o755),
		write("list", []byte(m.Version+"\n")),
		write("../@latest", info),
		write(m.Version+".info", info),
		write(m.Version+".mod", goMod),
		write(m.Version+".zip", archive.Bytes()),
	)
}
