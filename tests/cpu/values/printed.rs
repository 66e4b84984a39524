//! Compares what `print` shows with plain JSON.

use crate::support::*;

/// Returns a variable as plain JSON: a number, a list, an object, a word, or the state of a gap.
pub fn plain(variable: &Value) -> Value {
    let children = variable["children"].as_array().into_iter().flatten();
    let member = |child: &Value| (child["name"].as_str().unwrap().to_owned(), plain(child));
    match (variable.get("display").or(variable.get("value")), variable["state"].as_str()) {
        (_, Some(state @ ("dead" | "unknown"))) => json!(state),
        (Some(value), _) => value
            .as_f64()
            .filter(|it| it.fract() == 0.0)
            .map_or(value.clone(), |it| json!(it as i64)),
        _ if variable.get("length").is_some() => children.map(plain).collect(),
        _ => Value::Object(children.map(member).collect()),
    }
}

/// Checks the values of the expressions that are the keys of `expected`.
pub fn expect_printed(run: impl Fn(&[&str]) -> Run, expected: Value) {
    let texts = Vec::from_iter(expected.as_object().unwrap().keys().map(String::as_str));
    let printed = run(&as_strs(&prints(texts.iter().copied()))).expect_status(0).all("print");
    let values = printed.iter().map(|report| plain(&report["variable"]));
    assert_eq!(Value::from_iter(texts.into_iter().zip(values)), expected);
}
