//! Run control, as every process must do it. Each test program that includes these has its own
//! `debug(sample, flags, blocks, commands)`, and says whether that is `ON_CPU`.

pub mod stepping;
pub mod stopping;

use crate::support::*;

pub fn at(text: &str) -> String {
    location("net.cu", text)
}

/// Returns the builds to test. The interpreter runs PTX, which has no spills.
fn builds() -> Vec<&'static str> {
    if crate::ON_CPU { vec![DEBUG] } else { vec![DEBUG, SPILL] }
}

/// Returns the tests with few threads, which have transcripts since cuda-gdb reads those one by
/// one.
pub fn small_trials(needs: &[Need]) -> Vec<libtest_mimic::Trial> {
    crate::trials![needs;
        stepping::net_steps_with_right_values,
        stepping::calls_are_entered_and_left,
        stepping::a_step_stays_on_its_thread_in_a_diverged_warp,
        stepping::variables_can_be_set_and_history_shows_the_past,
        stopping::visits_that_look_alike_all_count,
        stopping::a_trace_does_not_hide_a_breakpoint,
    ]
}

/// Returns the tests that have no transcript.
pub fn large_trials(needs: &[Need]) -> Vec<libtest_mimic::Trial> {
    crate::trials![needs;
        stepping::nexti_passes_a_call,
        stepping::a_step_meets_a_breakpoint_right_after_a_barrier,
        stepping::next_meets_a_breakpoint_after_a_callees_barrier,
        stopping::a_breakpoint_waits_for_a_late_block,
        stopping::conditions_are_ours,
        stopping::no_traced_hit_is_lost_or_doubled,
        stopping::a_crowded_gpu_doubles_no_hit,
        stopping::a_late_block_is_reached_past_long_loops,
    ]
}
