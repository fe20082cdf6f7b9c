package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const unlimited = math.MaxInt

// takes refuses a wrong number of arguments by showing the right ones.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// refuseEmpty catches a script's unset variable, which must not select a default such as another server.
func refuseEmpty(cmd *cobra.Command, args []string) (err error) {
	if i := slices.Index(args, ""); i >= 0 {
		return usagef("argument %d is empty", i+1)
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Value.String() == "" || f.Value.String() == "[]" {
			err = usagef("--%s is empty", f.Name)
		}
	})
	return err
}

// A position is the place of an event in a stream.
type position struct {
	Partition int    `json:"partition"`
	Offset    uint64 `json:"offset"`
}

func (p position) String() string { return fmt.Sprintf("%d:%d", p.Partition, p.Offset) }

func parsePosition(s string) (position, error) {
	partition, offset, _ := strings.Cut(strings.TrimSpace(s), ":")
	p, errP := strconv.ParseUint(partition, 10, 16)
	o, errO := strconv.ParseUint(offset, 10, 64)
	if errP != nil || errO != nil {
		return position{}, usagef("%q is not a position: give PARTITION:OFFSET, such as 0:17", s)
	}
	return position{int(p), o}, nil
}

// parsePositions returns each position once, in the order given.
func parsePositions(args []string) (ps []position, err error) {
	seen := map[position]bool{}
	for text := range strings.SplitSeq(strings.Join(args, ","), ",") {
		p, err := parsePosition(text)
		if err != nil {
			return nil, err
		}
		if !seen[p] {
			seen[p], ps = true, append(ps, p)
		}
	}
	return ps, nil
}
