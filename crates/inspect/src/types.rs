//! Types in words, for `whatis` and `ptype`.

use crate::{Expression, Inspector};
use warpdbg_report::{Error, Result, ValueError};
use warpdbg_source::types::{FloatFormat, Kind, Member, Type};
use warpdbg_target::{Focus, HostScope};

impl Inspector<'_> {
    /// Describes the type of an expression, or the type that `text` names.
    pub fn describe_type(&self, text: &str, in_full: bool) -> Result<String> {
        let Some(Focus::Gpu(_)) = self.focus else {
            let host = self.host()?;
            if let Some(Focus::Host(thread)) = self.focus {
                host.select_frame(HostScope { thread, frame: self.frame })?;
            }
            let command = if in_full { "ptype" } else { "whatis" };
            return Ok(host.console(&format!("{command} {text}"))?.trim_end().to_owned());
        };
        let ty = self.in_frame(self.viewpoint()?, |frame| {
            let of = |text: &str| frame.type_of(&Expression::parse(text)?);
            of(text).or_else(|error: Error| {
                let module = frame.code().map(|code| &code.image.module);
                let is_function =
                    module.is_some_and(|module| !module.functions_named(text).is_empty());
                let error =
                    if is_function { ValueError::Function(text.into()).into() } else { error };
                of(&format!("*({text} *)0")).or(Err(error))
            })
        })?;
        Ok(format!("type = {}{}", ty.name, if in_full { definition(&ty) } else { String::new() }))
    }
}

/// Returns the definition of the struct, enum or typedef that a type is, holds or points to.
fn definition(ty: &Type) -> String {
    /// Damaged debug information can make a pointer its own target.
    const MAX_STEPS: usize = 16;
    let inner = |ty: &Type| match &ty.kind {
        Kind::Pointer(to) | Kind::Reference(to) => Some(Type::clone(&to.target())),
        Kind::Array { element, .. } => Some(Type::clone(element)),
        _ => None,
    };
    let Some(Type { name, size, kind, .. }) =
        std::iter::successors(Some(ty.clone()), inner).take(MAX_STEPS).last()
    else {
        return String::new();
    };
    let lines: String = match kind {
        Kind::Struct(members) => members.iter().map(declaration).collect(),
        Kind::Enum { values, .. } => {
            values.iter().map(|(name, value)| format!("    {name} = {value},\n")).collect()
        }
        _ if Type::spelled(&name).is_some() => return String::new(),
        Kind::Integer { signed } if size <= 8 => {
            return format!("  // {name} is {}", Type::integer(size, signed).name);
        }
        Kind::Float(FloatFormat::Single) => return format!("  // {name} is float"),
        Kind::Float(FloatFormat::Double) => return format!("  // {name} is double"),
        _ => return String::new(),
    };
    let inner_name = name.trim_start_matches("const ");
    let head = if name == ty.name { String::new() } else { format!("\n{inner_name}") };
    format!("{head} {{\n{lines}}}  // {size} bytes")
}

fn declaration(Member { name, ty, offset, bits, is_base, is_virtual, .. }: &Member) -> String {
    let width = bits.map(|bits| format!(" : {}", bits.width)).unwrap_or_default();
    let text = match is_base {
        true if *is_virtual => format!("virtual base {name};"),
        true => format!("base {name};"),
        false => format!("{}{width};", ty.declaration(name)),
    };
    format!("    {text:<32} // at {offset}\n")
}
