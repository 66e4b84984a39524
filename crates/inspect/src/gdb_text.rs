//! Reads a value back from the text that gdb prints for it.

use tracing::debug;
use warpdbg_report::{Contents, NoValue, Reading, Scalar, Variable};

const MAX_NESTING: u32 = 32;

/// Parses numbers, addresses, and aggregates such as `{a = 1, b = {2, 3}}`. The rest stays text.
pub(crate) fn read_printed(printed: &str, type_name: &str, expression: &str) -> Reading {
    // An array's type looks like `int [4][300]`, and a pointer's like `int (*)[300]`.
    let bounds = type_name.rsplit_once(" [").filter(|_| type_name.ends_with(']'));
    let bounds = bounds.map_or("", |(_, bounds)| bounds).split(['[', ']']);
    let bounds: Vec<_> = bounds.filter_map(|bound| bound.parse().ok()).collect();
    read(printed, &bounds, expression, 0)
}

fn read(printed: &str, bounds: &[u64], expression: &str, depth: u32) -> Reading {
    let printed = printed.trim();
    if printed == "<optimized out>" {
        return NoValue::OPTIMIZED_AWAY.into();
    }
    if printed.starts_with("<error") || printed.is_empty() {
        debug!(expression, printed, "gdb cannot read a host value");
        return NoValue::Unreadable.into();
    }
    let Some(inside) = within_braces(printed).filter(|_| depth < MAX_NESTING) else {
        // A member comes without its type. Plain text followed only by NULs is taken for a string.
        let text = up_to_nul(printed);
        let rest = printed.get(text.len() - 1..).unwrap_or_default();
        let is_plain = text.len() > 2 && !text.contains('\\');
        let is_string = depth > 0 && is_plain && rest.trim_start_matches("\\000") == "\"";
        let printed = if is_string { &text } else { printed };
        let value = scalar(printed);
        let display = Some(printed.to_owned()).filter(|text| *text != value.to_string());
        return Reading::Available(Contents { display, value: Some(value), ..Contents::default() });
    };
    let mut is_array = false;
    let child = |(index, part): (usize, &str)| {
        let field = part.split_once(" = ").filter(|(name, _)| !name.contains(['{', '"']));
        is_array |= index == 0 && field.is_none();
        let name = field.map_or_else(|| format!("[{index}]"), |(name, _)| name.trim().to_owned());
        let expression = format!("({expression}){}{name}", if field.is_some() { "." } else { "" });
        let inner = bounds.get(1..).unwrap_or_default();
        let reading = read(field.map_or(part, |(_, value)| value), inner, &expression, depth + 1);
        Variable { name, type_name: String::new(), reading, expression }
    };
    // gdb cuts a long array short, and then only its type tells its length.
    let is_truncated = inside.ends_with("...");
    let parts = split_fields(inside.strip_suffix("...").unwrap_or(inside));
    let children: Vec<_> = parts.into_iter().enumerate().map(child).collect();
    let counted = (!is_truncated).then_some(children.len() as u64);
    let length = bounds.first().copied().or(counted).filter(|_| is_array);
    Reading::Available(Contents { length, is_truncated, children, ..Contents::default() })
}

fn within_braces(printed: &str) -> Option<&str> {
    printed.trim().strip_prefix('{')?.strip_suffix('}')
}

/// Cuts a string at its first NUL. gdb prints a whole array of characters, and a NUL as `\000`.
pub(crate) fn up_to_nul(printed: &str) -> String {
    let is_escape = |at: &usize| {
        printed[..*at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0
    };
    let end = printed.match_indices("\\000").map(|(at, _)| at).find(is_escape);
    end.filter(|_| printed.starts_with('"'))
        .map_or(printed.to_owned(), |at| format!("{}\"", &printed[..at]))
}

/// Sets how each number is displayed, from gdb's text for the same value in another format.
pub(crate) fn show_as(reading: &mut Reading, printed: &str) {
    let Reading::Available(Contents { value, display, children, .. }) = reading else { return };
    if value.is_some() {
        *display = Some(printed.trim().to_owned());
    } else if let Some(inside) = within_braces(printed) {
        for (child, part) in children.iter_mut().zip(split_fields(inside.trim_end_matches("..."))) {
            let named = part.trim().strip_prefix(&format!("{} = ", child.name));
            show_as(&mut child.reading, named.unwrap_or(part));
        }
    }
}

fn scalar(printed: &str) -> Scalar {
    let first = printed.split(' ').next().unwrap_or(printed);
    // gdb prints a NaN as `-nan(0x400000)`.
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
        let printed = r#"{n = -8, s = 0x10 "a, }", v = {1.5, <optimized out>}}"#;
        let reading = super::read_printed(printed, "S", "x");
        assert_eq!(reading.summary(), r#"{n: -8, s: 0x10 "a, }", v: {1.5, <dead>}}"#);
    }
}
