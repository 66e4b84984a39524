//! Type names as C++ writes them, where a pointer or a bound can go inside: `int (*)[3]`.

/// The text that stands for a function's parameters, which are not decoded.
pub const PARAMETERS: &str = "(…)";

/// Splits a type's name at the point where a declaration has the variable's name.
fn split(name: &str) -> (&str, &str) {
    let shorter = |left: &&str| {
        let bound = || left.strip_suffix(']')?.trim_end_matches(char::is_numeric).strip_suffix('[');
        // `(anonymous)` is a name, and no pointer's bracket.
        let ends_pointer = |rest: &&str| {
            ["*", "&", "]", "const", "volatile"].iter().any(|end| rest.ends_with(end))
        };
        let bracket = || left.strip_suffix(')').filter(ends_pointer);
        left.strip_suffix(PARAMETERS)
            .or_else(bound)
            .or_else(bracket)
            .map(|rest| &name[..rest.len()])
    };
    name.split_at(std::iter::successors(Some(name), shorter).last().map_or(0, str::len))
}

pub fn declaration(ty: &str, declarator: &str) -> String {
    let (left, right) = split(ty);
    let gap = if left.ends_with(['*', '&']) { "" } else { " " };
    format!("{left}{gap}{declarator}{right}")
}

/// Spells a pointer to `target` if `sigil` is `*`, and a reference if it is `&`.
pub fn pointer(target: &str, sigil: char) -> String {
    match split(target).1.starts_with(['[', '(']) {
        true => declaration(target, &format!("({sigil})")),
        false => declaration(target, &sigil.to_string()),
    }
}

/// Spells an array or a function, whose `suffix` is its bound or its parameters.
pub fn suffixed(inner: &str, suffix: &str) -> String {
    let (left, right) = split(inner);
    format!("{left}{suffix}{right}")
}

pub fn array(element: &str, count: Option<u64>) -> String {
    suffixed(element, &count.map_or_else(|| "[]".to_owned(), |count| format!("[{count}]")))
}

pub fn qualified(inner: &str, qualifier: &str) -> String {
    match split(inner).0.ends_with('*') {
        true => declaration(inner, qualifier),
        false => format!("{qualifier} {inner}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_cpp() {
        let row = pointer(&array("int", Some(3)), '*');
        let function = pointer(&suffixed("float *", PARAMETERS), '*');
        let cases = [
            (array(&array("int", Some(3)), Some(2)), "int[2][3]"),
            (pointer(&row, '*'), "int (**)[3]"),
            (pointer(&array("int *", None), '&'), "int *(&)[]"),
            (pointer(&array(&row, Some(2)), '*'), "int (*(*)[2])[3]"),
            (declaration(&qualified(&row, "const"), "m"), "int (*const m)[3]"),
            (declaration(&array(&function, Some(4)), "table"), "float *(*table[4])(…)"),
            (pointer("(anonymous)", '*'), "(anonymous) *"),
            (array("Cell<int[3]>", Some(2)), "Cell<int[3]>[2]"),
        ];
        for (found, expected) in cases {
            assert_eq!(found, expected);
        }
    }
}
