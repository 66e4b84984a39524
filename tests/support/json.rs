//! Picks values out of JSON reports. A path such as `culprits.0.line` names a field or an item.

use serde_json::Value;

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

/// Returns the value at a path, or `null` if there is none.
fn field(value: &Value, path: &str) -> Value {
    value.pointer(&format!("/{}", path.replace('.', "/"))).cloned().unwrap_or_default()
}

/// Returns a list of the values at these paths, which are separated by spaces.
pub fn fields(value: &Value, paths: &str) -> Value {
    paths.split_whitespace().map(|path| field(value, path)).collect()
}

/// Returns the value at one path in each item of a list.
pub fn column(list: &Value, path: &str) -> Value {
    items(list).iter().map(|item| field(item, path)).collect()
}

/// Returns the [`fields`] of each item of a list.
pub fn rows(list: &Value, paths: &str) -> Value {
    items(list).iter().map(|item| fields(item, paths)).collect()
}

/// Checks a report against an object whose keys are paths.
#[track_caller]
pub fn assert_has(report: &Value, expected: Value) {
    for (path, value) in expected.as_object().unwrap() {
        assert_eq!(&field(report, path), value, "{path} in {report}");
    }
}

/// Checks that some text or JSON holds these words.
#[track_caller]
pub fn assert_says(text: impl std::fmt::Display, words: &str) {
    assert!(text.to_string().contains(words), "no '{words}' in: {text}");
}

/// Returns the item of a list that has this `name`.
#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let item = items(list).iter().find(|item| item["name"] == name);
    item.unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// A variable's value as plain JSON: a number, a list or an object. `null` if it has none.
pub fn plain(variable: &Value) -> Value {
    match variable["children"].as_array() {
        Some(children) if variable.get("length").is_some() => children.iter().map(plain).collect(),
        Some(children) => {
            children.iter().map(|child| (child["name"].as_str().unwrap(), plain(child))).collect()
        }
        // So that 2.0 equals 2.
        None => match variable["value"].as_f64() {
            Some(real) if variable["value"].is_f64() && real.fract() == 0.0 => (real as i64).into(),
            _ => variable["value"].clone(),
        },
    }
}

/// Checks the values in a `locals` report. `null` demands that the variable is dead.
#[track_caller]
pub fn assert_locals(locals: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        let variable = named(&locals["variables"], name);
        assert_eq!(&plain(variable), value, "{name} on line {}: {variable}", locals["line"]);
        assert_eq!(variable["state"] == "dead", value.is_null(), "{variable}");
        assert!(variable.get("maybe_unassigned").is_none(), "{variable}");
    }
}
