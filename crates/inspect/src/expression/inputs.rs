//! Finds the words that expressions read at one place, by evaluating them on a thread that only
//! notes what it is asked for.

use super::bind::Binder;
use super::bound::{Bound, Number, Term};
use super::filter::is_constant;
use super::{Expression, Format};
use crate::{ArgumentNames, OrLog, Thread, number};
use std::cell::RefCell;
use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_report::Scalar;
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::{Image, Input, Lane, Sample};

/// The value of every word that is read. It is part of no valid address, so following a reference
/// fails and is found out.
const ANSWER: u32 = 0x7000_0000;

/// Returns the words that expressions read at `site`, or `None` if threads may read different ones.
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
        let bound = Binder::new(&frame).bind(&expression.root).or_log("a trace needs the host")?;
        let bound = Some(bound).filter(has_fixed_places)?;
        // What is read of an optional or a variant depends on its value, so all of it is asked for.
        for format in [Some(Format::Raw), expression.format] {
            let expression = Expression { format, ..expression.clone() };
            frame.read_bound(&expression, &bound).or_log("a trace needs the host")?;
        }
    }
    Some(asked.take())
}

/// A variable that is a number of whole words. If it has a value at a place, nothing but that value
/// differs from thread to thread, so a trace can decode it directly.
pub struct PlainNumber {
    ty: Arc<Type>,
    inputs: Vec<Input>,
}

impl PlainNumber {
    pub fn of(expression: &Expression, image: &Arc<Image>, site: Pc) -> Option<Self> {
        let name = expression.as_name().filter(|_| expression.format.is_none())?;
        let function = image.module.function_at(site)?;
        let frames = function.frames(function.offset(site));
        let ty = frames.last()?.variables.iter().find(|local| local.name == name)?.ty.clone();
        let inputs = inputs_of([expression].into_iter(), image, site, None)?;
        let is_number =
            matches!((&ty.kind, ty.size), (Kind::Integer { .. } | Kind::Float(_), 4 | 8));
        (is_number && ty.size == 4 * inputs.len() as u64).then_some(Self { ty, inputs })
    }

    pub fn read(&self, word: impl Fn(Input) -> Option<u32>) -> Option<Scalar> {
        let mut words = self.inputs.iter().rev().map(|input| word(*input));
        let bits = words.try_fold(0, |high: u64, low| Some(high << 32 | u64::from(low?)))?;
        number::decode(&self.ty, &bits.to_le_bytes()[..self.ty.size as usize])
    }
}

/// Returns whether a term reads the same places in every lane. They must also exist in every lane,
/// or the guard would fault.
fn has_fixed_places(bound: &Bound) -> bool {
    let all = |parts: &[Number]| parts.iter().all(|part| has_fixed_places(&part.value));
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
