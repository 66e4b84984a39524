//! `origin`: the assignments and loads that made a value.
//!
//! `chain` follows the operand that matters, `address` tells a pointer from its index, `names`
//! finds what the source calls things, and `steps` puts it all in words.

mod address;
mod chain;
mod names;
mod steps;

use crate::arrays::unusable;
use crate::value::{Storage, Value};
use crate::{Expression, Inspector, Viewpoint};

use warpdbg_cuda::Space;
use warpdbg_interp::Tracer;
use warpdbg_ptx::syntax;
use warpdbg_ptx::syntax::Class;
use warpdbg_report::{Error, NoValue, Origin, Reading, Result, ValueError, WrongState};
use warpdbg_source::types::{Kind, Type};
use warpdbg_target::{Interpreter, ptx_space};

/// Traces values back through the past of one kernel on the CPU.
pub struct OriginTracer<'a> {
    pub cpu: &'a dyn Interpreter,
    pub tracer: &'a Tracer<'a>,
    /// Any resident thread, for the kernel's arguments.
    pub thread: &'a super::Thread<'a>,
}

fn ptx_type(ty: &Type) -> Option<syntax::Type> {
    let class = match ty.kind {
        Kind::Integer { signed: true } | Kind::Enum { signed: true, .. } => Class::Signed,
        Kind::Struct(_) | Kind::Array { .. } => return None,
        _ => Class::Unsigned,
    };
    let float = [("float", "f32"), ("double", "f64"), ("half", "f16"), ("bfloat16", "bf16")];
    let float = float.iter().find(|(name, _)| ty.name.ends_with(name));
    let plain = syntax::Type { class, bits: 8 * ty.size as u32, is_pair: false };
    let named = float.and_then(|(_, name)| syntax::Type::parse(name));
    let sized =
        matches!(ty.kind, Kind::Float(_)).then(|| syntax::Type::parse(&format!("f{}", plain.bits)));
    (1..=8).contains(&ty.size).then(|| named.or(sized.flatten()).unwrap_or(plain))
}

/// One number in global memory.
pub struct Element {
    pub name: String,
    pub bytes: std::ops::Range<u64>,
    value: Value,
    ty: syntax::Type,
}

impl OriginTracer<'_> {
    fn origin(&self, subject: String, links: Vec<chain::Link>) -> Origin {
        Origin { subject, steps: self.steps(&links) }
    }
}

impl Inspector<'_> {
    /// Returns the number in global memory that an expression names, if it names one.
    pub fn global_element(&self, at: Viewpoint, expression: &Expression) -> Option<Element> {
        let find = |frame: &super::Frame<'_>| {
            let value = frame.value(expression).ok().filter(|value| value.bits.is_none())?;
            let Storage::Memory(space, address) = value.storage else { return None };
            let (Space::Global, address) = frame.thread.resolve(space, address) else {
                return None;
            };
            let (ty, bytes) = (ptx_type(&value.ty)?, address..address.checked_add(value.ty.size)?);
            let value = Value { storage: Storage::Memory(Space::Global, address), ..value };
            Some(Element { name: expression.text.clone(), bytes, value, ty })
        };
        self.in_frame(at, |frame| Ok(find(frame))).ok()?
    }

    /// Tells how an element's value came about, for the thread in focus, which has just stored it.
    pub fn origin_of_stored(&self, element: &Element) -> Result<Origin> {
        let cpu = self.target.interpreter().ok_or(WrongState::NotRunning)?;
        let found = self.in_frame(self.viewpoint()?, |frame| {
            let (thread, id) = (frame.thread, frame.thread.lane.thread);
            let reading = frame.reader().scalar(&element.value);
            let is_in_flight = matches!(reading, Reading::Missing { why: NoValue::InFlight, .. });
            let (block, writer) = (id.block.brief(), id.thread().brief());
            Ok(cpu.trace(|tracer| {
                let origins = OriginTracer { cpu, tracer, thread };
                let address = element.bytes.start;
                let store = tracer.last_store(id.into(), Space::Global, address, element.ty);
                let store = store.filter(|_| reading.has_value() || is_in_flight);
                let value = match &store {
                    _ if reading.has_value() => reading.brief(),
                    Some(store) => steps::scalar(store).to_string(),
                    None if is_in_flight => "a value that is still in flight".to_owned(),
                    None => "a value that only the GPU knew".to_owned(),
                };
                let subject =
                    format!("Block {block}, thread {writer} leaves {value} in {}", element.name);
                let links = store.map(|store| origins.chain_of_store(store));
                origins.origin(subject, links.unwrap_or_default())
            }))
        });
        self.context.interrupt.check().and(found)
    }

    /// Tells how an expression's value came about. That needs a kernel on the interpreter.
    pub fn origin(&self, at: Viewpoint, expression: &Expression) -> Result<Origin> {
        let needs_cpu = || Error::no_such("past to look into", "on the GPU; `rerun` gives one");
        let cpu = self.target.interpreter().ok_or_else(needs_cpu)?;
        let (name, reading) = (&expression.text, self.evaluate(at, expression)?.reading);
        let found = self.in_frame(at, |frame| {
            let (value, thread) = (frame.value(expression)?, frame.thread);
            frame.load(&value).map_err(|why| unusable(name, &why.into()))?;
            let ty = ptx_type(&value.ty).filter(|_| value.bits.is_none());
            let ty = ty.ok_or_else(|| ValueError::NotPlainNumber(name.clone()))?;
            cpu.trace(|tracer| {
                let (id, origins) =
                    (thread.lane.thread.into(), OriginTracer { cpu, tracer, thread });
                let links = match &value.storage {
                    Storage::Ptx(held, 0) => {
                        let lost = || ValueError::LostRegister(name.clone());
                        let start =
                            tracer.register(id, frame.depth, held.register.ok_or_else(lost)?, ty);
                        start.map(|start| origins.chain(start))
                    }
                    Storage::Memory(space, address) => {
                        let store = tracer.last_store(id, ptx_space(*space), *address, ty);
                        store.map(|store| origins.chain_of_store(store))
                    }
                    _ => Err(ValueError::NotStored(name.clone()))?,
                };
                let remark = match value.storage {
                    _ if links.is_some() => "",
                    Storage::Memory(Space::Parameter, _) => ". It is an argument of the launch.",
                    _ => ". No plain store of this block put that there.",
                };
                let subject = format!("{name} is {}{remark}", reading.brief());
                Ok(origins.origin(subject, links.unwrap_or_default()))
            })
        });
        self.context.interrupt.check().and(found)
    }
}
