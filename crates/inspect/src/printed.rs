//! Reads a value back from the text that gdb prints for it.

use crate::value::Gap;
use warpdbg_dwarf::{DeadCause, DeadReason};
use warpdbg_report::{Reading, Scalar, State, UnknownReason, Variable};

const MAX_NESTING: u32 = 32;

/// Understands numbers, addresses, and `{a = 1, b = {2, 3}}`. The rest stays text.
pub(crate) fn read_printed(printed: &str, type_name: &str, expression: &str) -> Reading {
    // As in `int [4][300]`, but not `int (*)[300]`.
    let bounds = type_name.rsplit_once(" [").filter(|_| type_name.ends_with(']'));
    let bounds = bounds.map_or("", |(_, bounds)| bounds).split(['[', ']']);
    let bounds: Vec<_> = bounds.filter_map(|bound| bound.parse().ok()).collect();
    read(printed, &bounds, expression, 0)
}

fn read(printed: &str, bounds: &[u64], expression: &str, depth: u32) -> Reading {
    let printed = printed.trim();
    if printed == "<optimized out>" {
        return Gap::Dead(DeadCause { reason: DeadReason::OptimizedAway, line: None }).into();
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
        // A member comes without its type. Plain text with only NULs after it is taken for a string.
        let text = up_to_nul(printed);
        let rest = printed.get(text.len() - 1..).unwrap_or_default();
        let is_text = depth > 0
            && text.len() > 2
            && !text.contains('\\')
            && rest.trim_start_matches("\\000") == "\"";
        let printed = if is_text { &text } else { printed };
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
        let inner = bounds.get(1..).unwrap_or_default();
        let reading = read(field.map_or(part, |(_, value)| value), inner, &expression, depth + 1);
        Variable { name, type_name: String::new(), reading, expression }
    };
    // gdb cuts a long array short, and then only its type tells its length.
    let whole = inside.strip_suffix("...");
    let (inside, is_cut) = (whole.unwrap_or(inside), whole.is_some());
    let children: Vec<_> = split_fields(inside).into_iter().enumerate().map(child).collect();
    let is_array = children.first().is_some_and(|first| first.name == "[0]");
    let note = is_cut.then(|| format!("only the first {} were read", children.len()));
    Reading {
        length: bounds
            .first()
            .copied()
            .or((!is_cut).then_some(children.len() as u64))
            .filter(|_| is_array),
        note,
        children,
        ..live
    }
}

/// gdb prints a whole array of characters, and writes a NUL as `\000`.
pub(crate) fn up_to_nul(printed: &str) -> String {
    let is_escape =
        |at: &usize| printed[..*at].bytes().rev().take_while(|&own| own == b'\\').count() % 2 == 0;
    let end = printed.match_indices("\\000").map(|(at, _)| at).find(is_escape);
    end.filter(|_| printed.starts_with('"'))
        .map_or(printed.to_owned(), |at| format!("{}\"", &printed[..at]))
}

/// Takes the words for each number from the same value, printed in some format.
pub(crate) fn show_as(reading: &mut Reading, printed: &str) {
    match printed.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(inside) if !reading.children.is_empty() => {
            for (child, part) in
                reading.children.iter_mut().zip(split_fields(inside.trim_end_matches("...")))
            {
                let named =
                    part.trim().strip_prefix(&child.name).and_then(|rest| rest.strip_prefix(" = "));
                show_as(&mut child.reading, named.unwrap_or(part));
            }
        }
        _ if reading.value.is_some() => reading.display = Some(printed.trim().to_owned()),
        _ => {}
    }
}

fn scalar(printed: &str) -> Scalar {
    let first = printed.split(' ').next().unwrap_or(printed);
    // As in `-nan(0x400000)`.
    if first.trim_start_matches('-').starts_with("nan(") {
        return Scalar::Double(f64::NAN);
    }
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
        let reading = super::read_printed(
            r#"{n = -8, s = 0x10 "a, }", v = {1.5, <optimized out>}}"#,
            "S",
            "x",
        );
        assert_eq!(reading.summary(), r#"{n: -8, s: 0x10 "a, }", v: {1.5, <dead>}}"#);
    }
}
