//! For each word of memory, the operation that wrote it last and those that have read it since.

use super::ledger::OperationId;
use crate::machine::{LANES, Touch};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use warpdbg_ptx::syntax::Space;

const WORD_BYTES: u64 = 4;
const PAGE_WORDS: u64 = 256;
/// How many more pages there may be before those of global memory are looked through for idle ones.
const SWEEP_PAGES: usize = 4096;

/// One lane's part in an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct User(NonZeroU32);

impl User {
    pub fn new(operation: OperationId, lane: usize) -> Option<Self> {
        NonZeroU32::new(operation * LANES as u32 + lane as u32).filter(|_| operation != 0).map(Self)
    }

    pub fn operation(self) -> OperationId {
        self.0.get() / LANES as u32
    }

    pub fn lane(self) -> usize {
        self.0.get() as usize % LANES
    }
}

/// A list of users, as the number of its first link. Many cells share one.
pub(super) type Readers = Option<NonZeroU32>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cell {
    pub writer: Option<User>,
    pub readers: Readers,
}

/// The links of all lists of [`Readers`].
#[derive(Default)]
pub(super) struct Links {
    all: Vec<(User, Readers)>,
    /// The reader that was last added, and the lists that it has been added to, with the results.
    recent: (Option<User>, Vec<(Readers, Readers)>),
}

impl Links {
    pub fn users(&self, list: Readers) -> impl Iterator<Item = User> {
        let link = |list: Readers| Some(self.all[list?.get() as usize - 1]);
        std::iter::successors(link(list), move |(_, next)| link(*next)).map(|(user, _)| user)
    }

    /// Returns a list with one more reader, and without those that it `replaces`.
    pub fn with(
        &mut self,
        list: Readers,
        reader: User,
        replaces: impl Fn(User) -> bool,
    ) -> Readers {
        if self.recent.0.replace(reader) != Some(reader) {
            self.recent.1.clear();
        }
        if let Some((_, known)) = self.recent.1.iter().rfind(|(old, _)| *old == list) {
            return *known;
        }
        let mut new = None;
        for user in Vec::from_iter(self.users(list).filter(|old| !replaces(*old)).chain([reader])) {
            self.all.push((user, new));
            new = NonZeroU32::new(self.all.len() as u32);
        }
        self.recent.1.push((list, new));
        new
    }
}

/// The cells of a cluster's shared memory, and of the global memory that its copies use.
#[derive(Default)]
pub(super) struct Cells {
    /// The pages by their number, and by their member if they are in shared memory.
    pages: FxHashMap<(Option<u8>, u64), Box<[Cell; PAGE_WORDS as usize]>>,
    pub links: Links,
    pages_after_sweep: usize,
}

impl Cells {
    pub fn bytes(&self) -> usize {
        self.pages.len() * PAGE_WORDS as usize * size_of::<Cell>()
            + size_of_val(&self.links.all[..])
    }

    /// Lets `update` replace each run of equal cells that an access touches. It is told the part
    /// of the access. Pages without any user are passed over, unless `creates` is set.
    #[inline]
    pub fn update(
        &mut self,
        touch: &Touch,
        creates: bool,
        mut update: impl FnMut(Cell, Touch, &mut Links) -> Cell,
    ) {
        let member = (touch.space == Space::Shared).then_some(touch.member);
        let (mut word, end) =
            (touch.address / WORD_BYTES, (touch.address + touch.size).div_ceil(WORD_BYTES));
        while word < end {
            let (key, stop) =
                ((member, word / PAGE_WORDS), end.min((word + 1).next_multiple_of(PAGE_WORDS)));
            let page = match creates {
                true => {
                    Some(self.pages.entry(key).or_insert_with(|| Box::new([Cell::default(); _])))
                }
                false => self.pages.get_mut(&key),
            };
            let cells = page
                .map(|page| &mut page[(word % PAGE_WORDS) as usize..][..(stop - word) as usize]);
            for run in cells.unwrap_or_default().chunk_by_mut(|a, b| a == b) {
                let address = touch.address.max(word * WORD_BYTES);
                word += run.len() as u64;
                let size = (touch.address + touch.size).min(word * WORD_BYTES) - address;
                run.fill(update(run[0], Touch { address, size, ..*touch }, &mut self.links));
            }
            word = stop;
        }
    }

    /// Forgets pages of global memory that were only read, and long ago, if there are many.
    pub fn sweep(&mut self, is_old: impl Fn(User) -> bool) {
        if self.pages.len() > self.pages_after_sweep + SWEEP_PAGES {
            let is_idle =
                |cell: &Cell| cell.writer.is_none() && self.links.users(cell.readers).all(&is_old);
            self.pages.retain(|(member, _), page| {
                member.is_some() || !page.chunk_by(|a, b| a == b).all(|run| is_idle(&run[0]))
            });
            self.pages_after_sweep = self.pages.len();
        }
    }
}
