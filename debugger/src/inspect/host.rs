//! Host variables. Their values are gdb's; we only hide those that are not declared yet.

use super::value::Gap;
use crate::report::{Reading, Scalar, Site, State, UnknownReason, Variable};
use crate::target::gdb::host::{HostFrame, HostScope, HostValue};
use crate::{Result, Session, files};
use std::sync::Arc;
use warpdbg_dwarf::host::{Declaration, declarations};
use warpdbg_dwarf::{DeadReason, Death, SourceFile};

const MAX_NESTING: u32 = 32;

pub(crate) fn host_site(frame: &HostFrame) -> Site {
    let source = frame
        .source
        .as_ref()
        .map(|(path, _)| Arc::new(SourceFile { path: path.clone(), size: None }));
    Site {
        function: frame.function.clone(),
        file: source.as_ref().map(|file| file.name()),
        line: frame.source.as_ref().map(|(_, line)| *line),
        barrier_line: None,
        source,
    }
}

/// The declarations of a host function, and the line that it has reached.
struct Progress {
    declarations: Option<Vec<Declaration>>,
    line: u32,
}

impl Progress {
    fn judge(&self, value: &HostValue) -> Variable {
        let mut reading = read_printed(&value.printed, &value.name, 0);
        let namesakes = self.declarations.iter().flatten().filter(|found| found.name == value.name);
        let first_line = namesakes
            .map(|found| if found.is_parameter || found.is_static { 0 } else { found.line })
            .min();
        match first_line {
            Some(line) if line >= self.line => {
                reading =
                    Gap::Dead(Death { reason: DeadReason::Unassigned, line: Some(line) }).into();
            }
            _ if reading.state.has_value() => reading.place = Some("host".to_owned()),
            _ => {}
        }
        let (name, type_name) = (value.name.clone(), value.type_name.clone());
        Variable { expression: name.clone(), name, type_name, reading }
    }
}

impl Session {
    fn host_progress(&self, scope: HostScope) -> Result<Progress> {
        let gdb = self.live()?;
        let frame = gdb.host_frames(scope.thread)?.into_iter().nth(scope.frame);
        let declarations = frame.as_ref().and_then(|frame| {
            let (file, symbol) = gdb.host_symbol(frame.pc.0)?;
            declarations((*files::map(&file).ok()?).as_ref(), |found| found == symbol)
        });
        Ok(Progress {
            declarations,
            line: frame.and_then(|frame| frame.source).map_or(u32::MAX, |(_, line)| line),
        })
    }

    pub(super) fn host_locals(&self, scope: HostScope) -> Result<Vec<Variable>> {
        let progress = self.host_progress(scope)?;
        Ok(self.live()?.host_variables(scope)?.iter().map(|value| progress.judge(value)).collect())
    }

    pub(crate) fn host_evaluate(&self, scope: HostScope, expression: &str) -> Result<Variable> {
        let value = self.live()?.host_value(scope, expression)?;
        Ok(self.host_progress(scope)?.judge(&value))
    }
}

/// Understands numbers, addresses, and `{a = 1, b = {2, 3}}`. The rest stays text.
fn read_printed(printed: &str, expression: &str, depth: u32) -> Reading {
    let printed = printed.trim();
    if printed == "<optimized out>" {
        return Gap::Dead(Death { reason: DeadReason::OptimizedAway, line: None }).into();
    }
    if printed.starts_with("<error") || printed.is_empty() {
        return Gap::Unknown(UnknownReason::Unreadable).into();
    }
    let live = Reading { state: State::Live, ..Reading::default() };
    let Some(inside) = printed
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .filter(|_| depth < MAX_NESTING)
    else {
        let value = scalar(printed);
        return Reading {
            display: Some(printed.to_owned()).filter(|text| *text != value.to_string()),
            value: Some(value),
            ..live
        };
    };
    let child = |(index, part): (usize, &str)| {
        let field = part.split_once(" = ").filter(|(name, _)| !name.contains(['{', '"']));
        let name = field.map_or_else(|| format!("[{index}]"), |(name, _)| name.trim().to_owned());
        let expression = format!("({expression}){}{name}", if field.is_some() { "." } else { "" });
        let reading = read_printed(field.map_or(part, |(_, value)| value), &expression, depth + 1);
        Variable { name, type_name: String::new(), reading, expression }
    };
    // gdb cuts a long array short, so its length is not known.
    let whole = inside.strip_suffix("...");
    let (inside, is_cut) = (whole.unwrap_or(inside), whole.is_some());
    let children: Vec<_> = split_fields(inside).into_iter().enumerate().map(child).collect();
    let is_array = children.first().is_some_and(|first| first.name == "[0]");
    let note = is_cut.then(|| format!("only the first {} were read", children.len()));
    Reading {
        length: (is_array && !is_cut).then_some(children.len() as u64),
        note,
        children,
        ..live
    }
}

fn scalar(printed: &str) -> Scalar {
    let first = printed.split(' ').next().unwrap_or(printed);
    let address = || u64::from_str_radix(first.strip_prefix("0x")?, 16).ok().map(Scalar::Address);
    let number = first.parse().map(Scalar::Signed).ok().or_else(address);
    let number = number.or_else(|| printed.parse().map(Scalar::Double).ok());
    number
        .or_else(|| printed.parse().map(Scalar::Bool).ok())
        .unwrap_or_else(|| Scalar::Text(printed.to_owned()))
}

/// Splits at the commas that are outside brackets and quotes.
fn split_fields(text: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut escaped) = (0, None, false);
    let parts = text.split(|character| {
        match (quote, character) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), '\\') => escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != character),
            (None, '"' | '\'') => quote = Some(character),
            (None, '{' | '<' | '(') => depth += 1,
            (None, '}' | '>' | ')') => depth -= 1,
            (None, ',') => return depth == 0,
            _ => {}
        }
        false
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn gdb_structs_become_trees() {
        let reading =
            super::read_printed(r#"{n = -8, s = 0x10 "a, }", v = {1.5, <optimized out>}}"#, "x", 0);
        assert_eq!(reading.summary(), r#"{n: -8, s: 0x10 "a, }", v: {1.5, <dead>}}"#);
    }
}
