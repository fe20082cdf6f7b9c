package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	repo    = os.DirFS("../../..")
	snippet = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// files reads every file of the repository with the given ending.
func files(t *testing.T, ending string) map[string]string {
	if _, err := fs.Stat(repo, "contrib"); err != nil {
		t.Skip("the manual covers every module, and this is a copy of one")
	}
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		// In a git worktree .git is a file, and SkipDir for a file would skip the rest of the repository.
		if err == nil && entry.IsDir() && (name == ".git" || name == "dist" || name == "bin") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, ending) {
			return err
		}
		text, err := fs.ReadFile(repo, name)
		found[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

// flatten drops blank lines, and the spacing that gofmt varies with the surrounding code.
func flatten(code string) string {
	var flat strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			flat.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return flat.String() + "\n"
}

func TestEveryGoSnippetIsTakenFromCodeThatCompiles(t *testing.T) {
	var source strings.Builder
	for _, code := range files(t, ".go") {
		source.WriteString(flatten(code))
	}
	for page, text := range files(t, ".md") {
		for _, block := range snippet.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(source.String(), flatten(block[1])), "%s: no Go file has these lines:\n%s", page, block[1])
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	for page, text := range pages {
		for _, l := range link.FindAllStringSubmatch(regexp.MustCompile("(?s)```.*?```|`[^`\n]*`").ReplaceAllString(text, ""), -1) {
			target := page
			if l[1] != "" {
				target = path.Join(path.Dir(page), l[1])
			}
			_, err := fs.Stat(repo, target)
			assert.NoError(t, err, page)
			if l[2] == "" {
				continue
			}
			var anchors []string
			for _, h := range heading.FindAllStringSubmatch(pages[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, l[2], page)
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := files(t, ".md")
	for page := range pages {
		if path.Dir(page) == "docs" {
			assert.True(t, strings.Contains(pages["README.md"], "]("+page+")"), "the README does not link to %s", page)
		}
	}
}
