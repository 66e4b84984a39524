//! Reads a value, with its members and elements, into a report.

use crate::expression::base_name;
use crate::value::{Gap, Storage, Value};
use crate::{Format, Frame, number};
use std::cell::Cell;
use std::collections::HashMap;
use warpdbg_cuda::{Register, Space};
use warpdbg_dwarf::{Assignment, DeadCause, DeadReason, VariableLocation};
use warpdbg_report::{How, Last, Reading, Reason, Scalar, State, UnknownReason, Variable};
use warpdbg_source::types::{Kind, Member};

/// The name of the type that stands in for one whose layout is not known.
pub(crate) const RAW_BYTE: &str = "byte";

/// How much of a large value is read at once.
#[derive(Debug, Clone, Copy)]
pub struct Page {
    /// The elements of each array.
    pub elements: u64,
    /// The members and elements of the whole value.
    pub total: u64,
}

impl Page {
    pub const NORMAL: Self = Self { elements: 100, total: 2000 };
    /// For a slice, whose size the user chose.
    pub const LARGE: Self = Self { elements: 1 << 16, total: 1 << 18 };
}

pub struct Describer<'a> {
    frame: &'a Frame<'a>,
    format: Option<Format>,
    elements: u64,
    left: Cell<u64>,
    /// The next line that assigns the variable which is being read.
    assigned_on: Option<u32>,
}

impl From<Gap> for Reading {
    fn from(gap: Gap) -> Self {
        let (state, reason, note) = match gap {
            Gap::Dead(cause) => (State::Dead, Reason::Dead(cause.reason), cause_note(cause)),
            Gap::Unknown(reason) => {
                let note = match reason {
                    UnknownReason::NoDebugInfo => "no debug information; build with -G",
                    UnknownReason::NotInDump => "not in the dump or recording",
                    UnknownReason::Unreadable => "cannot be read",
                    UnknownReason::Undefined => "C leaves the result undefined",
                    UnknownReason::Unsupported => "its place or type cannot be decoded",
                };
                (State::Unknown, Reason::Unknown(reason), note.to_owned())
            }
            Gap::Spoiled => (
                State::Unknown,
                Reason::Unknown(UnknownReason::Undefined),
                "computed from an unassigned or undefined value".to_owned(),
            ),
            Gap::Unknowable => (
                State::Unknown,
                Reason::Unknown(UnknownReason::Unreadable),
                "unassigned, or only the GPU knew it".to_owned(),
            ),
            Gap::UnknownClass => (
                State::Unknown,
                Reason::Unknown(UnknownReason::Unsupported),
                "a virtual base lies between, and the object's full class is not known".to_owned(),
            ),
            Gap::Outside { index, length } => {
                let note = format!("index {index} is outside an array of {length}");
                (State::Unknown, Reason::Unknown(UnknownReason::Undefined), note)
            }
        };
        Self { state, reason: Some(reason), note: Some(note), ..Self::default() }
    }
}

fn cause_note(cause: DeadCause) -> String {
    match (cause.reason, cause.line) {
        (DeadReason::Unassigned, Some(line)) => format!("not assigned until line {line}"),
        (DeadReason::Unassigned, None) => "not assigned yet".to_owned(),
        (DeadReason::Overwritten, Some(line)) => format!("overwritten on line {line}"),
        (DeadReason::Overwritten, None) => "overwritten".to_owned(),
        (DeadReason::NotSaved, _) => "not saved by the called code".to_owned(),
        (DeadReason::OptimizedAway, Some(line)) => format!("line {line}'s value was not kept"),
        (DeadReason::OptimizedAway, None) => "no value was kept".to_owned(),
    }
}

impl<'a> Frame<'a> {
    pub fn describer(&'a self, format: Option<Format>, page: Page) -> Describer<'a> {
        Describer {
            frame: self,
            format,
            elements: page.elements,
            left: page.total.into(),
            assigned_on: None,
        }
    }

    /// Every variable in the frame, innermost scope first.
    pub fn locals(&'a self) -> Vec<Variable> {
        self.source()
            .variables
            .iter()
            .map(|variable| self.describer(None, Page::NORMAL).variable(variable))
            .collect()
    }
}

impl Describer<'_> {
    pub fn variable(self, variable: &warpdbg_dwarf::Variable) -> Variable {
        self.variable_as(variable, &variable.name)
    }

