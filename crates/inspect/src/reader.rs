//! Reads a value, with its members and elements, into a report.

use crate::containers::{Accessor, Held};
use crate::expression::base_name;
use crate::symbolic::name_of_number;
use crate::value::{Loaded, Storage, Value};
use crate::{Format, Frame, number};
use std::cell::Cell;
use std::collections::HashMap;
use warpdbg_cuda::{Place, Register, Space};
use warpdbg_dwarf::{Assignment, DeadReason, Doubt, VariableLocation};
use warpdbg_report::{Contents, How, Last, NoValue, Reading, State, StoredIn, Variable};
use warpdbg_source::types::{Kind, Member, Type};

/// The name of the type that stands in for one whose layout is not known.
pub(crate) const RAW_BYTE: &str = "byte";

/// How many spans are followed, one within the other. They can form a cycle.
const MAX_NESTED_VIEWS: u32 = 3;

/// How much of a large value is read at once.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadLimits {
    /// The most elements of each array.
    pub elements: u64,
    /// The most members and elements of the whole value.
    pub total: u64,
}

impl ReadLimits {
    pub const NORMAL: Self = Self { elements: 100, total: 2000 };
    /// The limits for a slice, whose size the user chose.
    pub const LARGE: Self = Self { elements: 1 << 16, total: 1 << 18 };
}

/// Reads one value of a frame into a [`Variable`], within some [`ReadLimits`].
pub(crate) struct ValueReader<'a> {
    frame: &'a Frame<'a>,
    format: Option<Format>,
    elements: u64,
    left: Cell<u64>,
    /// How many spans lie around the value that is being read.
    nested_views: Cell<u32>,
    /// The next line that assigns the variable which is being read.
    assigned_on: Option<u32>,
}

impl Frame<'_> {
    /// Returns a reader with the usual limits and no format.
    pub(crate) fn reader(&self) -> ValueReader<'_> {
        self.reader_with(None, ReadLimits::NORMAL)
    }

    pub(crate) fn reader_with(
        &self,
        format: Option<Format>,
        limits: ReadLimits,
    ) -> ValueReader<'_> {
        let ReadLimits { elements, total } = limits;
        ValueReader {
            frame: self,
            format,
            elements,
            left: total.into(),
            nested_views: 0.into(),
            assigned_on: None,
        }
    }
}

