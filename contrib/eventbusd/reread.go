package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

// catchHangups keeps SIGHUP from ending the process, if there are files to reread.
func catchHangups(c *config) <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	if c.tokensFile != "" || c.webhooksFile != "" {
		signal.Notify(hangups, syscall.SIGHUP)
	}
	return hangups
}

// rereadAtHangups returns when ctx ends. A file with a mistake changes nothing.
func rereadAtHangups(ctx context.Context, hangups <-chan os.Signal, c *config, access *accessControl, senders *webhookSenders) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		if c.tokensFile != "" {
			if tokens, err := readTokens(c.tokensFile, c.token); err != nil {
				slog.Error("kept the old tokens", "error", err)
			} else {
				slog.Info("reread the tokens", "tokens", len(tokens), "requests_ended", access.replace(tokens))
			}
		}
		if c.webhooksFile != "" {
			if webhooks, err := readWebhooks(c.webhooksFile); err != nil {
				slog.Error("kept the old webhooks", "error", err)
			} else {
				senders.replace(ctx, webhooks)
				slog.Info("reread the webhooks", "webhooks", len(webhooks))
			}
		}
	}
}
