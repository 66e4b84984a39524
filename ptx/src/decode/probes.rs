//! Lets a debugger follow source variables. A probe keeps a register's value in a slot of the call.

use super::Frame;
use crate::machine::{Core, LANES, Value, lanes};
use crate::syntax::{Body, Virtual};
use std::ops::Range;

/// Gives the probes of the function with this index. It is asked once.
pub type ProbeSource = Box<dyn Fn(usize) -> Vec<Probe> + Send + Sync>;

#[derive(Debug, Clone)]
pub struct Probe {
    pub moment: Moment,
    pub action: ProbeAction,
}

/// From one statement to the next, they come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    After(usize),
    Between(usize, usize),
    /// A thread that stands at the statement has passed it.
    Before(usize),
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ProbeAction {
    /// Each slot's tag is 0 when a call begins.
    Keep { slot: u32, tag: u32, register: Option<Virtual> },
    /// These bytes of the function's depot are no longer set.
    Unset(Range<u64>),
}

pub(super) fn slots(probes: &[Probe]) -> u32 {
    let count = |probe: &Probe| match probe.action {
        ProbeAction::Keep { slot, .. } => slot + 1,
        ProbeAction::Unset(_) => 0,
    };
    probes.iter().map(count).max().unwrap_or(0)
}

pub(crate) struct Probes {
    /// By the statement that is left, each with the only next one that it is for.
    leaving: Vec<Vec<(Option<usize>, ProbeAction)>>,
    arriving: Vec<Vec<ProbeAction>>,
}

impl Probes {
    pub(super) fn new(mut probes: Vec<Probe>, body: &Body) -> Self {
        let count = body.statements.len();
        let (mut leaving, mut arriving) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        probes.sort_by_key(|probe| matches!(probe.moment, Moment::Between(..)));
        for Probe { moment, action } in probes {
            match moment {
                Moment::After(from) => leaving[from].push((None, action)),
                Moment::Between(from, to) => leaving[from].push((Some(to), action)),
                Moment::Before(to) => arriving[to].push(action),
            }
        }
        Self { leaving, arriving }
    }

    /// `from` is `None` as a call begins.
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
            ProbeAction::Keep { slot, tag, register } => {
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
