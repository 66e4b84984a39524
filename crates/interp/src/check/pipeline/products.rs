//! Checks a `wgmma` at its issue, and carries the tags of its factors to its results.

use super::accumulators::products_of;
use crate::Access;
use crate::check::log::Site;
use crate::check::tags::Tag;
use crate::check::values::number;
use crate::check::{AsyncWork, MathOperation, StatementCheck};
use crate::decode::{Fragment, Role, SharedFactor, WgmmaForm};
use crate::machine::{LANES, Touch, lanes, little_endian};
use warpdbg_ptx::syntax::{Opcode, Operand, Type};

/// The parts of a `wgmma` that are fixed in its text.
pub(in crate::check) struct ProductForm {
    sum: Fragment,
    /// How `a` lies in registers, if it does.
    a_in_registers: Option<Fragment>,
    /// The factors in shared memory, in the order in which they are read, with their types.
    shared: Vec<(Role, SharedFactor, Type)>,
    /// The index among the statement's inputs of the predicate that says whether the sums count.
    adds: usize,
}

impl ProductForm {
    pub(super) fn of(form: &WgmmaForm<'_>) -> Option<Self> {
        let (product, [sums, a, ..]) = (form.product, form.operands);
        let is_in_registers = matches!(a, Operand::List(_));
        let factors =
            [(Role::A, product.a), (Role::B, product.b)].into_iter().skip(is_in_registers.into());
        Some(Self {
            sum: Fragment::new(Role::Sum, product.sum, form.shape)?,
            a_in_registers: Fragment::new(Role::A, product.a, form.shape)
                .filter(|_| is_in_registers),
            shared: factors.map(|(role, ty)| (role, form.factor(role), ty)).collect(),
            adds: sums.items().len() + a.items().len() + 1,
        })
    }

    /// Returns the type of the sums as their registers hold them.
    pub fn register_type(&self) -> Type {
        Type { is_pair: self.sum.per_register() == 2, ..self.sum.ty }
    }
}

/// What is wrong with the terms of one row or column of a product.
#[derive(Clone, Copy, Default)]
struct Terms {
    tag: Tag,
    /// Whether a term is infinite though nothing has tagged it, and so is taken to be meant.
    has_infinity: bool,
}

/// Returns the tag that says more about a sum of two values.
fn worse(first: Tag, second: Tag) -> Tag {
    let weight = |tag: &Tag| match tag {
        Tag::Poison => 4,
        Tag::Unwritten(_) | Tag::Padding(_) => 3,
        Tag::NotFinite(_) => 2,
        Tag::MaybeNan(_) => 1,
        _ => 0,
    };
    [second, first, Tag::None].into_iter().max_by_key(weight).unwrap_or_default()
}