    /// Describes a variable that `expression` means.
    pub fn variable_as(mut self, variable: &warpdbg_dwarf::Variable, expression: &str) -> Variable {
        let (frame, verdict) = (self.frame, self.frame.verdict(variable));
        if let (VariableLocation::InMemory(_), Some(code)) = (&*verdict, frame.code()) {
            self.assigned_on = code
                .function
                .next_assignment(variable, code.offset)
                .filter(|_| !variable.ty.is_aggregate());
        }
        let mut described = self.describe(&variable.name, expression, &frame.value_of(variable));
        if let Kind::Reference(_) = variable.ty.kind {
            described.type_name.clone_from(&variable.ty.name);
        } else if let VariableLocation::Dead { copy: Some(pieces), .. } = &*verdict {
            let copy =
                Value::new(variable.ty.clone(), Storage::Pieces(pieces.as_slice().into(), 0));
            described.reading.last = self.scalar(&copy).value.map(|value| Last {
                value,
                how: How::Recovered,
                line: None,
            });
        }
        described
    }

    pub fn describe(&self, name: &str, expression: &str, value: &Value) -> Variable {
        let reading = match &value.storage {
            // It has no data that could be unassigned or lost.
            Storage::Missing(Gap::Dead(_)) if value.ty.is_empty_class() => {
                self.aggregate(expression, &Value::computed(value.ty.clone(), 0))
            }
            Storage::Missing(gap) => Reading::from(*gap),
            _ if value.ty.is_aggregate() => self.aggregate(expression, value),
            _ => self.scalar(value),
        };
        Variable {
            name: name.to_owned(),
            type_name: value.ty.name.clone(),
            reading,
            expression: expression.to_owned(),
        }
    }

    pub fn scalar(&self, value: &Value) -> Reading {
        let unsupported = Gap::Unknown(UnknownReason::Unsupported);
        if matches!(value.ty.kind, Kind::Unsupported | Kind::Void) || value.ty.size > 16 {
            return unsupported.into();
        }
        let loaded = match self.frame.load(value) {
            Ok(loaded) => loaded,
            Err(Gap::UNASSIGNED) => {
                return Gap::Dead(DeadCause {
                    reason: DeadReason::Unassigned,
                    line: self.assigned_on,
                })
                .into();
            }
            Err(gap) => return gap.into(),
        };
        let Some(number) = number::decode(&value.ty, &loaded.bytes) else {
            return unsupported.into();
        };
        let places =
            loaded.places.iter().map(ToString::to_string).reduce(|all, own| all + "," + &own);
        let has_target = |kind: &Kind| matches!(kind, Kind::Pointer(to) if to.target().size > 0);
        let reading = Reading {
            state: if loaded.places.iter().any(|place| place.is_slot()) {
                State::Spilled
            } else {
                State::Live
            },
            place: places.or_else(|| self.memory_place(value)),
            display: self
                .format
                .map(|format| format.apply(&number, &loaded.bytes))
                .or_else(|| symbolic(value, &number)),
            points_to_data: number.is_true() && has_target(&value.ty.kind),
            value: Some(number),
            ..Reading::default()
        };
        self.marked(reading.with_doubt(loaded.doubt))
    }

    fn marked(&self, reading: Reading) -> Reading {
        if self.frame.is_recomputed() { reading.recomputed() } else { reading }
    }

    fn memory_place(&self, value: &Value) -> Option<String> {
        let (space, address) = match &value.storage {
            Storage::Memory(space, address) => (*space, *address),
            Storage::Kept(kept, _) => return Some(kept.place.clone()),
            _ => return None,
        };
        let (space, address) = self.frame.thread.resolve(space, address);
        let above_stack_pointer = || {
            let pointer =
                self.frame.thread.register(self.frame.depth, Register::STACK_POINTER).ok()?;
            address.checked_sub(pointer.into())
        };
        Some(match (space == Space::Local).then(above_stack_pointer).flatten() {
            Some(offset) => format!("local[R1+{offset:#x}]"),
            // The interpreter keeps them at an address that would only puzzle.
            None if space == Space::Parameter && self.frame.is_recomputed() => space.to_string(),
            None => format!("{space}[{address:#x}]"),
        })
    }

    fn aggregate(&self, expression: &str, value: &Value) -> Reading {
        let has_data = value.ty.size > 0 && !value.ty.is_empty_class();
        // The bytes of a base within a larger object may be others than its class has alone.
        let is_spread = value.may_be_base && value.ty.members().iter().any(|base| base.is_virtual);
        if has_data && !is_spread && self.frame.assignment(value) == Assignment::Never {
            return self.frame.unset_gap(value).into();
        }
        let (children, length) = (self.children(expression, value), array_length(value));
        let states = || children.iter().map(|child| child.reading.state);
        let complete = length.is_none_or(|length| length == children.len() as u64);
        match children.first() {
            Some(first) if states().all(|state| state == State::Unknown) => {
                return Reading { length, ..first.reading.clone() };
            }
            Some(first) if complete && states().all(|state| state == State::Dead) => {
                return first.reading.clone();
            }
            _ => {}
        }
        let reading = Reading {
            state: if states().any(|state| state == State::Spilled) {
                State::Spilled
            } else {
                State::Live
            },
            place: self.memory_place(value),
            maybe_unassigned: children.iter().any(|child| child.reading.maybe_unassigned),
            length,
            children,
            ..Reading::default()
        };
        self.marked(if has_data || length.is_some() {
            reading.with_doubt(value.doubt)
        } else {
            reading
        })
    }

