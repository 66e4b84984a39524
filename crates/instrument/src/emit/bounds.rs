//! Tests accesses against a buffer or a variable that is known before the launch.

use super::writer::{Condition, Width, Writer};
use crate::context::{DYNAMIC_SHARED_BYTES, SIZE, START, root_field};
use crate::plan::Window;
use crate::plan::accesses::Access;
use crate::plan::origins::Origin;
use crate::results::{Check, Member, Place, Suspicion};
use warpdbg_ptx::syntax::{Opcode, Operand, Space};

/// Accesses that share a test. They always run together, through one value of one register.
pub(super) struct Group<'a> {
    /// Each access with the index of its statement, in order.
    pub members: Vec<(usize, &'a Access)>,
    pub origin: Origin,
}

/// What a test has found out, in registers.
#[derive(Clone)]
pub(super) struct Tested {
    /// Whether the accesses run and are good.
    pub is_good: String,
    pub is_bad: String,
    /// The address of the group's first byte, and its offset in the buffer.
    pub address: String,
    pub offset: String,
    /// A register to load through in place of the group's own, with no predicate. It leads to the
    /// variable's start if the group is bad.
    pub safe_base: Option<String>,
}

impl<'a> Group<'a> {
    pub fn first(&self) -> &'a Access {
        self.members[0].1
    }

    /// Returns the offset of the first byte from the register's value.
    pub fn start(&self) -> i64 {
        self.members.iter().map(|(_, access)| access.offset).min().unwrap_or(0)
    }

    pub fn size(&self) -> u64 {
        let ends = self
            .members
            .iter()
            .map(|(_, it)| it.offset.abs_diff(self.start()).saturating_add(it.size));
        ends.max().unwrap_or(0)
    }

    /// Returns the access with the strictest alignment. If that is aligned, so are the others.
    fn anchor(&self) -> &'a Access {
        self.members
            .iter()
            .map(|(_, access)| *access)
            .max_by_key(|it| it.alignment)
            .unwrap_or(self.first())
    }

    fn accepts(&self, access: &Access) -> bool {
        let (first, anchor) = (self.first(), self.anchor());
        let distance = access.operand_offset.abs_diff(anchor.operand_offset);
        (&first.base, first.space, first.usage) == (&access.base, access.space, access.usage)
            && distance.is_multiple_of(access.alignment.min(anchor.alignment))
    }

    pub fn check(&self, writer: &Writer<'_>, place: Place) -> Check {
        let member = |(statement, access): &(usize, &Access)| Member {
            statement: writer.statement_address(*statement),
            offset: access.offset.abs_diff(self.start()),
            size: access.size,
            // Of a vector that is partly used, the first used element is held to be aligned.
            alignment: if access.offset == access.operand_offset { access.alignment } else { 1 },
            usage: access.usage,
        };
        Check { place, members: self.members.iter().map(member).collect() }
    }
}

/// Sorts a function's accesses into groups. A skipped store would leave memory unset, so those to
/// global memory are each tested alone.
pub(super) fn groups<'a>(writer: &Writer<'a>) -> Vec<Group<'a>> {
    let (mut all, mut open) = (Vec::<Group<'a>>::new(), Vec::<usize>::new());
    for (index, statement) in writer.body.statements.iter().enumerate() {
        if writer.body.starts_block(index) || statement.opcode() == Opcode::Call {
            open.clear();
        }
        for (access, origin) in &writer.function.accesses[index] {
            let is_plain =
                !statement.is_guarded() && access.source_size.is_none() && !access.usage.is_atomic;
            let can_share = is_plain
                && match origin {
                    Origin::Root(_) => !access.usage.is_write,
                    Origin::Window { .. } => true,
                    _ => false,
                };
            match open.iter().find(|group| can_share && all[**group].accepts(access)) {
                Some(group) => all[*group].members.push((index, access)),
                None => {
                    open.extend(can_share.then_some(all.len()));
                    all.push(Group { members: vec![(index, access)], origin: *origin });
                }
            }
        }
        open.retain(|group| {
            all[*group].first().base.register().is_none_or(|it| !statement.defines.contains(&it))
        });
    }
    all
}

