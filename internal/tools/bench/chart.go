package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"maps"
	"slices"
)

// The chart's geometry, in pixels.
const (
	chartColumns = 2
	chartMargin  = 24
	chartHeading = 76
	panelWidth   = 408
	panelTitle   = 12
	panelGap     = 34
	labelWidth   = 88
	longestBar   = 230
	barPitch     = 20
)

// The chart brings its own background, so it is legible whether or not the page
// around it follows the reader's colour scheme.
const chartStyle = `<style>
text { font-family: system-ui, Helvetica, Arial, sans-serif; font-size: 12px; fill: #424a53 }
.card { fill: #ffffff; stroke: #d0d7de }
.strong { font-weight: bold; fill: #1f2328 }
.title { font-size: 16px }
.ours { fill: #0969da } .baseline { fill: #6e7781 } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #b1bac4 }
  .card { fill: #0d1117; stroke: #30363d }
  .strong { fill: #f0f6fc }
  .ours { fill: #4493f8 } .baseline { fill: #9198a1 } .peer { fill: #484f58 }
}
</style>
`

// chart draws a panel of bars for each charted result, as SVG.
func chart(results []result) []byte {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !r.charted })
	var panels bytes.Buffer
	y := chartHeading
	for row := range slices.Chunk(results, chartColumns) {
		bars := 0
		for i, r := range row {
			drawPanel(&panels, chartMargin+i*panelWidth, y+panelTitle, r)
			bars = max(bars, len(r.samples))
		}
		y += panelTitle + bars*barPitch + panelGap
	}

	const title = "Operations per second: longer is faster"
	width := chartMargin + chartColumns*panelWidth
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n", width, y)
	fmt.Fprintf(&svg, "<title>%s</title>\n%s", title, chartStyle)
	fmt.Fprintf(&svg, `<rect class="card" x="0.5" y="0.5" width="%d" height="%d" rx="8"/>`+"\n", width-1, y-1)
	drawText(&svg, chartMargin, 34, "strong title", title)
	drawText(&svg, chartMargin, 54, "", "Each panel has its own scale. "+host()+".")
	fmt.Fprintf(&svg, "%s</svg>\n", &panels)
	return svg.Bytes()
}

// drawPanel draws the contenders of one result, fastest first.
func drawPanel(svg *bytes.Buffer, x, y int, r result) {
	drawText(svg, x, y, "strong", r.name)
	medians := r.medians()
	names := slices.SortedFunc(maps.Keys(medians), func(a, b string) int {
		return cmp.Or(cmp.Compare(medians[a], medians[b]), cmp.Compare(a, b))
	})
	for _, name := range names {
		y += barPitch
		bar, text := "baseline", ""
		switch {
		case name == ours:
			bar, text = "ours", "strong"
		case isPeer(name):
			bar = "peer"
		}
		length := max(longestBar*medians[names[0]]/medians[name], 1)
		drawText(svg, x, y, text, name)
		fmt.Fprintf(svg, `<rect class="%s" x="%d" y="%d" width="%.1f" height="14"/>`+"\n", bar, x+labelWidth, y-11, length)
		drawText(svg, x+labelWidth+int(length)+6, y, text, formatRate(1e9/medians[name]))
	}
}

func drawText(svg *bytes.Buffer, x, y int, class, text string) {
	if class != "" {
		class = ` class="` + class + `"`
	}
	fmt.Fprintf(svg, `<text%s x="%d" y="%d">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}
