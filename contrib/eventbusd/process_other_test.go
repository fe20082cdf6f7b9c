//go:build !linux

package main_test

import "syscall"

func diesWithParent() *syscall.SysProcAttr { return nil }

func (*process) peakMemory() (bytes int64, known bool) { return 0, false }
