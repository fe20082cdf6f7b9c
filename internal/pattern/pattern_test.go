package pattern_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/eventbus/eventbus/internal/pattern"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAPatternMatchesWhatItsRegularExpressionDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`([ab*]\.){0,3}[ab*>]`).Draw(t, "pattern")
		name := rapid.StringMatching(`[ab.*]{1,7}`).Draw(t, "name")
		expr := strings.NewReplacer(".", `\.`, "*", `[^.]*`, ">", `.*`).Replace(text)

		p, err := pattern.Parse(text)
		require.NoError(t, err)
		require.Equal(t, regexp.MustCompile("^"+expr+"$").MatchString(name), p.Matches(name))
	})
}
