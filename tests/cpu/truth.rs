//! The truth suite's kernels on the interpreter, against what g++ and gdb made of them.

use crate::answers::{self, Stop, Truth};
use crate::compare::{self, Tally};
use crate::support::needs::{build, scratch};
use crate::support::{npy, source};
use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use warpdbg_debugger::command::Command;
use warpdbg_debugger::{Options, Session};
use warpdbg_kernels::{Argument, Geometry, Request, Run};

const THREADS: u32 = 6;
/// Stands for the arena's address, which here is three buffers of 256 bytes.
const ARENA: u64 = 0x5a5a_5a5a_0000_0000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![crate::NVCC; ptx_shows_every_kept_value_and_no_wrong_one, so_does_the_ptx_inside_a_cubin]
}

fn open(code: &str, folder: &Path) -> Session {
    let array = |name: &str, dtype, element: fn(u8) -> [u8; 4]| {
        std::fs::write(folder.join(name), npy(dtype, &Vec::from_iter((0..64).flat_map(element))))
            .unwrap();
        Argument::Npy(folder.join(name))
    };
    let arguments = vec![
        array("ints.npy", "<i4", |i| ((i32::from(i) * 37 + 11) % 101).to_le_bytes()),
        array("floats.npy", "<f4", |i| (f32::from(i) * 0.375 - 3.0).to_le_bytes()),
        Argument::Zeros(64),
        Argument::Scalar(THREADS.to_string()),
    ];
    let request =
        Request { source: code.into(), kernel: "kernel".into(), arguments, options: Vec::new() };
    let mut run =
        Run::new(request, Geometry { grid: [1; 3], block: [THREADS, 1, 1], shared_bytes: 0 });
    run.on_cpu = true;
    let context = warpdbg_debugger::target::Context::new(
        Options::default(),
        Arc::new(drop),
        Default::default(),
    );
    Session::open(
        run.prepare(folder, &context).unwrap().target,
        Options::default(),
        Arc::new(drop),
        Default::default(),
    )
    .unwrap()
}

fn execute(session: &mut Session, line: &str) {
    session.execute(&Command::parse(line).unwrap()).unwrap();
}

fn with_addresses(mut stop: Stop, buffers: &[i128]) -> Stop {
    for truth in stop.frames.iter_mut().flat_map(|frame| frame.values_mut()) {
        if let Truth::Integer(value) = truth
            && let offset @ 0..768 = *value - i128::from(ARENA)
        {
            *value = buffers[offset as usize / 256] + offset % 256;
        }
    }
    stop
}

fn count(kernel: &str, flags: &str, tally: &mut Tally) {
    let (file, folder) = (format!("{kernel}.cu"), tempfile::tempdir_in(scratch()).unwrap());
    let session = &mut open(&build(&file, flags), folder.path());
    ["tbreak launch", "run"].iter().for_each(|line| execute(session, line));
    let address = |name| {
        session
            .inspect()
            .evaluate_text(session.inspect().viewpoint().unwrap(), name)
            .ok()?
            .reading
            .value()?
            .as_integer()
    };
    let first = ["in", "real", "out"]
        .into_iter()
        .zip(0..)
        .find_map(|(name, index)| Some(address(name)? - (index << 37)));
    let buffers = [0, 1, 2].map(|index| first.unwrap() + (index << 37));
    let mut waiting = HashMap::<_, VecDeque<_>>::new();
    for stop in answers::stops(kernel, ARENA) {
        waiting
            .entry((stop.thread, stop.line))
            .or_default()
            .push_back(with_addresses(stop, &buffers));
    }
    let text = std::fs::read_to_string(source(&file)).unwrap();
    for (line, _) in (1..).zip(text.lines()).filter(|(_, text)| text.ends_with("//@")) {
        execute(session, &format!("break {file}:{line}"));
    }
    execute(session, "run");
    while let Some(line) = session.control.stop().map(|stop| stop.place.site.line.unwrap()) {
        let lanes = Vec::from_iter(session.inspect().warps().unwrap()[0].active_lanes());
        let stops: Vec<_> = lanes
            .iter()
            .filter_map(|lane| waiting.get_mut(&(lane.thread.rank, line))?.pop_front())
            .collect();
        for (stop, claims) in stops.iter().zip(compare::warpdbg(session, folder.path(), &stops)) {
            assert!(
                claims
                    .iter()
                    .flat_map(|frame| frame.values())
                    .all(|claim| claim.doubtful == claim.maybe_stale)
            );
            tally.count_stop(kernel, stop, claims);
        }
        execute(session, "continue");
    }
    assert!(!session.control.has_failed, "{kernel}");
}

fn assert_sound(flags: &str) {
    let (mut tally, none) = (Tally::default(), [""; 0]);
    answers::kernels().iter().for_each(|kernel| count(kernel, flags, &mut tally));
    println!(
        "{} pairs, {} assigned, {} shown, {} without doubt, {} stale",
        tally.pairs, tally.assigned, tally.shown, tally.certain, tally.stale
    );
    assert_eq!(tally.wrong, none);
    assert_eq!(tally.garbage, none);
    assert_eq!(tally.miscalled_unassigned, none);
    assert!(tally.pairs >= 5000 && tally.share_of_assigned(tally.certain) >= 95.0);
    assert!(tally.share_of_assigned(tally.dropped) < 1.0);
    assert_eq!(tally.hidden, none);
}

fn ptx_shows_every_kept_value_and_no_wrong_one() {
    assert_sound("-G -fmad=false -fatbin");
}

fn so_does_the_ptx_inside_a_cubin() {
    assert_sound("-G -fmad=false -cubin");
}
