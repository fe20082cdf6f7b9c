package main

import (
	"syscall"
	"time"
)

// cpuTime is the processor time that this process has used.
func cpuTime() time.Duration {
	var u syscall.Rusage
	check(syscall.GetProcessTimes(must(syscall.GetCurrentProcess()), &u.CreationTime, &u.ExitTime, &u.KernelTime, &u.UserTime))
	ticks := func(t syscall.Filetime) time.Duration {
		return time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)
	}
	return (ticks(u.KernelTime) + ticks(u.UserTime)) * 100 * time.Nanosecond
}
