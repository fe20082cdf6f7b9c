package main

import (
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"
)

const unknownTotal = -1

// progress shows a bar, or a spinner for an unknown total, if notes go to a terminal and there is
// more than one step. The caller must call done before it prints anything else.
func (c *console) progress(what string, total int64, options ...progressbar.Option) (_ *progressbar.ProgressBar, done func()) {
	if !isTerminal(c.notes) || total == 0 || total == 1 {
		return progressbar.NewOptions(unknownTotal, progressbar.OptionSetVisibility(false), progressbar.OptionSetSpinnerChangeInterval(0)), func() {}
	}
	bar := progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(c.notes),
		progressbar.OptionSetDescription(what),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond),
	)...)
	return bar, func() {
		_ = bar.Exit() // A bar that cannot be drawn fails no command.
		fmt.Fprint(c.notes, "\r\x1b[K")
	}
}

// waiting shows a spinner for as long as do runs.
func (c *console) waiting(what string, do func() error) error {
	_, done := c.progress(what, unknownTotal)
	defer done()
	return do()
}

func inBytes() []progressbar.Option {
	return []progressbar.Option{progressbar.OptionShowBytes(true), progressbar.OptionShowCount()}
}
