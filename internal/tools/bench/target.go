package main

import "fmt"

// A verdict is a measurement held against its goal. Without a goal it only informs.
type verdict struct {
	measured, goal string
	met            bool
}

// A target judges a row's medians, by contender. It returns false if the run
// left out someone whom it needs.
type target func(medians map[string]float64) (verdict, bool)

// bestPeer stands for whichever peer did best in a row.
const bestPeer = "the best peer"

// against makes a target of a judgement on the bus's cost as a multiple of a rival's.
func against(rival string, judge func(cost float64) (goal string, met bool)) target {
	return func(medians map[string]float64) (verdict, bool) {
		name := rival
		if rival == bestPeer {
			for peer, v := range medians {
				if best, ok := medians[name]; isPeer(peer) && (!ok || v < best) {
					name = peer
				}
			}
		}
		our, ran := medians[ours]
		their, rivalRan := medians[name]
		if !ran || !rivalRan {
			return verdict{}, false
		}
		v := verdict{measured: fmt.Sprintf("%.2f× faster than %s", their/our, name)}
		if our > their {
			v.measured = fmt.Sprintf("%.2f× the time of %s", our/their, name)
		}
		v.goal, v.met = judge(our / their)
		return v, true
	}
}

func versus(rival string) target {
	return against(rival, func(float64) (string, bool) { return "", false })
}

func fasterThan(rival string, factor float64) target {
	goal := fmt.Sprintf("%g× faster", factor)
	if factor == 1 {
		goal = "ahead of " + rival
	}
	return against(rival, func(cost float64) (string, bool) { return goal, cost*factor <= 1 })
}

func atMost(rival string, factor float64) target {
	goal := fmt.Sprintf("at most %g×", factor)
	if factor == 1 {
		goal = "no slower than " + rival
	}
	return against(rival, func(cost float64) (string, bool) { return goal, cost <= factor })
}

// limit bounds the bus's own figure.
func limit(most float64, format func(float64) string) target {
	return func(medians map[string]float64) (verdict, bool) {
		our, ran := medians[ours]
		return verdict{goal: "at most " + format(most), met: our <= most}, ran
	}
}
