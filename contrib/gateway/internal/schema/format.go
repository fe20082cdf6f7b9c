package schema

import (
	"errors"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/net/idna"
)

// formats are those of JSON Schema that the library lacks.
var formats = []*jsonschema.Format{
	stringFormat("idn-hostname", func(s string) error {
		_, err := asciiHostname(s)
		return err
	}),
	stringFormat("idn-email", checkIDNEmail),
}

func stringFormat(name string, check func(string) error) *jsonschema.Format {
	return &jsonschema.Format{Name: name, Validate: func(v any) error {
		if s, ok := v.(string); ok {
			return check(s)
		}
		return nil
	}}
}

func (j *Job) format(f *jsonschema.Format, s string) error {
	steps := 20 + 2*len(s)
	if strings.HasPrefix(f.Name, "idn-") {
		steps += 20 * min(len(s), maxHostname)
	}
	switch {
	case !j.spend(steps):
		return j.err
	case f.Name == "regex":
		_, err := j.parsePattern(s)
		return err
	}
	return f.Validate(s)
}

// maxHostname is more bytes than any name has. Punycode takes quadratic time.
const maxHostname = 1024

var hostnames = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true))

func asciiHostname(s string) (string, error) {
	if len(s) > maxHostname {
		return "", errors.New("too long")
	}
	return hostnames.ToASCII(s)
}

// checkEmail is the library's, which only a compiled schema gives away.
var checkEmail = sync.OnceValue(func() func(any) error {
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	_ = c.AddResource(schemaURL, map[string]any{"format": "email"}) // the URL is new and valid
	return c.MustCompile(schemaURL).Format.Validate
})

// checkIDNEmail follows RFC 6531, which allows any character beyond ASCII where a letter may stand.
func checkIDNEmail(s string) (err error) {
	at := strings.LastIndexByte(s, '@')
	if at <= 0 {
		return errors.New("it needs a name, @ and a domain")
	}
	local, domain := []byte(s[:at]), s[at+1:]
	for i, c := range local {
		if c >= utf8.RuneSelf {
			local[i] = 'a'
		}
	}
	if !strings.HasPrefix(domain, "[") {
		if domain, err = asciiHostname(domain); err != nil {
			return err
		}
	}
	return checkEmail()(string(local) + "@" + domain)
}
