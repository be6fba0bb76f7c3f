package cli

import (
	"os"
	"runtime/debug"
)

// How far the heap may grow between collections. Both trade memory for time.
const (
	// sweepGCPercent is for one pass over a fleet, which makes little but garbage.
	sweepGCPercent = 400
	// driveGCPercent is lower, since a run also keeps its connections.
	driveGCPercent = 150
)

// collectAt sets the garbage collector's pace, unless the user has.
func collectAt(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
