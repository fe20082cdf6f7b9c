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

func writeHeadline(w io.Writer, results []result) {
	fmt.Fprintf(w, "\n## Headline\n\nThe time for one event to reach all its subscribers. With request contexts, each event has a different one: "+
		"a publisher goes round %s that were made beforehand, so making them is not timed. "+
		"By hand is a bare loop for Sync, and otherwise channels, which carry no context.\n\n", formatCount(requestCount))
	writeRow(w, "Case", ours, "By hand", "Best peer here")
	fmt.Fprintln(w, "|---|--:|--:|---|")
	for _, r := range results {
		baseline, peer := r.rivals()
		writeRow(w, r.name, r.cell(ours), r.cell(baseline), strings.TrimSpace(r.cell(peer)+" "+peer))
	}
}

func writeResultsHeader(w io.Writer, cfg *config) {
	names := columns(cfg)
	fmt.Fprint(w, "\n## Every contender\n\n",
		"A time is for one event to reach all its subscribers, or for one subscribe and one unsubscribe. ",
		"An empty cell is a case that the contender cannot do.\n\n")
	writeRow(w, slices.Concat([]string{"Case"}, names, []string{"The bus's time"})...)
	fmt.Fprintf(w, "|---|%s---|\n", strings.Repeat("--:|", len(names)))
}

func writeResults(w io.Writer, cfg *config, results []result) {
	for _, r := range results {
		cells := []string{r.name}
		for _, name := range columns(cfg) {
			cells = append(cells, r.cell(name))
		}
		writeRow(w, append(cells, r.ratioCell())...)
	}
}

func (r result) cell(contender string) string { return r.samples[contender].cell(r.format) }

// cell gives the median, with the spread if that is wide. It is empty without samples.
func (s samples) cell(format func(float64) string) string {
	switch {
	case len(s) == 0:
		return ""
	case s.spread() < noisy:
		return format(s.median())
	}
	return fmt.Sprintf("%s ±%.0f%%", format(s.median()), 100*s.spread())
}

// ratioCell gives the bus's median as a multiple of each rival's.
func (r result) ratioCell() string {
	medians := r.medians()
	our, ran := medians[ours]
	if !ran || !r.ratios {
		return ""
	}
	var ratios []string
	baseline, peer := r.rivals()
	for _, rival := range []string{baseline, peer} {
		if rival != "" {
			ratios = append(ratios, formatNumber(our/medians[rival])+"× "+rival)
		}
	}
	return strings.Join(ratios, "; ")
}

// rivals names the baseline, and the peer that did best. Either is empty if none ran.
func (r result) rivals() (baseline, peer string) {
	medians := r.medians()
	for name, median := range medians {
		switch {
		case name == ours:
		case !isPeer(name):
			baseline = name
		case peer == "" || median < medians[peer]:
			peer = name
		}
	}
	return baseline, peer
}

func (r result) medians() map[string]float64 {
	medians := map[string]float64{}
	for name, s := range r.samples {
		medians[name] = s.median()
	}
	return medians
}

func writeFindingsHeader(w io.Writer) {
	fmt.Fprint(w, "\n## Options and scale\n\n")
	writeRow(w, "Case", "Figure", "Measured")
	fmt.Fprintln(w, "|---|---|---|")
}

func writeFindings(w io.Writer, study string, findings []finding) {
	for _, f := range findings {
		writeRow(w, study, f.figure, f.measured)
	}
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
