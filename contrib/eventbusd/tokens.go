package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/eventbus/eventbus/contrib/gateway"
)

// A token is what its bearer may do. It does not hold the secret.
type token struct {
	name     string
	actions  []gateway.Action
	prefixes prefixes
}

// prefixes select the names of streams and topics. Nil selects every name.
type prefixes []string

func (p prefixes) cover(name string) bool {
	return p == nil || slices.ContainsFunc(p, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// A digest stands for a secret. The time that it takes to look one up tells nothing of the secret.
type digest [sha256.Size]byte

func digestOf(secret string) digest { return sha256.Sum256([]byte(secret)) }

type tokenSet map[digest]*token

// roles are the words that stand for several actions.
var roles = map[string][]gateway.Action{
	"monitor": {gateway.Describe, gateway.Inspect},
	"read":    {gateway.Describe, gateway.Inspect, gateway.Follow, gateway.Subscribe, gateway.ReadDeadLetters},
	"all":     gateway.Actions(),
}

// readTokens reads the file of -tokens, and adds the token with all rights unless its secret is empty.
func readTokens(path, allRights string) (tokenSet, error) {
	entries, err := readEntries(path, "token", "secret", "secret_file", "actions", "prefixes")
	if err != nil {
		return nil, err
	}
	tokens := tokenSet{}
	if allRights != "" {
		tokens[digestOf(allRights)] = &token{name: "(all rights)", actions: gateway.Actions()}
	}
	for _, e := range entries {
		t := &token{name: e.name}
		e.secret(func(secret string) error { return tokens.add(secret, t) })
		e.require("actions")
		e.each("actions", t.addAction)
		e.each("prefixes", t.addPrefix)
		if e.err != nil {
			return nil, e.err
		}
	}
	return tokens, nil
}

func (s tokenSet) add(secret string, t *token) error {
	if err := checkSecret(secret); err != nil {
		return fmt.Errorf("it %w", err)
	}
	if other := s[digestOf(secret)]; other != nil {
		return fmt.Errorf("the token %q has the same secret", other.name)
	}
	s[digestOf(secret)] = t
	return nil
}

// checkSecret refuses what a header cannot carry. Its error lacks a subject.
func checkSecret(secret string) error {
	switch {
	case secret == "":
		return errors.New("is empty")
	case strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r > '~' }):
		return errors.New("must be one line of printable ASCII, and not saved as UTF-16")
	}
	return nil
}

func (t *token) addAction(word string) error {
	switch action := gateway.Action(word); {
	case roles[word] != nil:
		t.actions = append(t.actions, roles[word]...)
	case slices.Contains(gateway.Actions(), action):
		t.actions = append(t.actions, action)
	default:
		return fmt.Errorf("%q is neither a role %v nor an action %v", word, slices.Sorted(maps.Keys(roles)), gateway.Actions())
	}
	return nil
}

func (t *token) addPrefix(prefix string) error {
	if strings.Contains(prefix, "*") {
		return fmt.Errorf("%q is a pattern: give just the text that names begin with, or leave out prefixes to allow every name", prefix)
	}
	t.prefixes = append(t.prefixes, prefix)
	return nil
}

func (t *token) allows(a gateway.Access) bool {
	switch a.Action {
	case gateway.SignIn, gateway.List: // A list has only the names that other actions allow.
		return true
	case gateway.Inspect: // The name is a page's. The inspector shows every stream, and the metrics only those covered.
		return slices.Contains(t.actions, a.Action) && (t.prefixes == nil || a.Name == metricsPage)
	default:
		return slices.Contains(t.actions, a.Action) && t.prefixes.cover(a.Name)
	}
}
