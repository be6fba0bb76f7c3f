//go:build lab && bench

package main

import (
	"cmp"
	"slices"
)

// span is the hosts whose numbers are at least from, and below to.
type span struct{ from, to int }

func (s span) size() int { return s.to - s.from }

// scaling is what some work cost over a tenth of the hosts, and over all of them.
type scaling struct{ tenth, whole cost }

func (s scaling) timeGrowth() float64 { return ratio(s.whole.wall, s.tenth.wall) }

func (s scaling) print() {
	growth("time", s.timeGrowth())
	growth("CPU", ratio(s.whole.cpu, s.tenth.cpu))
	growth("memory", ratio(s.whole.peak, s.tenth.peak))
}

// atBothSizes measures once at a tenth of some hosts and once at all of them, and prints how the cost grew.
func atBothSizes(hosts int, measure func(hosts int) (cost, error)) (err error) {
	var s scaling
	if s.tenth, err = measure(hosts / 10); err != nil {
		return err
	}
	if s.whole, err = measure(hosts); err != nil {
		return err
	}
	s.print()
	return nil
}

// inTurns measures each work over every tenth of the hosts and then over all of them, and does that several times. Both
// sizes thus cover the same hosts and take about as long, so that a machine whose speed drifts favours neither. It
// returns, for each work, the turn whose growth of time is the median.
func inTurns(turns, hosts int, works ...func(span) (cost, error)) ([]scaling, error) {
	found := make([][]scaling, len(works))
	for range turns {
		for i, work := range works {
			s, err := oneTurn(hosts, work)
			if err != nil {
				return nil, err
			}
			found[i] = append(found[i], s)
		}
	}
	medians := make([]scaling, len(works))
	for i := range works {
		slices.SortFunc(found[i], func(a, b scaling) int { return cmp.Compare(a.timeGrowth(), b.timeGrowth()) })
		medians[i] = found[i][turns/2]
	}
	return medians, nil
}

func oneTurn(hosts int, work func(span) (cost, error)) (s scaling, err error) {
	for part := range 10 {
		c, err := work(span{part * hosts / 10, (part + 1) * hosts / 10})
		if err != nil {
			return s, err
		}
		s.tenth = cost{s.tenth.wall + c.wall/10, s.tenth.cpu + c.cpu/10, s.tenth.peak + c.peak/10}
	}
	s.whole, err = work(span{0, hosts})
	return s, err
}
