package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// noisy is the spread from which a cell shows it.
const noisy = 0.05

// columns returns the names of the chosen contenders.
func columns(cfg *config) []string {
	var names []string
	for _, c := range contenders(smallPayload, false) {
		if cfg.contenders.MatchString(c.name) {
			names = append(names, c.name)
		}
	}
	return names
}

func writeResultsHeader(w io.Writer, cfg *config) {
	names := columns(cfg)
	fmt.Fprint(w, "\n## Against baselines and peers\n\n",
		"A time is for one event to reach all its subscribers, or for one subscribe and one unsubscribe. ",
		"± is half the interquartile range, where that is "+formatNumber(100*noisy)+"% or more. An empty cell is a case that the contender cannot do.\n\n")
	writeRow(w, slices.Concat([]string{"Case"}, names, []string{"Ratio", "Target", "Met"})...)
	fmt.Fprintf(w, "|---|%s---|---|---|\n", strings.Repeat("--:|", len(names)))
}

func writeResults(w io.Writer, cfg *config, results []result) {
	for _, r := range results {
		cells, medians := []string{r.name}, r.medians()
		for _, name := range columns(cfg) {
			cell := ""
			if median, ran := medians[name]; ran {
				cell = r.format(median)
				if spread := r.samples[name].spread(); spread >= noisy {
					cell += fmt.Sprintf(" ±%.0f%%", 100*spread)
				}
			}
			cells = append(cells, cell)
		}
		var verdicts []verdict
		for _, t := range r.targets {
			if v, ok := t(medians); ok {
				verdicts = append(verdicts, v)
			}
		}
		writeRow(w, append(cells, verdictCells(verdicts...)...)...)
	}
}

func (r result) medians() map[string]float64 {
	medians := map[string]float64{}
	for name, s := range r.samples {
		medians[name] = s.median()
	}
	return medians
}

func writeFindingsHeader(w io.Writer) {
	fmt.Fprint(w, "\n## At scale\n\n")
	writeRow(w, "Case", "Figure", "Measured", "Target", "Met")
	fmt.Fprintln(w, "|---|---|---|---|---|")
}

func writeFindings(w io.Writer, study string, findings []finding) {
	for _, f := range findings {
		writeRow(w, append([]string{study, f.figure}, verdictCells(f.verdict)...)...)
	}
}

// verdictCells returns three cells: what was measured, the goals, and whether each was met.
func verdictCells(verdicts ...verdict) []string {
	var measured, goals, met []string
	for _, v := range verdicts {
		measured = append(measured, v.measured)
		if v.goal != "" {
			goals = append(goals, v.goal)
			met = append(met, map[bool]string{true: "yes", false: "**no**"}[v.met])
		}
	}
	return []string{strings.Join(measured, "; "), strings.Join(goals, "; "), strings.Join(met, "; ")}
}

func writeRow(w io.Writer, cells ...string) {
	fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
}

func formatTime(ns float64) string    { return formatScaled(ns, " ns", " µs", " ms", " s") }
func formatBytes(n float64) string    { return formatScaled(n, " B", " kB", " MB") }
func formatRate(hertz float64) string { return formatScaled(hertz, "/s", " k/s", " M/s") }
func formatPercent(f float64) string  { return fmt.Sprintf("%.1f%%", 100*f) }

// formatScaled picks among units that are a thousand times apart.
func formatScaled(v float64, units ...string) string {
	for v >= 999.5 && len(units) > 1 {
		v, units = v/1000, units[1:]
	}
	return formatNumber(v) + units[0]
}

// formatNumber keeps three significant digits.
func formatNumber(v float64) string {
	return strconv.FormatFloat(must(strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)), 'f', -1, 64)
}

func formatCount(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", formatCount(n/1000), n%1000)
}
