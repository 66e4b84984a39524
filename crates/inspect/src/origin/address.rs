//! Takes an address apart into the pointer that it was computed from, and the terms added to that.

use super::OriginTracer;
use super::chain::Link;
use crate::arguments::argument_at;
use crate::{Region, pointer_arguments};
use std::collections::HashMap;
use warpdbg_cuda::TensorMap;

use warpdbg_interp::{BadAccess, Definition, GPU_ADDRESSES, Indirection, OperandValue};
use warpdbg_interp::{TensorElement, ThreadIndex};
use warpdbg_ptx::syntax::{Class, Mnemonic, Opcode, Operand, Space, Type};
use warpdbg_report::{Load, Origin, subscripts};

const MAX_TERMS: usize = 100_000;
/// How many pointers are followed to name an address; `a[i][j][k]` takes two.
const MAX_INDIRECTIONS: usize = 3;

/// A product of one or two factors, and the sum that it went into.
struct Term {
    sum: OperandValue,
    factors: Vec<OperandValue>,
}

/// An address as a named pointer, its value, and what was added to that.
struct Parts {
    base: Region,
    pointer: OperandValue,
    terms: Vec<Term>,
}

fn unnamed(address: u64) -> String {
    format!("the memory at {address:#x}")
}

/// Returns the total, the count and the first term of the statement that has added most.
fn largest(terms: &[Term]) -> Option<(f64, usize, usize)> {
    let mut totals = HashMap::<u64, (f64, usize, usize)>::new();
    for (index, Term { sum, factors }) in terms.iter().enumerate() {
        let signed = |factor: &OperandValue| (factor.integer() as i64) as f64;
        let total = totals.entry(sum.address).or_insert((0.0, 0, index));
        (total.0, total.1) = (total.0 + factors.iter().map(signed).product::<f64>(), total.1 + 1);
    }
    totals.into_values().max_by(|a, b| a.0.abs().total_cmp(&b.0.abs()).then(a.2.cmp(&b.2)))
}

