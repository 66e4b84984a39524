//! The [golden files](crate::support::golden) that need no toolkit.

use crate::support::*;

macro_rules! golden_tests {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            golden::check(stringify!($name), &Shell::without_toolkit());
        }
    )*};
}

golden_tests!(values, threads, faults, hangs, moving, reruns, errors);

#[test]
fn states() {
    let shell = Shell::without_toolkit();
    for kernel in ["inlined", "branches"] {
        let folder = shell.folder().join(kernel);
        std::fs::create_dir(&folder).unwrap();
        crate::answers::unpack(kernel, "G", &folder);
    }
    golden::check("states", &shell);
}

/// Returns the words in backquotes in the first column of the manual's table that has this head.
fn documented(page: &str, head: &str) -> Vec<String> {
    let text = std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    let rows = text.split_once(head).unwrap().1.lines().skip(2).take_while(|row| !row.is_empty());
    let cells = rows.map(|row| row.split('|').nth(1).unwrap());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

#[test]
fn each_documented_kind_has_a_golden_file() {
    let files = golden::path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let json_files = files.filter(|path| path.extension().is_some_and(|end| end == "jsonl"));
    let json: String = json_files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    for (field, page, head) in [
        ("kind", "scripts.md", "| `kind` | Main fields"),
        ("what", "wrong-results.md", "| `what` | Finding"),
        ("what", "hangs.md", "| `what` | They wait for"),
    ] {
        let mut values = documented(page, head);
        assert!(values.len() > 5, "{page} has {values:?}");
        values.retain(|value| !json.contains(&format!(r#""{field}":"{value}""#)));
        assert!(values.is_empty(), "no golden file has the {field} {values:?} of {page}");
    }
}
