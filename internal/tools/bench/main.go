// Command bench measures the bus against two baselines and five other buses,
// and prints the results as Markdown: a short headline table, and then the rest.
//
//	go run .                                # everything
//	go run . -headline -svg ../../../docs/performance.svg
//	go run . -case '^Async, 10 ' -contender 'eventbus|channels' -rounds 9
//	go run . -case '^Sync, 1 ' -contender eventbus -time 1s -cpuprofile cpu.out
//
// Within a case the contenders take turns, so that a drift in the machine's
// speed falls on all alike. Each turn builds a new bus, warms it up, collects
// garbage, and only then starts the clock, which runs until the last event has
// been handled. A wrong count ends the run with an error.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

// config says what to measure and how hard.
type config struct {
	cases, contenders *regexp.Regexp
	headlineOnly      bool
	rounds            int
	sample            time.Duration // how long one timed turn should last
	patience          time.Duration // how long to wait for an event before calling it lost

	// The sizes that the cases' names promise. Tests shrink them.
	crowd      int
	indexSizes []int
	period     time.Duration // between one publisher's events in the latency run
}

func defaults() *config {
	return &config{
		cases:      regexp.MustCompile(""),
		contenders: regexp.MustCompile(""),
		rounds:     5,
		sample:     40 * time.Millisecond,
		patience:   time.Minute,
		crowd:      10_000,
		indexSizes: []int{1_000, 10_000, 100_000, 1_000_000},
		period:     time.Second,
	}
}

func main() {
	if err := run(defaults(), os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(cfg *config, args []string, stdout, stderr io.Writer) (err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.TextVar(cfg.cases, "case", cfg.cases, "run the cases whose names match this `regexp`")
	flags.TextVar(cfg.contenders, "contender", cfg.contenders, "run the contenders whose names match this `regexp`")
	flags.BoolVar(&cfg.headlineOnly, "headline", false, "run only the cases of the headline table")
	flags.IntVar(&cfg.rounds, "rounds", cfg.rounds, "samples for each median")
	flags.DurationVar(&cfg.sample, "time", cfg.sample, "length of one sample")
	list := flags.Bool("list", false, "print the names of the chosen cases and stop")
	verbose := flags.Bool("v", false, "log every sample to standard error")
	svg := flags.String("svg", "", "write a chart of the headline cases with request contexts to this `file`")
	cpuProfile := flags.String("cpuprofile", "", "write a CPU profile to this `file`")
	mutexProfile := flags.String("mutexprofile", "", "write a mutex profile to this `file`")
	if err := flags.Parse(args); err != nil {
		return err
	}

	contests, studies := chosenContests(cfg), chosenStudies(cfg)
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case cfg.rounds < 1 || cfg.sample <= 0:
		return errors.New("-rounds and -time must be positive")
	case len(contests)+len(studies) == 0:
		return errors.New("-case and -contender match nothing; -list prints the cases")
	case *svg != "" && !slices.ContainsFunc(contests, func(c contest) bool { return c.charted }):
		return errors.New("-svg needs at least one headline case with request contexts")
	case *list:
		for _, c := range contests {
			fmt.Fprintln(stdout, c.name)
		}
		for _, s := range studies {
			fmt.Fprintln(stdout, s.name)
		}
		return nil
	}

	stop, err := startProfiles(*cpuProfile, *mutexProfile)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()

	log := io.Discard
	if *verbose {
		log = stderr
	}
	fmt.Fprintf(stdout, "%s. Medians of %d interleaved rounds of %v. ± is half the interquartile range, where that is %s%% or more.\n",
		host(), cfg.rounds, cfg.sample, formatNumber(100*noisy))
	results, err := holdContests(cfg, contests, stdout, log)
	if err != nil {
		return err
	}
	for i, s := range studies {
		findings, err := s.run(cfg)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if i == 0 {
			writeFindingsHeader(stdout)
		}
		writeFindings(stdout, s.name, findings)
	}
	if *svg == "" {
		return nil
	}
	return os.WriteFile(*svg, chart(results), 0o644)
}

// holdContests prints the headline table once its contests are over, and then each other row as it comes.
func holdContests(cfg *config, contests []contest, stdout, log io.Writer) ([]result, error) {
	var results []result
	written := 0 // rows of the second table
	for i, c := range contests {
		rows, err := c.hold(cfg, log)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		results = append(results, rows...)
		if i+1 < len(contests) && contests[i+1].headline {
			continue
		}
		if c.headline {
			writeHeadline(stdout, results)
		}
		if written == 0 {
			writeResultsHeader(stdout, cfg)
		}
		writeResults(stdout, cfg, results[written:])
		written = len(results)
	}
	return results, nil
}

// startProfiles starts the profiles that have a path. Calling stop writes them.
func startProfiles(cpuPath, mutexPath string) (stop func() error, err error) {
	var stops []func() error
	stop = func() (err error) {
		for _, f := range stops {
			err = errors.Join(err, f())
		}
		return err
	}
	if mutexPath != "" {
		f, err := os.Create(mutexPath)
		if err != nil {
			return nil, err
		}
		runtime.SetMutexProfileFraction(10)
		stops = append(stops, func() error { return pprof.Lookup("mutex").WriteTo(f, 0) }, f.Close)
	}
	if cpuPath != "" {
		f, err := os.Create(cpuPath)
		if err == nil {
			stops = append(stops, func() error { pprof.StopCPUProfile(); return f.Close() })
			err = pprof.StartCPUProfile(f)
		}
		if err != nil {
			return nil, errors.Join(err, stop())
		}
	}
	return stop, nil
}

// host describes the hardware and the toolchain. Only Linux names the processor.
func host() string {
	model := "Unnamed processor"
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if m := regexp.MustCompile(`(?m)^model name\s*:(.+)$`).FindSubmatch(info); m != nil {
			model = strings.TrimSpace(string(m[1]))
		}
	}
	return fmt.Sprintf("%s, %d CPUs, GOMAXPROCS %d, %s %s/%s",
		model, runtime.NumCPU(), runtime.GOMAXPROCS(0), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// check and must are for calls that fail only if this program or a contender is broken.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
