//! Checks asynchronous copies and products, and what the blocks of a cluster do to each other.
//!
//! An asynchronous operation is in flight from its issue until a wait that covers it, and for each
//! thread until that wait happens before the thread's access. So no verdict depends on when the
//! interpreter lands a copy. `ledger` pairs operations with waits, `cells` knows which operations
//! have used each word, and the other modules follow one kind of instruction each.

mod accumulators;
mod cells;
mod copies;
mod hazards;
mod ledger;
mod mbarriers;
mod products;
mod visits;

pub(super) use copies::{CopyForm, GroupStep};
pub(super) use products::ProductForm;

use super::log::Site;
use super::plan::TagRule;
use crate::decode::WgmmaForm;
use crate::{Launch, ThreadIndex};
use rustc_hash::{FxHashMap, FxHashSet};
use warpdbg_ptx::syntax::{Opcode, Statement};

/// What a statement has to do with asynchronous work.
pub(super) enum AsyncRole {
    Copy(CopyForm),
    Group(GroupStep),
    /// `cp.async.mbarrier.arrive`.
    LateArrival,
    Product(Box<ProductForm>),
    /// A wait for all but so many groups of products.
    ProductWait(usize),
    ProxyFence,
    /// The fence with which a thread acquires a tensor map that the launch has written.
    MapFence,
}

impl AsyncRole {
    pub fn of(statement: &Statement) -> Option<Self> {
        let has = |name| statement.has(name);
        match statement.opcode() {
            Opcode::Cp if has("prefetch") => None,
            Opcode::Cp if has("arrive") => Some(Self::LateArrival),
            Opcode::Cp if let Some(step) = GroupStep::of(statement) => Some(Self::Group(step)),
            Opcode::Cp | Opcode::St | Opcode::Red if has("async") => {
                Some(Self::Copy(CopyForm::of(statement)))
            }
            Opcode::Wgmma if has("wait_group") => {
                Some(Self::ProductWait(copies::newest(statement)))
            }
            Opcode::Wgmma => {
                Some(Self::Product(ProductForm::of(&WgmmaForm::of(statement)?)?.into()))
            }
            _ if super::plan::rule(statement) != TagRule::Fence => None,
            _ if has("tensormap") && has("acquire") => Some(Self::MapFence),
            _ => (has("proxy") && has("async") && !has("global")).then_some(Self::ProxyFence),
        }
    }

    /// Returns whether the statement reads shared memory through the asynchronous proxy, if it
    /// reads shared memory at all.
    fn needs_proxy_fence(&self) -> bool {
        matches!(self, Self::Product(_) | Self::Copy(CopyForm { is_bulk: true, .. }))
    }
}

/// Returns whether a kernel has operations that plain stores reach only through a proxy fence.
pub(super) fn has_async_proxy(launch: &Launch) -> bool {
    let mut statements = launch.layout().reached_bodies().flat_map(|(_, body)| &body.statements);
    statements.any(|it| AsyncRole::of(it).is_some_and(|role| role.needs_proxy_fence()))
}

/// The asynchronous work of one cluster.
#[derive(Default)]
pub(super) struct Pipelines {
    /// Whether the plain stores to shared memory are remembered. See [`has_async_proxy`].
    keeps_stores: bool,
    ledger: ledger::Ledger,
    cells: cells::Cells,
    proxy_fences: Vec<hazards::ProxyFence>,
    unlanded: Vec<copies::GlobalWrite>,
    /// By its site and target, the thread of the last bulk store and a digest of its bytes.
    last_stores: FxHashMap<(Site, u64), (ThreadIndex, u64)>,
    /// The addresses of the tensor maps that a fence has acquired since they were last written.
    pub acquired_maps: FxHashSet<u64>,
    visits: visits::Visits,
    accumulators: accumulators::Accumulators,
}

impl Pipelines {
    pub fn new(keeps_stores: bool) -> Self {
        Self { keeps_stores, ..Self::default() }
    }

    /// Returns whether plain accesses can conflict with anything here, or are to be remembered.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.keeps_stores || !self.ledger.is_empty()
    }

    /// Returns about how much memory the records take.
    pub fn bytes(&self) -> usize {
        self.ledger.bytes() + self.cells.bytes() + size_of_val(&self.proxy_fences[..])
    }
}
