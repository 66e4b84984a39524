//! Puts a chain in words, a source line at a time, and folds it to fit a screen.

use super::OriginTracer;
use super::chain::{Event, Link};
use crate::sites_at;
use std::collections::HashMap;
use warpdbg_cuda::Pc;
use warpdbg_interp::{GPU_ADDRESSES, OperandValue};
use warpdbg_ptx::syntax::Opcode::{Add, Cvt, Div, Fma, Mad, Mul, Neg, Or, Rem, Shl, Shr, Sub};
use warpdbg_ptx::syntax::Opcode::{Mma, Wgmma, Wmma};
use warpdbg_ptx::syntax::{Class, Format};
use warpdbg_report::{OriginStep, Scalar, Site, users_site};
use warpdbg_target::Code;

const NEWEST_LINES: usize = 4;
const OLDEST_LINES: usize = 10;
const MAX_PHRASES: usize = 5;

/// The links of one visit to one line, the newest first.
struct Group<'a> {
    site: Site,
    links: &'a [Link],
}

pub(super) fn scalar(value: &OperandValue) -> Scalar {
    let is_address = value.bits >> 40 != 0 && GPU_ADDRESSES.contains(&value.bits);
    match value.ty.class {
        Class::Float(Format::Double) => Scalar::Double(value.number()),
        Class::Float(_) => Scalar::Single(value.number() as f32),
        Class::Predicate => Scalar::Bool(value.bits & 1 == 1),
        _ if value.ty.bits == 64 && is_address => Scalar::Address(value.bits),
        Class::Bits if value.ty.bits == 64 => Scalar::Signed((value.bits as i64).into()),
        _ => Scalar::Signed(value.integer()),
    }
}