impl ValueReader<'_> {
    pub fn variable(self, variable: &warpdbg_dwarf::Variable) -> Variable {
        self.variable_as(variable, &variable.name)
    }

    /// Reads a declared variable, which `expression` names in this frame.
    pub fn variable_as(mut self, variable: &warpdbg_dwarf::Variable, expression: &str) -> Variable {
        let (frame, located) = (self.frame, self.frame.locate(variable));
        if let (VariableLocation::InMemory(_), Some(code)) = (&located.location, frame.code()) {
            let next = code.function.next_assignment(variable, code.offset);
            self.assigned_on = next.filter(|_| !variable.ty.is_aggregate());
        }
        let mut read = self.read(&variable.name, expression, &frame.value_at(variable, &located));
        if let Kind::Reference(_) = variable.ty.kind {
            read.type_name.clone_from(&variable.ty.name);
        } else if let VariableLocation::Dead { copy: Some(pieces), .. } = &located.location
            && let Reading::Missing { last, .. } = &mut read.reading
        {
            let copy = self.scalar(&Value::in_pieces(variable.ty.clone(), pieces));
            *last =
                copy.value().cloned().map(|value| Last { value, how: How::Recovered, line: None });
        }
        read
    }

    /// Reads a value whose name is also the expression for it.
    pub fn named(&self, name: &str, value: &Value) -> Variable {
        self.read(name, name, value)
    }

    fn read(&self, name: &str, expression: &str, value: &Value) -> Variable {
        let mut reading = match &value.storage {
            // An empty class has no data that could be unassigned or lost.
            Storage::Missing(NoValue::Dead(_)) if value.ty.is_empty_class() => {
                self.aggregate(expression, &Value::computed(value.ty.clone(), 0))
            }
            Storage::Missing(why) => Reading::from(*why),
            _ if self.format != Some(Format::Raw)
                && let Some(held) = self.frame.held_by(value) =>
            {
                self.container(expression, value, held)
            }
            _ if value.ty.is_aggregate() => self.aggregate(expression, value),
            _ => self.scalar(value),
        };
        if let (Reading::Available(contents), None | Some(Format::Descriptor)) =
            (&mut reading, self.format)
            && let Some(text) = (self.frame.descriptor_text(value, self.format.is_some()))
                .or_else(|| self.frame.pointer_text(value, contents.value.as_ref()?))
        {
            contents.display = Some(text);
        }
        let type_name = value.ty.name.clone();
        Variable { name: name.to_owned(), type_name, reading, expression: expression.to_owned() }
    }

    /// Reads a number, a pointer or an enumerator.
    pub fn scalar(&self, value: &Value) -> Reading {
        if matches!(value.ty.kind, Kind::Unsupported | Kind::Void) || value.ty.size > 16 {
            return NoValue::Unsupported.into();
        }
        let Loaded { bytes, places, doubt } = match self.frame.load(value) {
            Ok(loaded) => loaded,
            Err(NoValue::UNASSIGNED) => {
                return NoValue::dead(DeadReason::Unassigned, self.assigned_on).into();
            }
            Err(why) => return why.into(),
        };
        let Some(number) = number::decode(&value.ty, &bytes) else {
            return NoValue::Unsupported.into();
        };
        let has_target = |kind: &Kind| matches!(kind, Kind::Pointer(to) if to.target().size > 0);
        let formatted =
            self.format.filter(|it| *it != Format::Raw).map(|format| format.apply(&number, &bytes));
        let contents = if places.is_empty() { self.stored(value) } else { in_registers(places) };
        Reading::Available(Contents {
            display: formatted.or_else(|| name_of_number(&value.ty, &number)),
            points_to_data: number.is_true() && has_target(&value.ty.kind),
            value: Some(number),
            is_recomputed: self.frame.is_recomputed(),
            doubt,
            ..contents
        })
    }

    /// Returns empty contents that say where a value is, unless it is in hardware registers.
    fn stored(&self, value: &Value) -> Contents {
        let (frame, in_memory) = (self.frame, self.frame.memory_address(&value.first_byte()));
        let stack_pointer = || frame.thread.register(frame.depth, Register::STACK_POINTER).ok();
        let on_stack = |address: u64| address.checked_sub(stack_pointer()?.into());
        let location = match (&value.storage, in_memory) {
            (Storage::Ptx(held, _), _) => held.names.clone().map(StoredIn::PtxRegisters),
            (_, Some((Space::Local, address))) if let Some(offset) = on_stack(address) => {
                Some(StoredIn::Stack(offset))
            }
            // The interpreter keeps a kernel's arguments at an address that would only puzzle.
            (_, Some((Space::Parameter, _))) if frame.is_recomputed() => {
                Some(StoredIn::Memory(Space::Parameter, None))
            }
            _ => in_memory.map(|(space, address)| StoredIn::Memory(space, Some(address))),
        };
        Contents { location, ..Contents::default() }
    }

    /// Reads what a standard container holds.
    fn container(&self, expression: &str, object: &Value, held: Held) -> Reading {
        match held {
            Held::Whole(inner) => self.read("", expression, &inner).reading,
            Held::Behind(elements) => {
                let depth = self.nested_views.replace(self.nested_views.get() + 1);
                let reading = match depth < MAX_NESTED_VIEWS {
                    true => self.aggregate(expression, &elements),
                    false => self.whole(&elements, Vec::new()),
                };
                self.nested_views.set(depth);
                reading
            }
            Held::Parts(parts) => {
                let child = |(accessor, part): (Accessor, _)| {
                    self.field(&accessor.label(), &accessor.applied_to(&operand(expression)), part)
                };
                self.whole(object, parts.into_iter().map(child).collect())
            }
            Held::Nothing(doubt) => {
                let (display, is_recomputed) = (Some("empty".into()), self.frame.is_recomputed());
                Reading::Available(Contents {
                    display,
                    doubt,
                    is_recomputed,
                    ..self.stored(object)
                })
            }
        }
    }

    /// Reads a struct or an array.
    fn aggregate(&self, expression: &str, value: &Value) -> Reading {
        // The bytes of a base within a larger object may be others than its class has alone.
        let is_spread = value.may_be_base && value.ty.members().iter().any(|base| base.is_virtual);
        // A span can be as large as memory, and only its first elements are to be read.
        let is_judged_whole = has_data(&value.ty) && !is_spread && self.nested_views.get() == 0;
        if is_judged_whole && self.frame.assignment(value) == Assignment::Never {
            return self.frame.why_unset(value).into();
        }
        self.whole(value, self.children(expression, value))
    }

    /// Returns the reading of a value with these children. If all of them are unknown, or all are
    /// dead, the whole is so too and has no children.
    fn whole(&self, value: &Value, children: Vec<Variable>) -> Reading {
        let length = array_length(&value.ty);
        let readings = || children.iter().map(|child| &child.reading);
        let all_are = |state| readings().all(|child| child.state() == state);
        let is_complete = length.is_none_or(|length| length == children.len() as u64);
        match readings().next() {
            Some(&Reading::Missing { why, .. }) if all_are(State::Unknown) => {
                return Reading::Missing { why, last: None, length };
            }
            Some(first) if is_complete && all_are(State::Dead) => return first.clone(),
            _ => {}
        }
        let mut doubt =
            if has_data(&value.ty) || length.is_some() { value.doubt } else { Doubt::NONE };
        doubt.maybe_unassigned |= readings().any(Reading::maybe_unassigned);
        let is_spilled = readings().any(|child| child.state() == State::Spilled);
        let (is_recomputed, stored) = (self.frame.is_recomputed(), self.stored(value));
        let contents = Contents { doubt, is_spilled, is_recomputed, length, children, ..stored };
        Reading::Available(contents)
    }

    fn children(&self, expression: &str, value: &Value) -> Vec<Variable> {
        let spend = || self.left.replace(self.left.get().saturating_sub(1)) > 0;
        let base = operand(expression);
        match &value.ty.kind {
            Kind::Array { element, count } => {
                let indices = (0..count.unwrap_or(0).min(self.elements)).take_while(|_| spend());
                let child = |index: u64| {
                    let part = value.element(element, index);
                    self.read(&format!("[{index}]"), &format!("{base}[{index}]"), &part)
                };
                indices.map(child).collect()
            }
            Kind::Struct(_) => {
                let mut fields = Vec::new();
                self.collect_fields(value, &mut Vec::new(), &mut fields, &spend);
                qualify_namesakes(value, &mut fields);
                let child =
                    |Field { name, value, .. }| self.field(&name, &format!("{base}.{name}"), value);
                fields.into_iter().map(child).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Lists an object's fields, with those of its base classes and anonymous unions.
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

    fn field(&self, name: &str, expression: &str, value: Value) -> Variable {
        let is_reference = matches!(value.ty.kind, Kind::Reference(_));
        let value = self.frame.referent(value);
        if is_reference && value.ty.is_aggregate() {
            // Shown as a pointer, since references can form a cycle.
            let address = self.frame.address_of(&value).unwrap_or(value);
            return self.read(name, &format!("&{expression}"), &address);
        }
        self.read(name, expression, &value)
    }
}

fn has_data(ty: &Type) -> bool {
    ty.size > 0 && !ty.is_empty_class()
}

/// Returns an expression in a form that a member or an index can follow.
fn operand(expression: &str) -> String {
    let is_simple = expression.chars().all(|c| c.is_alphanumeric() || "_.[]:".contains(c))
        && !expression.contains("..");
    if is_simple { expression.to_owned() } else { format!("({expression})") }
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

/// Returns empty contents for a value in these registers and spill slots.
pub(crate) fn in_registers(places: Vec<Place>) -> Contents {
    let is_spilled = places.iter().any(|place| place.is_slot());
    let location = Some(StoredIn::Registers(places.into()));
    Contents { is_spilled, location, ..Contents::default() }
}

/// Returns the length of an array type. One of unknown length has no elements.
pub(crate) fn array_length(ty: &Type) -> Option<u64> {
    if let Kind::Array { count, .. } = ty.kind { Some(count.unwrap_or(0)) } else { None }
}
