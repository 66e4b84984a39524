//! Runs the probes with which a debugger follows source variables.

use super::Frame;
use crate::machine::{Core, LANES, Value, lanes};
use warpdbg_ptx::syntax::Body;
use warpdbg_ptx::{Probe, ProbeAction, ProbePoint};

/// Returns the probes of the function with a given index. It is called once for each function.
pub type ProbeSource = Box<dyn Fn(usize) -> Vec<Probe> + Send + Sync>;

pub(super) fn slots(probes: &[Probe]) -> u32 {
    let count = |probe: &Probe| match probe.action {
        ProbeAction::Save { slot, .. } => slot + 1,
        ProbeAction::Unset(_) => 0,
    };
    probes.iter().map(count).max().unwrap_or(0)
}

pub(crate) struct Probes {
    /// The actions on leaving each statement. Some apply only on the way to one successor.
    leaving: Vec<Vec<(Option<usize>, ProbeAction)>>,
    arriving: Vec<Vec<ProbeAction>>,
}

impl Probes {
    pub(super) fn new(mut probes: Vec<Probe>, body: &Body) -> Self {
        let count = body.statements.len();
        let (mut leaving, mut arriving) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        probes.sort_by_key(|probe| matches!(probe.point, ProbePoint::Between(..)));
        for Probe { point, action } in probes {
            match point {
                ProbePoint::After(from) => leaving[from].push((None, action)),
                ProbePoint::Between(from, to) => leaving[from].push((Some(to), action)),
                ProbePoint::Before(to) => arriving[to].push(action),
            }
        }
        Self { leaving, arriving }
    }

    /// Runs the probes between two statements. `from` is `None` when a call begins.
    #[inline]
    pub fn run(&self, core: &mut Core<'_>, frame: &Frame, from: Option<usize>, to: usize) {
        for (only, action) in from.map_or(&[][..], |from| &self.leaving[from]) {
            if only.is_none_or(|only| only == to) {
                self.act(core, frame, action);
            }
        }
        self.arriving[to].iter().for_each(|action| self.act(core, frame, action));
    }

    fn act(&self, core: &mut Core<'_>, frame: &Frame, action: &ProbeAction) {
        match action {
            ProbeAction::Save { slot, tag, register } => {
                let Some((tag_row, value)) = frame.slot(*slot) else { return };
                core.set_row(tag_row, &[*tag; LANES]);
                let Some(register) = register.map(|register| frame.register(register)) else {
                    return;
                };
                for (from, to) in [(register, value), (register.unset(), value.unset())] {
                    let bits = u64::read(core, &from.source());
                    u64::write(core, &to, &bits);
                }
            }
            ProbeAction::Unset(bytes) => {
                let start = core.frame.start + frame.depot.start;
                let at = |offset: u64| start + offset.min(frame.depot.len() as u64) as u32;
                for lane in lanes(core.mask) {
                    let bytes = core.stacks.of(lane, at(bytes.start)..at(bytes.end));
                    core.stacks.bytes.mark(bytes, false);
                }
            }
        }
    }
}
