package main

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/eventbus/eventbus/stream"
)

// A webhook is an entry in the file of -webhooks. It is comparable, so that rereading leaves alone those that are unchanged.
type webhook struct {
	group, stream string
	url           string
	secrets       string // with white space between, while one replaces another
	fromNewest    bool
	timeout       time.Duration

	// Zero leaves a setting of the group as it is stored.
	attempts            int
	backoff, maxBackoff time.Duration
}

const (
	defaultWebhookTimeout = 15 * time.Second
	maxName               = 255 // bytes, of a stream or a group
	minSigningSecret      = 32  // characters of base64, for the 24 bytes that Standard Webhooks asks for
)

func readWebhooks(path string) ([]webhook, error) {
	entries, err := readEntries(path, "webhook", "stream", "url", "secret", "secret_file", "from", "timeout", "attempts", "backoff", "max_backoff")
	if err != nil {
		return nil, err
	}
	var webhooks []webhook
	for _, e := range entries {
		w := webhook{group: e.name, timeout: defaultWebhookTimeout}
		e.require("stream", "url")
		e.one("stream", func(name string) error { w.stream = name; return nil })
		e.one("url", w.setURL)
		e.secret(w.setSecrets)
		e.one("from", w.setFrom)
		e.one("timeout", duration(&w.timeout))
		e.one("attempts", w.setAttempts)
		e.one("backoff", duration(&w.backoff))
		e.one("max_backoff", duration(&w.maxBackoff))
		if w.maxBackoff > 0 && w.backoff > w.maxBackoff {
			e.fail(e.line, "backoff exceeds max_backoff")
		}
		if max(len(w.group), len(w.stream)) > maxName {
			e.fail(e.line, "its name and its stream's may have at most %d bytes", maxName)
		}
		if e.err != nil {
			return nil, e.err
		}
		webhooks = append(webhooks, w)
	}
	return webhooks, nil
}

// setURL never quotes the URL, which may hold a password or be a secret itself.
func (w *webhook) setURL(value string) error {
	u, err := url.Parse(value)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || strings.ContainsAny(value, " \t") {
		return errors.New("want an address such as https://billing.example.com/hooks, with no spaces")
	}
	if strings.HasSuffix(u.Host, ":") { // An unset variable leaves that, and events would go to the default port.
		return errors.New("it has no port after its colon")
	}
	if _, err := strconv.ParseUint(u.Port(), 10, 16); err != nil && u.Port() != "" {
		return errors.New("its port is above 65535")
	}
	w.url = value
	return nil
}

func (w *webhook) setSecrets(secrets string) error {
	w.secrets = secrets
	_, err := w.signers()
	return err
}

func (w *webhook) signers() ([]*standardwebhooks.Webhook, error) {
	var signers []*standardwebhooks.Webhook
	for secret := range strings.FieldsSeq(w.secrets) {
		signer, err := standardwebhooks.NewWebhook(secret)
		if err != nil || len(strings.TrimPrefix(secret, "whsec_")) < minSigningSecret {
			return nil, errors.New("want whsec_ and 24 or more bytes in base64, as from: echo whsec_$(head -c 32 /dev/urandom | base64)")
		}
		signers = append(signers, signer)
	}
	if signers == nil {
		return nil, errors.New("it is empty")
	}
	return signers, nil
}

func (w *webhook) setFrom(value string) error {
	if w.fromNewest = value == "newest"; !w.fromNewest && value != "oldest" {
		return errors.New("want oldest or newest")
	}
	return nil
}

func (w *webhook) setAttempts(value string) error {
	if value == "forever" {
		w.attempts = stream.Forever
		return nil
	}
	return setMultiple(&w.attempts, value, 1, "a whole number above 0, or forever")
}
