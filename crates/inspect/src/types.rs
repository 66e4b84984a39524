//! Types in words, for `whatis` and `ptype`.

use crate::{Expression, Inspector};
use warpdbg_report::{Error, Result, ValueError};
use warpdbg_source::types::{FloatFormat, Kind, Member, Type};
use warpdbg_target::{Focus, HostScope};

impl Inspector<'_> {
    /// `text` is an expression, or the name of a type.
    pub fn describe_type(&self, text: &str, in_full: bool) -> Result<String> {
        let Some(Focus::Gpu(_)) = self.focus else {
            let host = self.host()?;
            if let Some(Focus::Host(thread)) = self.focus {
                host.select_frame(HostScope { thread, frame: self.frame })?;
            }
            return host
                .console(&format!("{} {text}", if in_full { "ptype" } else { "whatis" }))
                .map(|text| text.trim_end().to_owned());
        };
        let ty = self.in_frame(self.viewpoint()?, |frame| {
            let of = |text: &str| frame.type_of(&Expression::parse(text)?);
            of(text).or_else(|error: Error| {
                let module = frame.code().map(|code| &code.image.module);
                let is_function = module.is_some_and(|own| !own.functions_named(text).is_empty());
                let hint = || format!("{text} is a function; `list {text}` shows its declaration");
                of(&format!("*({text} *)0")).or(Err(if is_function {
                    Error::Value(ValueError::Other(hint()))
                } else {
                    error
                }))
            })
        })?;
        Ok(format!("type = {}{}", ty.name, if in_full { definition(&ty) } else { String::new() }))
    }
}

/// That of the struct or enumeration which it is, holds or points to.
fn definition(ty: &Type) -> String {
    /// Damaged debug information can make a pointer its own target.
    const MAX_STEPS: usize = 16;
    let inner = |ty: &Type| match &ty.kind {
        Kind::Pointer(to) | Kind::Reference(to) => Some(Type::clone(&to.target())),
        Kind::Array { element, .. } => Some(Type::clone(element)),
        _ => None,
    };
    let Some(Type { name, size, kind }) =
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
        Kind::Float(format @ (FloatFormat::Single | FloatFormat::Double)) => {
            return format!(
                "  // {name} is {}",
                if format == FloatFormat::Single { "float" } else { "double" }
            );
        }
        _ => return String::new(),
    };
    let head = if name == ty.name {
        String::new()
    } else {
        format!("\n{}", name.trim_start_matches("const "))
    };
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