impl StatementCheck<'_> {
    /// Checks a `wgmma`, whose accesses are the chunks of its factors.
    pub fn multiply(&mut self, form: &ProductForm, touches: &[Touch], site: Site) {
        let issue = self.moment(site, 0);
        let id = self.cluster.pipelines.ledger.issue(
            AsyncWork::Product,
            products_of(issue.thread),
            Access::Read,
            issue,
        );
        self.check_hazards(touches, issue, Some(id), None);
        self.await_results(id);
        let (plan, ty) = (self.plan, form.register_type());
        let special =
            (0..plan.outputs.len()).fold(0, |all, output| all | self.special_lanes(output, ty));

        let operands = &plan.inputs[..form.adds - form.shared.len()];
        if special != 0
            || self.tagged(operands) != 0
            || !touches.iter().all(|chunk| self.is_untagged(chunk))
        {
            self.tag_results(form, touches, site, special != 0);
        }
    }

    /// Returns what is wrong with a chunk of a factor. Its values matter only if a result is special.
    fn terms_of_chunk(&mut self, chunk: &Touch, ty: Type, site: Site, is_special: bool) -> Terms {
        let tags = &self.memory_tags(chunk)[chunk.bytes()];
        let (blank, mut tag) = (
            tags.iter().position(|tag| *tag == Tag::Blank),
            tags.iter().copied().fold(Tag::None, worse),
        );
        if let Some(at) = blank {
            tag = worse(tag, self.unwritten(&chunk.part(at as u64, ty.bytes()), site, false));
        }
        let bytes = if is_special { self.shared_bytes(chunk) } else { &[] };
        let mut values =
            bytes.chunks(ty.bytes() as usize).map(|bytes| number(ty, little_endian(bytes)));
        let has_infinity = values.clone().any(f64::is_infinite);
        if let Some(at) = values.position(f64::is_nan).filter(|_| tag == Tag::None) {
            tag = Tag::MaybeNan(self.loaded(&chunk.part(at as u64 * ty.bytes(), ty.bytes()), site));
        }
        Terms { tag, has_infinity }
    }

    /// Returns what is wrong with each row of `a`, and with each column of `b`.
    fn terms(
        &mut self,
        form: &ProductForm,
        touches: &[Touch],
        site: Site,
        is_special: bool,
    ) -> [Vec<Terms>; 2] {
        let mut lines =
            [form.sum.rows, form.sum.columns].map(|count| vec![Terms::default(); count]);
        let add = |line: &mut Terms, more: Terms| {
            *line = Terms {
                tag: worse(line.tag, more.tag),
                has_infinity: line.has_infinity || more.has_infinity,
            };
        };
        let mut touches = touches.iter();
        for &(role, factor, ty) in &form.shared {
            for ((first, _), chunk) in factor.chunks().zip(&mut touches) {
                let covered = factor.lines_of_chunk(first);
                // A transposed chunk has one element of each of its lines.
                let size = chunk.size / covered.len() as u64;
                for (index, line) in covered.enumerate() {
                    let terms = self.terms_of_chunk(
                        &chunk.part(index as u64 * size, size),
                        ty,
                        site,
                        is_special,
                    );
                    add(&mut lines[usize::from(role == Role::B)][line], terms);
                }
            }
        }
        let Some(a) = &form.a_in_registers else { return lines };
        let ty = Type { is_pair: a.per_register() == 2, ..a.ty };
        for (index, input) in
            self.plan.inputs[self.plan.outputs.len()..form.adds - 1].iter().enumerate()
        {
            for lane in 0..LANES {
                let has_infinity =
                    is_special && number(ty, self.core.get(&input.value, lane)).is_infinite();
                let row = a.position(lane, index * a.per_register()).0;
                add(&mut lines[0][row], Terms { tag: self.tag(input, lane), has_infinity });
            }
        }
        lines
    }

    fn tag_results(&mut self, form: &ProductForm, touches: &[Touch], site: Site, is_special: bool) {
        let ([rows, columns], plan) = (self.terms(form, touches, site, is_special), self.plan);
        let adds =
            plan.inputs.get(form.adds).is_some_and(|adds| self.core.get(&adds.value, 0) & 1 == 1);
        let (parts, mut made) = (form.sum.per_register(), [None; 2]);
        for (index, output) in
            plan.outputs.iter().enumerate().filter_map(|(at, output)| Some((at, (*output)?)))
        {
            let (mut tags, mut tagged) = ([Tag::None; LANES], 0);
            for lane in lanes(self.core.mask) {
                let places = (0..parts).map(|part| form.sum.position(lane, index * parts + part));
                let terms = places.flat_map(|(row, column)| [rows[row], columns[column]]);
                let sum = if adds { self.tag(&plan.inputs[index], lane) } else { Tag::None };
                let value =
                    number(form.register_type(), self.core.get(&output.place.source(), lane));
                let was_special = adds && self.saved[0][lane] != 0;
                tags[lane] = match terms
                    .clone()
                    .fold(worse(sum, Tag::None), |tag, terms| worse(tag, terms.tag))
                {
                    Tag::Unwritten(cause) | Tag::Padding(cause) => Tag::Unwritten(cause),
                    Tag::Poison => Tag::Poison,
                    _ if value.is_finite() => continue,
                    Tag::NotFinite(cause) => Tag::NotFinite(cause),
                    Tag::MaybeNan(cause) if value.is_nan() => Tag::NotFinite(cause),
                    _ if value.is_infinite()
                        && (was_special || terms.clone().any(|it| it.has_infinity)) =>
                    {
                        continue;
                    }
                    _ => *made[usize::from(value.is_nan())].get_or_insert_with(|| {
                        self.made(
                            lane,
                            value,
                            Some(MathOperation::Instruction(Opcode::Mma)),
                            Vec::new(),
                            None,
                        )
                    }),
                };
                tagged |= 1 << lane;
            }
            self.give(index, tagged, &tags);
        }
    }
}
