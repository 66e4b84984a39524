//! The stand-ins that the program calls in place of the driver's functions.
//!
//! Every function that we watch takes only integers, pointers and structs of them, in at most 14
//! words. So one signature serves all.

use crate::calls::{self, Call, Watched};
use std::sync::OnceLock;

/// A call's arguments. `cuIpcOpenMemHandle` has the most: six registers, and eight stack words.
pub type Arguments = [usize; 14];

#[rustfmt::skip]
pub type Function = unsafe extern "C" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> u32;

/// `CUDA_ERROR_NOT_INITIALIZED`
const NO_DRIVER: u32 = 3;

/// A driver function for which the program has been given a stand-in.
#[derive(Clone, Copy)]
pub struct Target {
    pub real: usize,
    pub watched: &'static Watched,
    /// Whether stream 0 means the thread's own stream in calls of this function.
    pub is_per_thread: bool,
}

static TARGETS: [OnceLock<Target>; 64 * 16] = [const { OnceLock::new() }; _];

#[rustfmt::skip]
#[allow(clippy::too_many_arguments)]
extern "C" fn stand_in<const ROW: usize, const COLUMN: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
    h: usize, i: usize, j: usize, k: usize, l: usize, m: usize, n: usize,
) -> u32 {
    let arguments = [a, b, c, d, e, f, g, h, i, j, k, l, m, n];
    match TARGETS[ROW * 16 + COLUMN].get() {
        Some(&target) => calls::run(&Call { target, arguments }),
        None => NO_DRIVER,
    }
}

macro_rules! stand_ins {
    ($($row:literal)*) => { [$(stand_ins!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(stand_in::<$row, $column> as Function),*] };
}

static STAND_INS: [[Function; 16]; 64] = stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
    32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63);

fn slot_of(address: usize) -> Option<usize> {
    STAND_INS.as_flattened().iter().position(|&function| function as usize == address)
}

/// Returns the function to hand out for a target. That is the target itself if it is a stand-in
/// already, or if all are taken.
pub fn wrap(target: Target) -> usize {
    if slot_of(target.real).is_some() {
        return target.real;
    }
    let serves = |slot: &OnceLock<Target>| {
        let known = slot.get_or_init(|| target);
        known.real == target.real && known.watched.name == target.watched.name
    };
    let slot = TARGETS.iter().position(serves);
    slot.map_or(target.real, |slot| STAND_INS.as_flattened()[slot] as usize)
}

/// Returns the driver's function behind a stand-in, and any other address as it is.
pub fn unwrapped(address: usize) -> usize {
    slot_of(address).and_then(|slot| TARGETS[slot].get()).map_or(address, |target| target.real)
}