impl OriginTracer<'_> {
    /// Returns the user's innermost line at which a value was made.
    fn site(&self, OperandValue { address, callers, .. }: &OperandValue) -> Site {
        let calls =
            [address].into_iter().chain(callers).filter_map(|at| Code::at(self.cpu, Pc(*at)));
        users_site(&Vec::from_iter(calls.flat_map(|code| sites_at(&code.function, code.offset))))
    }

    fn groups<'a>(&self, mut links: &'a [Link]) -> Vec<Group<'a>> {
        let mut groups = Vec::<Group<'_>>::new();
        while let Some(first) = links.first() {
            let site = self.site(&first.made);
            let belongs = |count: &usize| {
                let (link, newer) = (&links[*count], &links[..*count]);
                let here = self.site(&link.made);
                let is_start = matches!(link.event, Event::Given | Event::Lost);
                let is_handed_over =
                    matches!(newer[count - 1].event, Event::Loaded { .. } | Event::Shuffled(_));
                let is_again = newer.iter().any(|other| other.made.address == link.made.address);
                let is_same_line = (here.line, &here.file) == (site.line, &site.file);
                !is_handed_over
                    && newer[count - 1].dropped == 0
                    && (is_start || (is_same_line && !is_again))
            };
            let count = 1 + (1..links.len()).take_while(belongs).count();
            groups.push(Group { site, links: &links[..count] });
            links = &links[count..];
        }
        groups
    }

    fn labelled(&self, value: &OperandValue) -> String {
        match self.name_of(value) {
            Some(name) => format!("{name} {}", scalar(value)),
            None => scalar(value).to_string(),
        }
    }

    fn phrase(&self, link: &Link) -> Option<String> {
        let Event::Computed { mnemonic, operands, main, .. } = &link.event else { return None };
        let told = |index: usize| self.labelled(&operands[index]);
        let (other, value) = (1 - main.min(&1), scalar(&link.made));
        let (name, is_low) = (mnemonic.opcode.name(), !mnemonic.has("hi"));
        let result = link.made.number();
        let mut phrase = match (mnemonic.opcode, operands.len(), main) {
            (Cvt, ..) if operands[0].number() == result || result.is_nan() => return None,
            (Cvt, ..) => format!("converted to {value}"),
            (Add, 2, _) => format!("plus {}", told(other)),
            (Or, 2, _) if operands[0].integer() & operands[1].integer() == 0 => {
                format!("plus {}", told(other))
            }
            (Sub, 2, 0) => format!("minus {}", told(1)),
            (Sub, 2, _) => format!("taken from {}", told(0)),
            (Mul, 2, _) if is_low => format!("times {}", told(other)),
            (Mad | Fma, 3, 2) if is_low => {
                format!("plus {} times {}", told(0), told(1))
            }
            (Mad | Fma, 3, _) if is_low => {
                format!("times {}, plus {}", told(other), told(2))
            }
            (Mma | Wmma | Wgmma, _, 2) => format!("plus a matrix product, which gives {value}"),
            (Mma | Wmma | Wgmma, ..) => {
                format!("times {} in a matrix product, which gives {value}", told(other))
            }
            (Div, 2, 0) => format!("divided by {}", told(1)),
            (Div, 2, _) => format!("as the divisor of {}", told(0)),
            (Rem, 2, 0) => format!("modulo {}", told(1)),
            (Shl, 2, 0) if let by @ 0..63 = operands[1].integer() => {
                format!("times {}", 1_u64 << by)
            }
            (Shr, 2, 0) => format!("shifted right by {}", told(1)),
            (Neg, ..) => "negated".to_owned(),
            (_, 1, _) => format!("{name} gives {value}"),
            (_, count, _) => {
                let others: Vec<_> = (0..count).filter(|index| index != main).map(told).collect();
                format!("{name} with {} gives {value}", others.join(" and "))
            }
        };
        if let Some(exact) = link.overflow() {
            phrase += &format!(": {exact} overflows 32 bits, and wraps to {value}");
        }
        Some(phrase)
    }

    fn step(&self, site: &Site, link: &Link, text: String) -> OriginStep {
        let coordinates = self.cpu.id(link.made.thread).coordinates();
        let (site, value, moment) = (site.clone(), scalar(&link.made), Some(link.made.time));
        OriginStep { coordinates, site, value, text, load: None, wrapped: false, folded: 0, moment }
    }

    /// Returns the step for one line, and another for a load that the line went on to compute with.
    fn tell(&self, Group { site, links }: &Group<'_>) -> Vec<OriginStep> {
        let (Some(newest), Some(oldest)) = (links.first(), links.last()) else { return Vec::new() };
        let (made, value) = (&oldest.made, scalar(&oldest.made));
        let load = match &oldest.event {
            Event::Loaded { pointer, space, address, size, tensor, .. } => {
                Some(self.load(pointer, (*space, *address, *size), tensor.as_deref()))
            }
            _ => None,
        };
        let as_read = links.iter().rev().nth(1).and_then(Link::before).unwrap_or(made);
        let start = match (&oldest.event, &load, oldest.before()) {
            (Event::Loaded { atomic: Some(atomic), .. }, Some(load), _) => {
                match self.site(atomic).line {
                    _ if atomic.time == made.time => format!("an atomic finds {value} in {load}"),
                    Some(line) => format!("{load} is {value} after an atomic on line {line}"),
                    None => format!("{load} is {value} after an atomic"),
                }
            }
            (_, Some(load), _) => format!("{load} is {value}"),
            (.., Some(before)) => match self.variable_name(before) {
                Some(name) => format!("{name} {}", scalar(before)),
                None => scalar(before).to_string(),
            },
            (Event::Shuffled(from), ..) => {
                let thread = self.cpu.id(from.thread).thread().brief();
                format!("{value}, shuffled from thread {thread}")
            }
            (Event::Lost, ..) => format!("{value}, whose origin was not found"),
            (Event::Given, ..) if let Some(name) = self.name_of(as_read) => {
                format!("{name} is {value}")
            }
            _ => self.labelled(made),
        };
        let mut phrases: Vec<_> = links.iter().rev().filter_map(|link| self.phrase(link)).collect();
        if phrases.len() > MAX_PHRASES {
            let end = format!("…, which gives {}", scalar(&newest.made));
            phrases.splice(MAX_PHRASES - 1.., [end]);
        }
        let is_stored = matches!(newest.event, Event::Stored);
        if phrases.is_empty() && !is_stored && oldest.before().is_some() {
            return Vec::new();
        }
        let has_computed = !phrases.is_empty();
        phrases.extend(is_stored.then(|| "stored".to_owned()));
        let text = [vec![start.clone()], phrases].concat().join(", ");
        let wrapped = links.iter().any(|link| link.overflow().is_some());
        let step = OriginStep { wrapped, ..self.step(site, newest, text) };
        match load {
            Some(_) if has_computed => {
                vec![step, OriginStep { load, moment: None, ..self.step(site, oldest, start) }]
            }
            _ => vec![OriginStep { load, ..step }],
        }
    }

    /// Drops the links of a growing chain that would not be shown.
    pub(super) fn thinned(&self, links: Vec<Link>) -> Vec<Link> {
        let groups = self.groups(&links);
        let mut folded = vec![None; groups.len()];
        shown(&groups).into_iter().for_each(|(index, count)| folded[index] = Some(count));
        let parts = Vec::from_iter(groups.iter().map(|group| group.links.len()).zip(folded));
        let (mut rest, mut kept) = (links.into_iter(), Vec::<Link>::new());
        for (length, folded) in parts {
            kept.extend(rest.by_ref().take(length).filter(|_| folded.is_some()));
            if let Some((oldest, count)) = kept.last_mut().zip(folded) {
                oldest.dropped = count;
            }
        }
        kept
    }

    pub(super) fn steps(&self, links: &[Link]) -> Vec<OriginStep> {
        let groups = self.groups(links);
        let told = shown(&groups).into_iter().flat_map(|(index, folded)| {
            let mut steps = self.tell(&groups[index]);
            steps.iter_mut().take(1).for_each(|step| step.folded = folded);
            steps
        });
        told.collect()
    }
}

/// Returns the index of each group that is shown, with how many visits are left out after it. Of a
/// line that recurs, the newest and oldest visits are kept.
fn shown(groups: &[Group<'_>]) -> Vec<(usize, u64)> {
    let (key, mut ends) =
        (|group: &Group<'_>| (group.site.file.clone(), group.site.line), HashMap::new());
    for (index, group) in groups.iter().enumerate() {
        ends.entry(key(group)).or_insert([index; 2])[1] = index;
    }
    let dropped = |groups: &[Group<'_>]| {
        groups.iter().flat_map(|it| it.links).map(|it| it.dropped).sum::<u64>()
    };
    let is_short = groups.len() <= NEWEST_LINES + OLDEST_LINES && dropped(groups) == 0;
    let is_kept = |&index: &usize| {
        is_short
            || ends[&key(&groups[index])].contains(&index)
            || groups[index].links.iter().any(|link| link.overflow().is_some())
    };
    let mut shown: Vec<_> = (0..groups.len()).filter(is_kept).collect();
    if shown.len() > NEWEST_LINES + OLDEST_LINES {
        shown.drain(NEWEST_LINES..shown.len() - OLDEST_LINES);
    }
    let nexts = shown.iter().copied().skip(1).chain([groups.len()]);
    let folded = |(&index, next): (&usize, usize)| {
        (index, (next - index - 1) as u64 + dropped(&groups[index..next]))
    };
    shown.iter().zip(nexts).map(folded).collect()
}
