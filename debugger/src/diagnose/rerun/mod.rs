//! Runs a block of the GPU's launch again on the CPU. The GPU is the judge: a rerun that it does
//! not bear out is refused, and nothing of it is shown.

mod agreement;
mod author;
mod capture;
mod entry;
mod fault;
mod relaunch;
mod twin;
mod twin_build;
mod visit;

use super::launch::usable;
use crate::coordinates::ThreadId;
use crate::events::Event;
use crate::inspect::{Thread, pointer_arguments};
use crate::target::Machine;
use crate::target::cpu::{Cpu, GpuMemory, KernelCode, Replica, Surveyed};
use crate::{Error, Result, Session, WrongState};
pub(super) use agreement::users_site;
pub(super) use author::find_author;
pub use capture::CaptureRequest;
pub(super) use fault::FaultRerun;
pub(super) use relaunch::{Relaunch, Stage};
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use warpdbg_interp::{DeviceMemory, PageCache, Rerun};
use warpdbg_sass::{AccessKind, Control};

/// Names the twin, for every session of this process.
pub const TWIN_VARIABLE: &str = "WARPDBG_TWIN";
/// A block that takes longer is cut short.
const PATIENCE: Duration = Duration::from_secs(20);

/// What has been rerun at the GPU's present stop. Each error is a reason, in words.
#[derive(Default)]
pub(crate) struct Reruns {
    fault: OnceCell<std::result::Result<Rc<FaultRerun>, String>>,
    /// The user has been taken into the twin once, and may have left it.
    has_entered: bool,
    /// Those of the last check.
    pub(super) findings: Vec<super::check::Opening>,
}

fn refusal(why: impl Into<String>) -> Error {
    Error::Type(why.into())
}

/// Whether the agent's log shows that a pointer among a thread's arguments leads to pinned memory.
fn has_pinned_argument(session: &Session, thread: &Thread<'_>) -> bool {
    let Ok(Some(log)) = session.log() else { return false };
    let pointers = pointer_arguments(thread);
    let mut pinned = log.journal.live.values().filter(|allocation| allocation.is_on_host);
    pinned.any(|allocation| pointers.iter().any(|pointer| allocation.contains(pointer.address)))
}

/// One launch on the stopped GPU, ready to have its blocks rerun.
struct Rerunner<'a> {
    session: &'a Session,
    machine: &'a dyn Machine,
    replica: Replica,
    own: KernelCode,
    memory: GpuMemory,
    pages: Arc<PageCache>,
    /// Kept, since every block asks for them and each read of the log parses it anew.
    single_buffers: OnceCell<Vec<Range<u64>>>,
    /// What the user should know, though it refuses nothing.
    warnings: RefCell<Vec<String>>,
}

impl<'a> Rerunner<'a> {
    fn new(session: &'a Session, witness: ThreadId) -> Result<Self> {
        if session.history.shown().is_some() {
            return Err(WrongState::Past.into());
        }
        let (machine, thread) = (session.machine()?, session.thread(witness)?);
        let kernel = thread.kernel().ok_or_else(|| refusal("its kernel's code is not known"))?;
        if machine.cluster_size(witness).is_some() {
            return Err(refusal("the interpreter has no clusters"));
        }
        if session.backend.dump().is_some() && has_pinned_argument(session, &thread) {
            return Err(refusal("an argument points to pinned host memory, which a dump lacks"));
        }
        let mut replica = Replica::of(machine, witness, &kernel.image, &kernel.function)?;
        let programs: Vec<PathBuf> = session.caches.argument_names.programs();
        let own = KernelCode::tracking(replica.own_code(&programs, &session.sources)?);
        let allocations = session.backend.live().and_then(|live| live.log().ok()?).map(|log| {
            let live = usable(&log, &thread)
                .into_values()
                .map(|own| own.address..own.address + own.size.max(1));
            live.chain(replica.variables().into_iter().map(|(_, at)| at)).collect()
        });
        let (memory, (pages, single_buffers, warnings)) =
            (GpuMemory { witness, allocations }, Default::default());
        Ok(Self { session, machine, replica, own, memory, pages, single_buffers, warnings })
    }

    fn supply(&self) -> impl Fn(u64, usize) -> Option<Vec<u8>> {
        |address, size| self.memory.read(self.machine, address, size)
    }

    fn foreign(&self) -> DeviceMemory {
        let mut foreign = DeviceMemory::default();
        let is_kept =
            |dump: &crate::target::dump::Dump| dump.has_global_memory(0..=u64::MAX).is_some();
        (foreign.pages, foreign.is_complete) =
            (self.pages.clone(), self.session.backend.dump().is_none_or(is_kept));
        foreign
    }

    /// Whether these warps have yet to write anything. Without a block, that is asked of all.
    fn is_at_entry(&self, block: Option<ThreadId>) -> Result<bool> {
        let mut warps = self.machine.warps(block.map(|id| id.block))?;
        let grid = self.replica.grid;
        warps.retain(|warp| warp.first.grid == grid);
        let is_fresh = |warp: &crate::target::Warp| {
            let Some(code) = crate::inspect::Call::at(self.machine, warp.pc).code else {
                return false;
            };
            let mut earlier = code.function.code.iter().take_while(|(at, _)| *at < code.offset);
            code.function.is_kernel
                && warp.active == warp.valid
                && code.offset <= code.function.body_start()
                && earlier.all(|(at, own)| {
                    let is_private = |access: &warpdbg_sass::Access| {
                        access.kind == AccessKind::Load || code.function.has_variables()
                    };
                    own.control(at) != Control::Call
                        && !own.is_undecoded_store()
                        && own.accesses().iter().all(is_private)
                })
        };
        let has_first = warps.iter().any(|warp| block.is_some() || warp.first.order().2 == 0);
        Ok(self.session.run.fault.is_none() && has_first && warps.iter().all(is_fresh))
    }

    /// The allocations in the agent's log that are no framework's pool.
    fn single_buffers(&self) -> &[Range<u64>] {
        self.single_buffers.get_or_init(|| {
            let Ok(Some(log)) = self.session.log() else { return Vec::new() };
            let single = log.journal.live.values().filter(|allocation| !log.is_pooled(allocation));
            single.map(|allocation| allocation.bytes()).collect()
        })
    }

    fn survey(&self, of: ThreadId) -> Result<Surveyed> {
        let block = (of.grid.blocks.linear(of.block), self.foreign());
        let (supply, is_late) = (&self.supply(), &patience(self.session));
        let found = match self.is_at_entry(Some(of))? || self.is_at_entry(None)? {
            true => self.replica.survey(&self.own, block, supply, is_late),
            false => self.replica.survey_doubting(
                &self.own,
                block,
                self.single_buffers(),
                supply,
                is_late,
            ),
        };
        self.session.context.interrupt.check().and(found)
    }

    /// At the block's beginning.
    fn cpu(&self, code: &KernelCode, rerun: Rerun) -> Result<Cpu> {
        let state = self.replica.begin_rerun(code, rerun)?;
        Ok(Cpu::new(code, state, self.replica.grid, self.session.context.clone()))
    }
}

/// Says when a rerun is to be cut short, and meanwhile that it is under way.
fn patience(session: &Session) -> impl Fn() -> bool {
    let (start, has_said) = (Instant::now(), std::cell::Cell::new(false));
    move || {
        if start.elapsed() > Duration::from_secs(1) && !has_said.replace(true) {
            session.notify(Event::Progress("rerunning a block on the CPU".into()));
        }
        session.context.interrupt.is_raised() || start.elapsed() > PATIENCE
    }
}
