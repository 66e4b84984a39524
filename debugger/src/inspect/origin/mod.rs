//! `origin`: the assignments and loads that made a value.
//!
//! `chain` follows the operand that matters, `address` tells a pointer from its index, `names`
//! finds what the source calls things, and `steps` puts it all in words.

mod address;
mod chain;
mod names;
mod steps;

use super::Viewpoint;
use super::expression::Expression;
use super::value::Storage;
use crate::report::{Origin, Reading};
use crate::target::cpu::{Cpu, ptx_space};
use crate::{Error, Result, Session};
pub(crate) use address::Base;
use warpdbg_dwarf::types::{Kind, Type};
use warpdbg_ptx::syntax::{self, Class};
use warpdbg_ptx::{Datum, Tracer};

/// Looks into the past of one kernel on the CPU.
pub(crate) struct Historian<'a> {
    pub cpu: &'a Cpu,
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
    let own = float.and_then(|(_, name)| syntax::Type::parse(name));
    let sized =
        matches!(ty.kind, Kind::Float(_)).then(|| syntax::Type::parse(&format!("f{}", plain.bits)));
    (1..=8).contains(&ty.size).then(|| own.or(sized.flatten()).unwrap_or(plain))
}

impl Historian<'_> {
    fn origin(&self, subject: String, links: Vec<chain::Link>) -> Origin {
        Origin { subject, steps: self.steps(&links) }
    }
}

impl Session {
    /// It needs the interpreter: a rerun, a capture or a kernel on the CPU.
    pub fn origin(&self, at: Viewpoint, expression: &Expression) -> Result<Origin> {
        let needs_cpu = || Error::no_such("past to look into", "on the GPU; `rerun` gives one");
        let cpu = self.backend.cpu().ok_or_else(needs_cpu)?;
        let (name, reading) = (&expression.text, self.evaluate(at, expression)?.reading);
        let refuse = |why: &str| Error::Type(format!("{name} {why}"));
        let found = self.in_frame(at, |frame| {
            let (value, thread) = (frame.value(expression)?, frame.thread);
            frame
                .load(&value)
                .map_err(|gap| refuse(&format!("is {}", Reading::from(gap).labelled())))?;
            let ty = ptx_type(&value.ty).filter(|_| value.bits.is_none());
            let ty = ty.ok_or_else(|| refuse("is no plain number; name a member or an element"))?;
            cpu.trace(|tracer| {
                let (id, historian) =
                    (thread.lane.thread.into(), Historian { cpu, tracer, thread });
                let start: Option<Datum> = match &value.storage {
                    Storage::Kept(kept, 0) => {
                        let register = kept
                            .register
                            .ok_or_else(|| refuse("has lost its register; go back a little"))?;
                        tracer.register(id, frame.depth, register, ty)
                    }
                    Storage::Memory(space, address) => {
                        tracer.last_store(id, ptx_space(*space), *address, ty)
                    }
                    _ => {
                        return Err(refuse(
                            "is not stored in one place; name a variable or an element",
                        ));
                    }
                };
                let subject = format!("{name} is {}", reading.brief());
                Ok(match (start, &value.storage) {
                    (Some(start), Storage::Memory(..)) => {
                        historian.origin(subject, historian.chain_of_store(start))
                    }
                    (Some(start), _) => historian.origin(subject, historian.chain(start)),
                    (None, _) => historian.origin(
                        subject + ". No plain store of this block put that there.",
                        Vec::new(),
                    ),
                })
            })
        });
        self.context.interrupt.check().and(found)
    }
}
