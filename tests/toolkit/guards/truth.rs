//! Guards read the real registers and memory of the truth suite's dumps, and find what the CPU saw.

use super::answers::{self, Truth};
use super::guard_if;
use super::simulator::{Thread, disassemble_all};
use std::collections::{HashMap, VecDeque};
use warpdbg_cuda::Register;
use warpdbg_debugger::target::{Lane, Machine};

/// How many of a dump's lanes are tried.
const LANES: usize = 2;

fn passes(dump: &dyn Machine, lane: &Lane, listing: &[String]) -> bool {
    let id = lane.thread;
    let memory = |space, address| {
        u32::from_le_bytes(dump.memory(id, space, address, 4).unwrap().try_into().unwrap())
    };
    let (mut thread, state) =
        (Thread::new(id.block.0, id.thread().0, id.lane(), &memory), dump.state(id).unwrap());
    let all = (0..Register::ZERO).map(Register::General).chain((0..7).map(Register::Predicate));
    thread
        .registers
        .extend(all.filter_map(|register| Some((register, state.registers.get(register)?))));
    thread.passes(listing, lane.pc)
}

pub fn conditions_hold_on_real_state() {
    let (mut asked, mut checked, mut refusals) = (0, 0, HashMap::<_, u32>::new());
    for (kernel, build) in
        answers::kernels().iter().flat_map(|kernel| answers::BUILDS.map(|build| (kernel, build)))
    {
        let folder = tempfile::tempdir().unwrap();
        let (arena, paths) = answers::unpack(kernel, build, folder.path());
        let mut waiting = HashMap::<_, VecDeque<_>>::new();
        for stop in answers::stops(kernel, arena) {
            waiting.entry((stop.thread, stop.line)).or_default().push_back(stop);
        }
        let dumps = Vec::from_iter(paths.iter().map(|path| super::open(path)));
        let mut cases = Vec::new();
        for dump in dumps.iter().map(|dump| dump.machine().unwrap()) {
            let lanes = Vec::from_iter(dump.warps(None).unwrap()[0].active_lanes());
            // All dumps of a run have the same code, and one image keeps its analysis.
            let (site, image) = (lanes[0].pc, dumps[0].modules().at(lanes[0].pc).unwrap());
            let function = image.module.function_at(site).unwrap();
            let line =
                function.frames(function.offset(site)).last().unwrap().line.as_ref().unwrap().line;
            let stop_of =
                |lane: Lane| Some((lane, waiting.get_mut(&(lane.thread.rank, line))?.pop_front()?));
            let stops = Vec::from_iter(lanes.into_iter().filter_map(stop_of));
            for (lane, stop) in stops.iter().take(LANES) {
                for (path, truth) in &stop.frames[0] {
                    let value = match truth {
                        Truth::Integer(integer) => {
                            format!(
                                "{integer}{}",
                                if *integer > i64::MAX.into() { "ull" } else { "ll" }
                            )
                        }
                        Truth::Real(real) => format!("{real:e}"),
                        _ => continue,
                    };
                    for (relation, holds) in [("==", true), ("!=", false)] {
                        let condition = format!("{path} {relation} {value}");
                        asked += 1;
                        match guard_if(&image, site, &condition) {
                            Ok((detour, _)) => cases.push((dump, *lane, detour, condition, holds)),
                            Err(why) => {
                                let reason = why.rsplit(" has no ").next().unwrap().to_owned();
                                *refusals.entry(reason).or_default() += 1
                            }
                        }
                    }
                }
            }
        }
        let listings = disassemble_all(cases.iter().map(|(_, _, detour, ..)| detour));
        for ((dump, lane, _, condition, holds), listing) in cases.iter().zip(listings) {
            let passed = passes(*dump, lane, &listing);
            assert_eq!(passed, *holds, "{kernel}_{build}: {condition}: {listing:#?}");
        }
        checked += cases.len();
    }
    println!("{checked} of {asked} conditions were compiled; of the others: {refusals:#?}");
    assert!(checked > asked / 2, "only {checked} of {asked}");
}