impl Writer<'_> {
    /// Returns the address of a group's first byte.
    pub fn group_address(&mut self, group: &Group<'_>, width: Width) -> String {
        let base = self.value(&group.first().base, width);
        let add = if width == Width::Wide { "add.s64" } else { "add.s32" };
        self.compute(width, add, &[&base, &group.start()])
    }

    /// Returns whether a copy reads any bytes, and how many if it may read only some.
    fn copied_bytes(&mut self, access: &Access, runs: &Condition) -> (Condition, Option<String>) {
        let is_predicate =
            |it: &Operand| it.register().is_none_or(|it| self.body.registers[it.0].ty.width() == 1);
        match &access.source_size {
            None => (runs.clone(), None),
            Some(Operand::Not(register)) => {
                (Some(self.both(&self.body.registers[register.0].name, runs)), None)
            }
            Some(ignore @ Operand::Register(_)) if is_predicate(ignore) => {
                (Some(self.both(&format!("!{}", self.body.operand_as_text(ignore)), runs)), None)
            }
            Some(size) => {
                let size = self.value(size, Width::Word);
                (
                    Some(self.test("ne.u32", &size, &0, runs)),
                    Some(self.wide("cvt.u64.u32", &[&size])),
                )
            }
        }
    }

    /// Tests that a group is aligned, and lies within the `size` bytes from `start`.
    pub fn test_bounds(
        &mut self,
        group: &Group<'_>,
        width: Width,
        address: String,
        [start, size]: [&str; 2],
        runs: &Condition,
    ) -> Tested {
        let bits = if width == Width::Wide { 64 } else { 32 };
        let (runs, copied) = self.copied_bytes(group.first(), runs);
        let offset = self.compute(width, &format!("sub.s{bits}"), &[&address, &start]);
        let last = match copied {
            Some(copied) => self.wide("sub.s64", &[&copied, &1]),
            None => (group.size() - 1).to_string(),
        };
        let room = self.compute(width, &format!("sub.s{bits}"), &[&size, &last]);
        let limit = self.compute(width, &format!("max.s{bits}"), &[&room, &0]);
        let (anchor, mut is_aligned) = (group.anchor(), None);
        if anchor.alignment > 1 {
            let low = if width == Width::Wide {
                self.word("cvt.u32.u64", &[&address])
            } else {
                address.clone()
            };
            let mask = anchor.alignment - 1;
            let residue = self.word("and.b32", &[&low, &mask]);
            let expected = group.start().wrapping_sub(anchor.operand_offset) as u64 & mask;
            is_aligned = Some(self.test("eq.u32", &residue, &expected, &None));
        }
        let is_valid = self.test(&format!("lt.u{bits}"), &offset, &limit, &is_aligned);
        let (is_good, is_bad) =
            (self.both(&is_valid, &runs), self.both(&format!("!{is_valid}"), &runs));
        Tested { is_good, is_bad, address, offset, safe_base: None }
    }

    /// Tests a group against a root's buffer.
    pub fn test_root(&mut self, group: &Group<'_>, root: usize, runs: &Condition) -> Tested {
        let address = self.group_address(group, Width::Wide);
        let [start, size] =
            [START, SIZE].map(|field| self.context(Width::Wide, root_field(root, field)));
        let tested = self.test_bounds(group, Width::Wide, address, [&start, &size], runs);
        let check = group.check(self, Place::Root(root));
        self.defer(
            Suspicion::BadAccess,
            &check,
            &tested.is_bad,
            Some((&tested.address, Width::Wide)),
        );
        tested
    }

    /// Returns whether a group's address is the same variable's in every thread, and within that.
    fn is_surely_inside(&self, group: &Group<'_>, window: &Window) -> bool {
        let base = &group.first().base;
        let is_start = base
            .register()
            .is_none_or(|it| ["%SP", "%SPL"].contains(&&*self.body.registers[it.0].name));
        let end = u64::try_from(group.start()).ok().map(|start| start.saturating_add(group.size()));
        is_start && end.zip(window.size).is_some_and(|(end, size)| end <= size)
    }

    /// Tests a group against a variable. Returns `None` if it needs no test, or can have none.
    pub fn test_window(
        &mut self,
        group: &Group<'_>,
        index: usize,
        is_generic: bool,
        runs: &Condition,
    ) -> Option<Tested> {
        let (window, space) = (&self.function.origins.windows[index], group.first().space);
        let is_global = (window.space, space) == (Space::Global, Space::Global);
        let fits = is_global || space == if is_generic { Space::Generic } else { window.space };
        if !fits || self.is_surely_inside(group, window) {
            return None;
        }
        let width = if space == Space::Shared { Width::Word } else { Width::Wide };
        let (address, bits) =
            (self.group_address(group, width), if width == Width::Wide { 64 } else { 32 });
        let mut start = self.compute(width, &format!("mov.u{bits}"), &[&window.symbol]);
        if space == Space::Generic {
            let name = match window.space {
                Space::Shared => "shared",
                Space::Local => "local",
                Space::Constant => "const",
                _ => "global",
            };
            start = self.wide(&format!("cvta.{name}.u64"), &[&start]);
        }
        let start = self.compute(width, &format!("add.s{bits}"), &[&start, &window.offset]);
        let size = match window.size {
            Some(size) => self.compute(width, &format!("mov.u{bits}"), &[&size]),
            None => self.context(width, DYNAMIC_SHARED_BYTES),
        };
        let tested = self.test_bounds(group, width, address, [&start, &size], runs);
        let offset = if width == Width::Wide {
            self.word("cvt.u32.u64", &[&tested.offset])
        } else {
            tested.offset.clone()
        };
        let check = group.check(self, Place::Window(window.clone()));
        self.defer(Suspicion::BadAccess, &check, &tested.is_bad, Some((&offset, Width::Word)));
        // The assembler merges neighbouring loads of shared memory only if they have no predicate.
        let can_redirect = space == Space::Shared
            && window.size.is_none_or(|size| group.size() <= size)
            && group.members.iter().all(|(statement, access)| {
                self.body.statements[*statement].opcode() == Opcode::Ld
                    && access.operand_offset % access.alignment as i64 == 0
            });
        let safe_base = can_redirect.then(|| {
            let (base, rounded) = (
                self.value(&group.first().base, width),
                self.word("add.s32", &[&start, &(15 - group.start())]),
            );
            let safe = self.word("and.b32", &[&rounded, &-16]);
            self.word("selp.b32", &[&safe, &base, &tested.is_bad])
        });
        Some(Tested { safe_base, ..tested })
    }
}
