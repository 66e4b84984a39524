//! The page that `?` opens.

const KEYS: &str = "\
Running                              Looking
  r  run from the start                Tab    next pane
  c  continue                          ↑ ↓    move (also k j, PgUp PgDn)
  n  next line, over calls             Enter  open a variable (also → ←)
  s  step into calls                   w      why it has this state
  i  step one instruction              +  -   add or remove a watch
  o  step out of the function          a      as a table with heat colours
  u  run to the source cursor          d      the code beside the source
  N  back to the stop before           /      search the source
  <  make c n s i o go backwards       e      explain a crash or hang
  >  make them go forwards again       t      all threads, grouped by line
  b  breakpoint at the cursor          O      the origin of a value
  I  type into the program             m      a whole buffer as a heat map
  R  rerun on the CPU, and back        x      the other side of a finding
  C  check for NaNs and races        Choosing a thread
  Ctrl-C  stop the program             f      pick from a map of the grid
  :  command line (`help` lists)       [  ]   previous or next lane
  q  quit                              !      next NaN or outlier lane

Click a variable, a frame or a lane, or a line's number for a breakpoint.
Hold Shift to select text.

● live     in its home: a register or memory
◐ spilled  moved from a register to local memory
○ dead     no place holds its value, so none is shown
? unknown  we cannot tell
12?  may be unassigned or stale      *  just changed      »  watched";
const RECOMPUTED: &str = "\n◆ recomputed  by running the kernel on the CPU, not read from the GPU";

/// Returns the help, which explains `recomputed` only if that is on the screen.
pub fn text(shows_recomputed: bool) -> String {
    [KEYS, if shows_recomputed { RECOMPUTED } else { "" }].concat()
}
