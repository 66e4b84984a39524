//! What the extension offers to run in a source file, before any session has begun.

use serde_json::{Value, json};
use warpdbg_source::{KernelHead, Outline};

/// The elements of a suggested buffer. That leaves room for a square of the default block's side.
const SUGGESTED_ELEMENTS: u32 = 1024;

/// Returns an argument that the user can start from.
fn suggestion(parameter: &str) -> String {
    let has =
        |word| parameter.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == word);
    let is_real = ["float", "double", "half", "__half"].into_iter().any(has);
    match (parameter.contains(['*', '[']), has("const"), is_real) {
        (true, true, true) => format!("random:{SUGGESTED_ELEMENTS}"),
        (true, true, false) => format!("count:{SUGGESTED_ELEMENTS}"),
        (true, false, _) => format!("zeros:{SUGGESTED_ELEMENTS}"),
        (false, _, false) if !has("bool") => "32".to_owned(),
        (false, ..) => "1".to_owned(),
    }
}

/// Says whether a source file has a `main`, and lists its kernels.
pub fn outline(text: &str) -> Value {
    let Outline { has_main, kernels } = Outline::of(text);
    let describe = |KernelHead { name, lines, is_template, parameters }: KernelHead| {
        json!({
            "name": name,
            "firstLine": lines.start(),
            "lastLine": lines.end(),
            "isTemplate": is_template,
            "arguments": Vec::from_iter(parameters.iter().map(|it| suggestion(it))),
            "parameters": parameters,
        })
    };
    json!({"hasMain": has_main, "kernels": Vec::from_iter(kernels.into_iter().map(describe))})
}
