package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/eventbus/eventbus/contrib/gateway"
)

// Secrets come from the environment or a file, since every user of a machine can read a command line.
const (
	tokenVariable = "EVENTBUSD_TOKEN"
	natsVariable  = "EVENTBUSD_NATS"
)

const usage = `Usage: eventbusd [flags]

eventbusd serves streams and topics over HTTP. The routes are under /v1/, and
/v1/openapi.yaml describes them. /inspect is a live page, and /metrics is for
Prometheus. SIGTERM or Ctrl-C drains the server; a second one ends it at once.
SIGHUP rereads the files of -tokens and -webhooks.

Examples:
  eventbusd -topic chat
  eventbusd -listen :8443 -token-file token -tls-cert cert.pem -tls-key key.pem
  eventbusd -nats nats://n1,nats://n2,nats://n3

A line of -tokens, and one of -webhooks:
  viewer: {secret_file: viewer.token, actions: [read], prefixes: [shop.]}
  billing: {stream: orders, url: "https://example.com/hook", secret_file: whsec}

Environment:
  ` + tokenVariable + `  the token with all rights, unless -token-file is given
  ` + natsVariable + `   the value of -nats, for URLs that hold a password

Flags:
`

type config struct {
	listen           string
	token, tokenFile string
	tlsCert, tlsKey  string
	origins, topics  []string
	limits           gateway.Limits

	tokensFile, webhooksFile string
	tokens                   tokenSet  // as at the start; nil without tokensFile
	webhooks                 []webhook // as at the start

	data                        string
	nats, natsCreds, natsPrefix string
	natsDomain                  string
	natsReplicas                int
	natsMaxBytes                int64

	version bool
}