    fn children(&self, expression: &str, value: &Value) -> Vec<Variable> {
        let spend = || self.left.replace(self.left.get().saturating_sub(1)) > 0;
        let simple = expression.chars().all(|c| c.is_alphanumeric() || "_.[]:".contains(c))
            && !expression.contains("..");
        let base = if simple { expression.to_owned() } else { format!("({expression})") };
        match &value.ty.kind {
            Kind::Array { element, count } => {
                let indices = (0..count.unwrap_or(0).min(self.elements)).take_while(|_| spend());
                let child = |index: u64| {
                    let part = value.element(element, index);
                    self.describe(&format!("[{index}]"), &format!("{base}[{index}]"), &part)
                };
                indices.map(child).collect()
            }
            Kind::Struct(_) => {
                let mut fields = Vec::new();
                self.collect_fields(value, &mut Vec::new(), &mut fields, &spend);
                qualify_namesakes(value, &mut fields);
                fields.into_iter().map(|field| self.field(&base, field)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// What a base class or an anonymous union holds is listed as if the object itself had it.
    fn collect_fields(
        &self,
        object: &Value,
        bases: &mut Vec<Member>,
        fields: &mut Vec<Field>,
        spend: &dyn Fn() -> bool,
    ) {
        for member in object.ty.members().iter().take_while(|_| spend()) {
            let value = self.frame.member_of(object, member);
            if (member.is_base || member.name.is_empty()) && member.ty.is_aggregate() {
                let depth = bases.len();
                bases.extend(member.is_base.then(|| member.clone()));
                self.collect_fields(&value, bases, fields, spend);
                bases.truncate(depth);
            } else {
                fields.push(Field { name: member.name.clone(), bases: bases.clone(), value });
            }
        }
    }

    fn field(&self, object: &str, Field { name, value, .. }: Field) -> Variable {
        let is_reference = matches!(value.ty.kind, Kind::Reference(_));
        let value = self.frame.referent(value);
        if is_reference && value.ty.is_aggregate() {
            // Shown as a pointer, since references can form a cycle.
            let address = self.frame.address_of(&value).unwrap_or(value);
            return self.describe(&name, &format!("&{object}.{name}"), &address);
        }
        self.describe(&name, &format!("{object}.{name}"), &value)
    }
}

/// A data member of an object, or of one of its bases.
struct Field {
    name: String,
    /// The bases that lead to the class that declares it.
    bases: Vec<Member>,
    value: Value,
}

/// Names an inherited member as `Base::name` if another member has its name.
fn qualify_namesakes(object: &Value, fields: &mut [Field]) {
    if fields.iter().all(|field| field.bases.is_empty()) {
        return;
    }
    let (subobjects, mut counts) = (object.ty.subobjects(), HashMap::<String, usize>::new());
    fields.iter().for_each(|field| *counts.entry(field.name.clone()).or_default() += 1);
    for field in
        fields.iter_mut().filter(|field| !field.bases.is_empty() && counts[&field.name] > 1)
    {
        field.name = format!("{}::{}", base_name(&subobjects, &field.bases), field.name);
    }
}

fn array_length(value: &Value) -> Option<u64> {
    match value.ty.kind {
        Kind::Array { count, .. } => Some(count.unwrap_or(0)),
        _ => None,
    }
}

/// An enumerator's name, or a character beside its code.
fn symbolic(value: &Value, number: &Scalar) -> Option<String> {
    let integer = number.as_integer()?;
    match &value.ty.kind {
        Kind::Enum { values, .. } => {
            let mask = u64::MAX >> (64 - 8 * value.ty.size.clamp(1, 8));
            values
                .iter()
                .find(|(_, known)| (*known ^ integer as i64) as u64 & mask == 0)
                .map(|(name, _)| name.clone())
        }
        Kind::Integer { .. } if value.ty.name == RAW_BYTE => Some(format!("{integer:#04x}")),
        Kind::Integer { .. } if matches!(&*value.ty.name, "char" | "const char") => {
            let character =
                u8::try_from(integer).ok().filter(|code| (b' '..=b'~').contains(code))?;
            Some(format!("{integer} '{}'", char::from(character)))
        }
        _ => None,
    }
}
