//! Finds the words that expressions read at one place, by evaluating them on a thread that only
//! notes what it is asked for.

use super::Expression;
use super::bind::Binder;
use super::bound::{Bound, Number, Term};
use super::filter::is_constant;
use crate::{ArgumentNames, Thread, number};
use std::cell::RefCell;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_report::Scalar;
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::{Image, Input, Lane, Sample};

/// As part of an address it is valid in no space, so a reference is found out.
const ANSWER: u32 = 0x7000_0000;

/// `None` if what they read may differ from thread to thread.
pub fn inputs_of<'a>(
    expressions: impl Iterator<Item = &'a Expression>,
    image: &Arc<Image>,
    site: Pc,
    names: Option<&ArgumentNames>,
) -> Option<Vec<Input>> {
    let asked = RefCell::new(Vec::new());
    let read = |input| {
        if !asked.borrow().contains(&input) {
            asked.borrow_mut().push(input);
        }
        Some(ANSWER)
    };
    let sample = Sample { image, read: &read };
    let mut thread = Thread::new(&sample, Lane::imagined_at(site));
    thread.argument_names = names;
    let frame = thread.frames().next()?;
    for expression in expressions {
        let bound = Binder::new(&frame).bind(&expression.root).ok().filter(has_fixed_places)?;
        frame.read_bound(expression, &bound).ok()?;
    }
    Some(asked.take())
}

/// A variable that is a number of whole words. If it has a value at a place, nothing else about it
/// differs from thread to thread.
pub struct PlainNumber {
    ty: Arc<Type>,
    inputs: Vec<Input>,
}

impl PlainNumber {
    pub fn of(expression: &Expression, image: &Arc<Image>, site: Pc) -> Option<Self> {
        let name = expression.as_name().filter(|_| expression.format.is_none())?;
        let function = image.module.function_at(site)?;
        let frames = function.frames(function.offset(site));
        let ty = frames.last()?.variables.iter().find(|own| own.name == name)?.ty.clone();
        let inputs = inputs_of([expression].into_iter(), image, site, None)?;
        let is_number =
            matches!((&ty.kind, ty.size), (Kind::Integer { .. } | Kind::Float(_), 4 | 8));
        (is_number && ty.size == 4 * inputs.len() as u64).then_some(Self { ty, inputs })
    }

    pub fn read(&self, word: impl Fn(Input) -> Option<u32>) -> Option<Scalar> {
        let bits = self
            .inputs
            .iter()
            .rev()
            .try_fold(0, |all: u64, own| Some(all << 32 | u64::from(word(*own)?)))?;
        number::decode(&self.ty, &bits.to_le_bytes()[..self.ty.size as usize])
    }
}

/// They must also exist in every lane, or the guard would fault.
fn has_fixed_places(bound: &Bound) -> bool {
    let all = |parts: &[Number]| parts.iter().all(|own| has_fixed_places(&own.value));
    match &bound.term {
        Term::Fixed(_) | Term::Local(_) | Term::Coordinates(_) | Term::LaneId | Term::Pc => true,
        Term::Member(whole, path) => {
            !path.iter().any(|member| member.is_virtual) && has_fixed_places(whole)
        }
        Term::Element { base, index, is_checked: true } => {
            matches!(base.ty.kind, Kind::Array { count: Some(_), .. })
                && is_constant(&index.value)
                && has_fixed_places(base)
        }
        Term::Cast(operand, _) => has_fixed_places(&operand.value),
        Term::Binary(_, sides) => all(&**sides),
        Term::Choice(parts) => all(&**parts),
        Term::Call(_, arguments) => all(arguments),
        _ => false,
    }
}