func (c *config) flags() *flag.FlagSet {
	f := flag.NewFlagSet("eventbusd", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.StringVar(&c.listen, "listen", "127.0.0.1:8080", "listen on this `host:port`; any but loopback needs a token")
	f.StringVar(&c.tokenFile, "token-file", "", "give all rights to the token in this `file`")
	f.StringVar(&c.tokensFile, "tokens", "", "read named tokens, each with its actions and name prefixes, from this YAML `file`")
	f.StringVar(&c.webhooksFile, "webhooks", "", "POST the events of streams to the receivers in this YAML `file`")
	f.StringVar(&c.tlsCert, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	f.StringVar(&c.tlsKey, "tls-key", "", "the PEM `file` that holds the key of -tls-cert")
	f.Func("origin", "admit web pages from this `URL`, such as https://app.example.com; repeatable", appendTo(&c.origins))
	f.Func("topic", "expose a topic of this `name`, which takes any JSON and stores nothing; repeatable", appendTo(&c.topics))
	f.Func("limit", limitUsage(), func(s string) error { return setLimit(&c.limits, s) })
	f.StringVar(&c.data, "data", "eventbus-data", "keep streams in this `directory`")
	f.StringVar(&c.nats, "nats", "", "keep streams in the NATS cluster at these `URLs`, with commas between, not in -data")
	f.StringVar(&c.natsCreds, "nats-creds", "", "sign in to NATS with this credentials `file`")
	f.StringVar(&c.natsPrefix, "nats-prefix", "eventbus", "share streams with those that use this `prefix` in NATS")
	f.StringVar(&c.natsDomain, "nats-domain", "", "keep streams in this JetStream `domain`, such as the hub's behind a leaf node")
	f.Func("nats-replicas", "keep each new stream on this `number` of NATS nodes, 1 to 5 (default 3 on a cluster, otherwise 1)", c.setReplicas)
	f.Func("nats-max-bytes", "limit each new partition in NATS to this `size`, such as 512MiB or 4GiB (default none)", c.setMaxBytes)
	f.BoolVar(&c.version, "version", false, "print the version and exit")
	return f
}

func (c *config) setReplicas(value string) (err error) {
	if c.natsReplicas, err = strconv.Atoi(value); err != nil || c.natsReplicas < 1 || c.natsReplicas > 5 {
		return errors.New("want a number from 1 to 5")
	}
	return nil
}

func (c *config) setMaxBytes(value string) error {
	digits := strings.TrimRight(value, "KMGTiB")
	unit := map[string]int64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}[value[len(digits):]]
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || unit == 0 || n < 1 || n > math.MaxInt64/unit || n*unit < 2<<20 {
		return errors.New("want a size of 2MiB or more, such as 512MiB or 4GiB")
	}
	c.natsMaxBytes = n * unit
	return nil
}

func appendTo(list *[]string) func(string) error {
	return func(s string) error {
		*list = append(*list, s)
		return nil
	}
}

func printUsage(w io.Writer) {
	fmt.Fprint(w, usage)
	f := new(config).flags()
	f.SetOutput(w)
	f.PrintDefaults()
}

type environment func(name string) (value string, set bool)

// parse returns a configuration that is safe to serve. It opens no socket.
func parse(args []string, env environment) (*config, error) {
	c := new(config)
	f := c.flags()
	if err := f.Parse(args); err != nil {
		return nil, err
	}
	if f.NArg() > 0 {
		return nil, fmt.Errorf("%q is not a flag, and there are no other arguments", f.Arg(0))
	}
	given, err := givenFlags(f)
	if err != nil {
		return nil, err
	}
	if given["tls-cert"] != given["tls-key"] {
		return nil, errors.New("-tls-cert and -tls-key go together")
	}
	if err := c.chooseStore(given, env); err != nil {
		return nil, err
	}
	if err := c.readToken(env); err != nil {
		return nil, err
	}
	if err := c.readFiles(); err != nil {
		return nil, err
	}
	if err := c.checkAddress(); err != nil {
		return nil, err
	}
	return c, nil
}

// givenFlags refuses an empty value. It is what a shell makes of a variable that is not set, and
// would quietly turn off the token or TLS, or keep streams on the wrong store.
func givenFlags(f *flag.FlagSet) (given map[string]bool, err error) {
	given = map[string]bool{}
	f.Visit(func(one *flag.Flag) {
		given[one.Name] = true
		if value, ok := one.Value.(flag.Getter); ok && value.Get() == "" {
			err = fmt.Errorf("-%s is empty", one.Name)
		}
	})
	return given, err
}

func (c *config) chooseStore(given map[string]bool, env environment) error {
	if urls, set := env(natsVariable); set && !given["nats"] {
		if c.nats = strings.TrimSpace(urls); c.nats == "" {
			return fmt.Errorf("$%s is empty", natsVariable)
		}
	}
	switch {
	case c.nats != "" && given["data"]:
		return fmt.Errorf("streams are kept either in -data or in NATS (-nats or $%s), not both", natsVariable)
	case c.nats == "" && (given["nats-creds"] || given["nats-prefix"]):
		return errors.New("-nats-creds and -nats-prefix need -nats")
	case c.nats == "" && (given["nats-domain"] || given["nats-replicas"] || given["nats-max-bytes"]):
		return errors.New("-nats-domain, -nats-replicas and -nats-max-bytes need -nats")
	}
	return nil
}

func (c *config) readToken(env environment) error {
	source := "$" + tokenVariable
	token, set := env(tokenVariable)
	if c.tokenFile != "" {
		secret, err := readSecret(c.tokenFile)
		if err != nil {
			return fmt.Errorf("-token-file: %w", err)
		}
		source, token = c.tokenFile, secret
	} else if !set {
		return nil
	}
	c.token = strings.TrimSpace(token)
	if err := checkSecret(c.token); err != nil {
		return fmt.Errorf("the token in %s %w (a file of named tokens goes to -tokens)", source, err)
	}
	return nil
}

func (c *config) readFiles() (err error) {
	if c.tokensFile != "" {
		if c.tokens, err = readTokens(c.tokensFile, c.token); err != nil {
			return fmt.Errorf("-tokens: %w", err)
		}
	}
	if c.webhooksFile != "" {
		if c.webhooks, err = readWebhooks(c.webhooksFile); err != nil {
			return fmt.Errorf("-webhooks: %w", err)
		}
	}
	return nil
}

func (c *config) checkAddress() error {
	host, port, err := net.SplitHostPort(c.listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("-listen is %q, and must be a host and a port such as 127.0.0.1:8080", c.listen)
	}
	if strings.EqualFold(host, "localhost") {
		c.listen = net.JoinHostPort("127.0.0.1", port) // whatever a resolver would say
	}
	if c.token == "" && c.tokens == nil && !c.onLoopback() {
		return fmt.Errorf("-listen %s is not a loopback address, so it needs a token: give -token-file or -tokens, or set $%s", c.listen, tokenVariable)
	}
	return nil
}

func (c *config) onLoopback() bool {
	address, err := netip.ParseAddrPort(c.listen)
	return err == nil && address.Addr().IsLoopback()
}