impl OriginTracer<'_> {
    /// Searches a pointer's sums, depth first, for the argument, variable or loaded pointer that it
    /// was computed from. Returns `None` if there is none within [`MAX_TERMS`] steps.
    fn parts(&self, pointer: &OperandValue, depth: usize) -> Option<Parts> {
        let (mut pending, mut terms) = (vec![(pointer.clone(), 0, None)], Vec::new());
        let is_global = GPU_ADDRESSES.contains(&pointer.bits);
        for _ in 0..MAX_TERMS {
            let (value, kept, term) = pending.pop()?;
            terms.truncate(kept);
            terms.extend(term);
            let (made, definition) = self.source(value.clone());
            let base = match definition {
                Definition::Argument(at) => self.pointer_argument(at),
                Definition::Constant => self.variable_at(&made),
                Definition::Loaded { stored: Some(stored), .. } => {
                    pending.push((stored, terms.len(), None));
                    continue;
                }
                Definition::Loaded { pointer, space, address, .. } if made.ty.bits == 64 => {
                    let holder =
                        (depth < MAX_INDIRECTIONS).then(|| self.parts(&pointer, depth + 1));
                    Some(match holder.flatten() {
                        Some(Parts { base, .. }) => base.follow(space, address, made.bits),
                        None => Region::pointer(unnamed(address), made.bits, None),
                    })
                }
                Definition::Computed { mnemonic, operands } => {
                    let mut ways = match (mnemonic.opcode, &operands[..]) {
                        (Opcode::Add, [a, b]) => vec![(b, vec![a]), (a, vec![b])],
                        (Opcode::Sub, [a, b]) => vec![(a, vec![b])],
                        (Opcode::Mad, [a, b, c]) => vec![(c, vec![a, b])],
                        (Opcode::Cvt, [a]) if !is_global || a.bits < 1 << 24 => vec![(a, vec![])],
                        _ => Vec::new(),
                    };
                    // The last is tried first.
                    ways.sort_by_key(|(it, _)| {
                        it.ty.bits == 64 && (1 << 40..1 << 48).contains(&it.bits)
                    });
                    pending.extend(ways.into_iter().map(|(way, factors)| {
                        let factors: Vec<_> = factors.into_iter().cloned().collect();
                        let term =
                            (!factors.is_empty()).then(|| Term { sum: made.clone(), factors });
                        (way.clone(), terms.len(), term)
                    }));
                    continue;
                }
                _ => None,
            };
            if let Some(base) = base {
                return Some(Parts { base, pointer: value, terms });
            }
        }
        tracing::debug!("an address has too many terms to find its pointer");
        None
    }

    /// Names what a load through `pointer` has read, or a copy through a tensor map.
    pub(super) fn load(
        &self,
        pointer: &OperandValue,
        (space, at, size): (Space, u64, u64),
        tensor: Option<&TensorElement>,
    ) -> Load {
        if let Some(TensorElement { map, map_address, coordinates, is_filled }) = tensor {
            let argument = argument_at(self.thread, *map_address, TensorMap::BYTES as u64);
            let pointer =
                || Some(pointer_arguments(self.thread).starting_at(map.address)?.name.clone());
            let name = argument.map(|(first_word, _)| {
                first_word.trim_end_matches(".opaque[0]").trim_end_matches(".<byte 0>").to_owned()
            });
            let name = name.or_else(pointer);
            let name = name.unwrap_or_else(|| format!("(the tensor at {:#x})", map.address));
            let outside = if *is_filled { ", outside the tensor," } else { "" };
            return Load {
                name: format!("{name}{}{outside}", subscripts(&coordinates[..map.rank])),
                element: None,
            };
        }
        match self
            .parts(pointer, 0)
            .map(|parts| parts.base)
            .or_else(|| self.shared_variable(space, at))
        {
            Some(base) => base.load(space, at, size),
            None => Load { name: unnamed(at), element: None },
        }
    }

    /// Returns the variable that holds an address, if that is in shared memory.
    fn shared_variable(&self, space: Space, address: u64) -> Option<Region> {
        let state = self.cpu.shown();
        let starts = state.launch().layout().shared_variables().iter().map(|(_, start, _)| *start);
        self.global_variable(
            starts.filter(|start| space == Space::Shared && *start <= address).max()?,
        )
    }

    /// Returns the pointer that a guilty thread's address was computed from.
    pub fn faulting_base(&self, thread: ThreadIndex, bad: &BadAccess) -> Option<Region> {
        Some(self.parts(&self.tracer.faulting_pointer(thread, bad)?, 0)?.base)
    }

    /// Tells how a guilty thread's address came to be bad. If its pointer is good, the largest term
    /// that was added to that is followed, and otherwise the pointer itself.
    pub fn fault_origin(&self, subject: String, thread: ThreadIndex, bad: &BadAccess) -> Origin {
        let Some(mut pointer) = self.tracer.faulting_pointer(thread, bad) else {
            return self.origin(subject, Vec::new());
        };
        if let Some(Indirection::Descriptor { .. }) = bad.through {
            return self.origin(subject, self.chain(pointer));
        }
        // The statement's own offset is no term, but the compiler folds constants into it.
        let fixed = i64::from(bad.address.wrapping_sub(pointer.bits) as i32);
        let (mut links, mut remarks) = (None, String::new());
        match self.parts(&pointer, 0) {
            Some(parts)
                if bad.space != Space::Global || self.cpu.has_memory(parts.base.address) =>
            {
                let stride = parts.base.stride().unwrap_or(1);
                let (bytes, turns, index) = largest(&parts.terms).unwrap_or_default();
                links = Some(parts.terms.get(index).map(|term| self.chain_of_term(term, stride)));
                if turns > 1 {
                    remarks += &format!(", added {turns} times");
                }
                let is_large = bad.space != Space::Local && (fixed as f64).abs() > bytes.abs();
                if is_large && fixed.checked_rem(stride as i64) == Some(0) {
                    remarks += &format!(", plus the constant {}", fixed / stride as i64);
                }
            }
            Some(parts) => pointer = parts.pointer,
            None => {}
        }
        let links = links.map_or_else(|| self.chain(pointer), Option::unwrap_or_default);
        let mut origin = self.origin(subject, links);
        origin.steps.iter_mut().take(1).for_each(|step| step.text += &remarks);
        origin
    }

    /// Follows a term back, counting it in elements of `stride` bytes.
    fn chain_of_term(&self, term: &Term, stride: u64) -> Vec<Link> {
        let (mut made, mut factors) = (term.sum.clone(), term.factors.clone());
        if let [only] = &factors[..] {
            let (product, definition) = self.source(only.clone());
            let Definition::Computed { mnemonic, mut operands } = definition else {
                return self.chain(only.clone());
            };
            match (mnemonic.opcode, &mut operands[..]) {
                (Opcode::Mul, _) => {}
                (Opcode::Shl, [value, by]) => {
                    (by.bits, by.ty) = (1_u64.unbounded_shl(by.bits as u32), Type::B64);
                    value.ty.class = Class::Signed;
                }
                _ => return self.chain(only.clone()),
            }
            (made, factors) = (product, operands);
        }
        // The compiler folds the element's size into a constant factor.
        let is_scale = |factor: &OperandValue| {
            matches!(factor.operand, Operand::Integer(_))
                && factor.integer() % i128::from(stride.max(1)) == 0
        };
        if let Some(scale) = factors.iter().position(is_scale) {
            factors[scale].bits = (factors[scale].integer() / i128::from(stride.max(1))) as u64;
            if factors[scale].integer() == 1 {
                return self.chain(factors[1 - scale].clone());
            }
        }
        made.bits = factors.iter().map(OperandValue::integer).fold(1, i128::wrapping_mul) as u64;
        made.ty = Type { class: Class::Signed, ..Type::B64 };
        let product = self.computed(made, Mnemonic::parse("mul.wide"), factors, true);
        let earlier = product.before().map_or(Vec::new(), |before| self.chain(before.clone()));
        [product].into_iter().chain(earlier).collect()
    }
}
