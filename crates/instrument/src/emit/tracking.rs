//! Keeps [shadow memory](crate::shadow) and the extents up to date.

use super::Tracking;
use super::bounds::{Group, Tested};
use super::table::usage_index;
use super::writer::{Condition, Width, Writer, when};
use crate::context::{EPOCH, RESULTS};
use crate::plan::accesses::Access;
use crate::results::{
    Check, EXTENT_BYTES, EXTENT_COPIES, HEAD_BYTES, Member, Place, Suspicion, WRITTEN_WORDS,
};
use crate::shadow::{ATOMIC, BLOCK_BITS, READ, SEVERAL_BLOCKS, THREAD_BITS, WRITE};
use warpdbg_ptx::syntax::Opcode;

/// The register with the thread's tag, without a kind of access.
pub(super) const TAG: &str = "%warpdbg_tag";

/// One access to a buffer that has shadow memory.
pub(super) struct Tracked<'a> {
    pub statement: usize,
    pub access: &'a Access,
    pub place: Place,
    pub runs: String,
    /// The address of the first byte, and of its word's tag.
    pub address: String,
    pub shadow: String,
}

impl<'a> Writer<'a> {
    /// Describes one member of a tested group, whose buffer's shadow starts at `shadow`.
    pub fn tracked(
        &mut self,
        group: &Group<'a>,
        member: usize,
        tested: &Tested,
        shadow: &str,
        place: Place,
    ) -> Tracked<'a> {
        let (statement, access) = group.members[member];
        let distance = access.offset.abs_diff(group.start());
        let (address, first) = (
            self.wide("add.s64", &[&tested.address, &distance]),
            self.wide("add.s64", &[&shadow, &tested.offset]),
        );
        let mut shadow = self.wide("add.s64", &[&first, &distance]);
        if access.alignment < 4 || access.offset.abs_diff(access.operand_offset) % 4 != 0 {
            shadow = self.wide("and.b64", &[&shadow, &-4]);
        }
        Tracked { statement, access, place, runs: tested.is_good.clone(), address, shadow }
    }

    /// Returns the statement that stores just what a plain load has read, before anything can come
    /// between the two. The store's check then does for both.
    fn overwriter(&self, load: usize) -> Option<usize> {
        let (statements, [(read, _)]) = (&self.body.statements, &self.function.accesses[load][..])
        else {
            return None;
        };
        let is_plain = |index: usize, access: &Access| {
            !statements[index].is_guarded() && !access.usage.is_atomic
        };
        let keeps_base = |index: &usize| {
            read.base.register().is_none_or(|it| !statements[*index].defines.contains(&it))
        };
        let block = &self.body.blocks[self.body.block_of(load)].statements;
        let following = (load..block.end)
            .take_while(|at| keeps_base(at) && statements[*at].opcode() != Opcode::Call);
        following.filter(|_| is_plain(load, read) && !read.usage.is_write).find(|&index| {
            matches!(&self.function.accesses[index][..], [(write, _)] if write.usage.is_write
                && is_plain(index, write)
                && (&write.base, write.space, write.offset, write.size) == (&read.base, read.space, read.offset, read.size))
        })
    }

    fn single_check(&self, Tracked { access, place, .. }: &Tracked<'_>, statement: usize) -> Check {
        let (statement, usage) = (self.statement_address(statement), access.usage);
        Check {
            place: place.clone(),
            members: vec![Member {
                statement,
                offset: 0,
                size: access.size.min(4),
                alignment: 1,
                usage,
            }],
        }
    }

    /// Loads the tags of an access, or gives `default` for those of one that does not run.
    fn load_tags(&mut self, tracked: &Tracked<'_>, load: &str, default: &str) -> Vec<String> {
        let tags = Vec::from_iter(
            (0..tracked.access.size.div_ceil(4)).map(|_| self.word("mov.b32", &[&default])),
        );
        let is_whole = tracked.access.size == tracked.access.alignment;
        let width = if is_whole { tags.len().min(4) } else { 1 };
        for (index, tags) in tags.chunks(width).enumerate() {
            let (vector, list) = if width > 1 {
                (format!(".v{width}"), format!("{{{}}}", tags.join(", ")))
            } else {
                (String::new(), tags.join(""))
            };
            emit!(
                self,
                "@{} {load}{vector}.u32 {list}, [{}+{}];",
                tracked.runs,
                tracked.shadow,
                4 * width * index
            );
        }
        tags
    }

    pub fn track(&mut self, tracked: &Tracked<'_>, tracking: Tracking) {
        let Tracked { statement, access, .. } = *tracked;
        let check = self.single_check(tracked, statement);
        match tracking {
            Tracking::None => return,
            Tracking::Unset => {
                let tags = self.load_tags(tracked, "ld.global.nc", "1");
                for (index, tag) in tags.iter().enumerate() {
                    let (is_unset, address) = (
                        self.test("eq.u32", tag, &0, &None),
                        self.wide("add.s64", &[&tracked.address, &(4 * index)]),
                    );
                    self.defer(Suspicion::Unset, &check, &is_unset, Some((&address, Width::Wide)));
                }
                return;
            }
            Tracking::Full if self.overwriter(statement).is_some() => return,
            Tracking::Full => {}
        }
        let is_plain_write = access.usage.is_write && !access.usage.is_atomic;
        let earlier = self.body.blocks[self.body.block_of(statement)].statements.start..statement;
        let load = earlier
            .filter(|_| is_plain_write)
            .find(|load| self.overwriter(*load) == Some(statement));
        let slot =
            self.slot(Suspicion::Unset, &self.single_check(tracked, load.unwrap_or(statement)));
        self.slot(Suspicion::OtherBlock, &check);
        self.slot(Suspicion::OtherThread, &check);
        let kind = if is_plain_write {
            WRITE
        } else if access.usage.is_atomic {
            ATOMIC
        } else {
            READ
        };
        let mine = self.word("or.b32", &[&TAG, &kind]);
        let needs_value = access.needs_value || load.is_some();
        let tags = if is_plain_write {
            self.exchange_tags(tracked, &mine)
        } else {
            self.load_tags(tracked, "ld.global", &mine)
        };
        if let Place::Root(root) = tracked.place
            && (is_plain_write && access.size >= 4 && self.variant.has_extents)
        {
            self.count_first_writes(root, &tags);
        }
        let doubts = Vec::from_iter(tags.iter().map(|old| match is_plain_write {
            true => self.doubts_write(old, &mine, access.size, needs_value),
            false => self.doubts_use(old, &mine),
        }));
        let any = doubts
            .iter()
            .cloned()
            .reduce(|a, b| self.compute(Width::Predicate, "or.pred", &[&a, &b]));
        let flags = u32::from(needs_value) | u32::from(access.usage.is_write) << 1;
        self.only_if(&any, |writer| {
            for (index, (old, doubt)) in tags.iter().zip(doubts).enumerate() {
                writer.only_if(&Some(doubt).filter(|_| tags.len() > 1), |writer| {
                    let [address, shadow] = [&tracked.address, &tracked.shadow]
                        .map(|it| writer.wide("add.s64", &[it, &(4 * index)]));
                    let (word, wide) = (Width::Word, Width::Wide);
                    let arguments: [(_, &dyn std::fmt::Display); 6] = [
                        (word, &slot),
                        (wide, &address),
                        (wide, &shadow),
                        (word, old),
                        (word, &mine),
                        (word, &flags),
                    ];
                    writer.call("warpdbg_judge", &arguments, None);
                });
            }
        });
    }

    /// Counts the words that this launch had not written before, by their old tags.
    fn count_first_writes(&mut self, root: usize, tags: &[String]) {
        let count =
            self.written_words.get(&root).cloned().unwrap_or_else(|| self.register(Width::Word));
        let epoch = self.context(Width::Word, EPOCH);
        let least_write = self.word("or.b32", &[&epoch, &WRITE]);
        for old in tags {
            let is_first = self.test("lt.u32", old, &least_write, &None);
            emit!(self, "@{is_first} add.u32 {count}, {count}, 1;");
        }
        self.written_words.insert(root, count);
    }

    /// Replaces the tags of a write, and returns the old ones.
    fn exchange_tags(
        &mut self,
        Tracked { access, runs, shadow, .. }: &Tracked<'_>,
        mine: &str,
    ) -> Vec<String> {
        if access.size <= 4 {
            let old = self.word("mov.b32", &[&mine]);
            emit!(self, "@{runs} atom.global.exch.b32 {old}, [{shadow}], {mine};");
            return vec![old];
        }
        let (pair, mut tags) =
            (self.wide("mov.b64", &[&format!("{{{mine}, {mine}}}")]), Vec::new());
        for offset in (0..access.size).step_by(8) {
            let (old, [low, high]) =
                (self.wide("mov.b64", &[&pair]), [Width::Word; 2].map(|it| self.register(it)));
            emit!(self, "@{runs} atom.global.exch.b64 {old}, [{shadow}+{offset}], {pair};");
            emit!(self, "mov.b64 {{{low}, {high}}}, {old};");
            tags.extend([low, high]);
        }
        tags
    }

    /// Returns whether a write has replaced another thread's tag, or an unset word that was read.
    /// Threads share a word if they each write a part, so only other blocks count then.
    fn doubts_write(&mut self, old: &str, mine: &str, size: u64, needs_value: bool) -> String {
        let (epoch, changed) =
            (self.context(Width::Word, EPOCH), self.word("xor.b32", &[&old, &mine]));
        let owner = self.word(
            "and.b32",
            &[&changed, &if size < 4 { BLOCK_BITS } else { BLOCK_BITS | THREAD_BITS }],
        );
        let is_recent = self.test("ge.u32", &old, &epoch, &None);
        let is_foreign = self.test("ne.u32", &owner, &0, &Some(is_recent));
        match needs_value {
            true => self.compute(Width::Predicate, "setp.eq.or.u32", &[&old, &0, &is_foreign]),
            false => is_foreign,
        }
    }

    /// Returns whether a read or an atomic must change a tag: unless that is the thread's own, or
    /// stands for several such accesses that include this one.
    fn doubts_use(&mut self, old: &str, mine: &str) -> String {
        let (written, in_block) =
            (self.word("or.b32", &[&mine, &WRITE]), self.word("or.b32", &[&mine, &THREAD_BITS]));
        let (anywhere, widened) = (
            self.word("or.b32", &[&mine, &(BLOCK_BITS | THREAD_BITS)]),
            self.word("or.b32", &[&old, &(BLOCK_BITS ^ SEVERAL_BLOCKS)]),
        );
        let mut differs = self.test("ne.u32", &widened, &anywhere, &None);
        for settled in [mine, &written, &in_block] {
            differs = self.test("ne.u32", &old, &settled, &Some(differs));
        }
        differs
    }

    /// Returns the complement of a group's first offset, and its last offset.
    pub fn extent_of(&mut self, group: &Group<'_>, tested: &Tested) -> [String; 2] {
        let first = self.word("cvt.u32.u64", &[&tested.offset]);
        [self.word("not.b32", &[&first]), self.word("add.u32", &[&first, &(group.size() - 1)])]
    }

    /// Adds a group to the thread's extent for a root.
    pub fn note_extent(&mut self, group: &Group<'_>, root: usize, tested: &Tested) {
        let key = (root, usage_index(group));
        let held = self
            .extents
            .get(&key)
            .cloned()
            .unwrap_or_else(|| [Width::Word; 2].map(|it| self.register(it)));
        for (held, new) in held.iter().zip(self.extent_of(group, tested)) {
            emit!(self, "@{} max.u32 {held}, {held}, {new};", tested.is_good);
        }
        self.extents.insert(key, held);
    }

    /// Widens one usage's extent in the record at an address.
    pub fn widen_extent(
        &mut self,
        record: &str,
        usage: usize,
        bounds: &[String; 2],
        runs: &Condition,
    ) {
        for (index, bound) in bounds.iter().enumerate() {
            let place = format!("[{record}+{}]", 8 * usage + 4 * index);
            let known = self.word("ld.global.u32", &[&place]);
            let is_wider = self.test("gt.u32", bound, &known, runs);
            emit!(self, "{}red.global.max.u32 {place}, {bound};", when(&Some(is_wider)));
        }
    }

    /// Returns the address of this block's copy of a root's extents.
    fn extent_record(&mut self, root: usize) -> String {
        let results = self.context(Width::Wide, RESULTS);
        let copy = self.word("and.b32", &[&"%warpdbg_block", &(EXTENT_COPIES - 1)]);
        let record = self.wide("mad.wide.u32", &[&copy, &EXTENT_BYTES, &results]);
        self.wide("add.s64", &[&record, &(HEAD_BYTES + root as u64 * EXTENT_COPIES * EXTENT_BYTES)])
    }

    /// Adds the thread's extents to the launch's.
    pub fn flush_extents(&mut self) {
        for ((root, usage), bounds) in self.extents.clone() {
            let record = self.extent_record(root);
            self.widen_extent(&record, usage, &bounds, &None);
        }
        for (root, count) in self.written_words.clone() {
            let record = self.extent_record(root);
            emit!(self, "red.global.add.u32 [{record}+{WRITTEN_WORDS}], {count};");
        }
    }
}
