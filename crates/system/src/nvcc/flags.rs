//! Picks the flags that shape device code out of a recorded nvcc command.

use std::path::Path;
use warpdbg_report::{Refusal, Result};

/// How deep options files may name each other.
const MAX_NESTING: usize = 16;

/// The long and short names of the options that are kept with their values.
const KEPT_WITH_VALUE: [(&str, &str); 16] = [
    ("--include-path", "-I"),
    ("--system-include", "-isystem"),
    ("--pre-include", "-include"),
    ("--define-macro", "-D"),
    ("--undefine-macro", "-U"),
    ("--std", "-std"),
    ("--compiler-bindir", "-ccbin"),
    ("--ftemplate-depth", "-ftemplate-depth"),
    ("--relocatable-device-code", "-rdc"),
    ("--default-stream", "-default-stream"),
    ("--libdevice-directory", "-ldir"),
    ("--target-directory", "-target-dir"),
    ("--ftz", "-ftz"),
    ("--fmad", "-fmad"),
    ("--prec-div", "-prec-div"),
    ("--prec-sqrt", "-prec-sqrt"),
];

/// The long and short names of the options that are kept, and have no value.
const KEPT_ALONE: [(&str, &str); 9] = [
    ("--use_fast_math", "-use_fast_math"),
    ("--expt-relaxed-constexpr", "-expt-relaxed-constexpr"),
    ("--expt-extended-lambda", "-expt-extended-lambda"),
    ("--extended-lambda", "-extended-lambda"),
    ("--no-host-device-initializer-list", "-nohdinitlist"),
    ("--no-host-device-move-forward", "-nohdmoveforward"),
    ("--allow-unsupported-compiler", "-allow-unsupported-compiler"),
    ("--restrict", "-restrict"),
    ("--forward-unknown-to-host-compiler", "-forward-unknown-to-host-compiler"),
];

/// Options for other tools, whose values look like options and must not be taken for nvcc's.
const DROPPED_WITH_VALUE: [(&str, &str); 4] = [
    ("--linker-options", "-Xlinker"),
    ("--ptxas-options", "-Xptxas"),
    ("--nvlink-options", "-Xnvlink"),
    ("--archive-options", "-Xarchive"),
];

const OPTIONS_FILE: (&str, &str) = ("--options-file", "-optf");
const HOST_OPTIONS: (&str, &str) = ("--compiler-options", "-Xcompiler");

/// Returns the value if `word` is this option. The value follows an `=`, is joined to a name such
/// as `-I`, or is the next word.
fn value_of(
    (long, short): (&str, &str),
    word: &str,
    rest: &mut impl Iterator<Item = String>,
) -> Option<String> {
    if word == long || word == short {
        return rest.next();
    }
    let after_equals =
        [long, short].iter().find_map(|name| word.strip_prefix(name)?.strip_prefix('='));
    let can_be_joined = ["-I", "-D", "-U", "-isystem"].contains(&short);
    after_equals.or(word.strip_prefix(short).filter(|_| can_be_joined)).map(str::to_owned)
}

/// Replaces each `@FILE` and `--options-file FILE` by the words in that file.
pub(super) fn expand_options_files(
    words: Vec<String>,
    read: &impl Fn(&Path) -> Result<String>,
    depth: usize,
) -> Result<Vec<String>> {
    let (mut expanded, mut words) = (Vec::new(), words.into_iter());
    while let Some(word) = words.next() {
        let names = match (word.strip_prefix('@'), value_of(OPTIONS_FILE, &word, &mut words)) {
            (Some(name), _) => vec![name.to_owned()],
            (_, Some(list)) => list.split(',').map(str::to_owned).collect(),
            _ => {
                expanded.push(word);
                continue;
            }
        };
        for name in names {
            if depth == MAX_NESTING {
                return Err(Refusal::RecursiveOptions(name).into());
            }
            let inner = shlex::split(&read(Path::new(&name))?.replace('\r', ""))
                .ok_or(Refusal::UnclosedQuote(name))?;
            expanded.extend(expand_options_files(inner, read, depth + 1)?);
        }
    }
    Ok(expanded)
}

/// Returns the flags that shape device code. The others are for the linker or the optimiser, or
/// say what to write and where.
pub(super) fn device_flags(words: Vec<String>) -> Vec<String> {
    let (mut kept, mut words) = (Vec::new(), words.into_iter());
    let mut host_options = Vec::new();
    while let Some(word) = words.next() {
        let mut with_value = |names: &[(&'static str, &str)]| {
            names.iter().find_map(|name| Some((name.0, value_of(*name, &word, &mut words)?)))
        };
        if let Some((name, value)) = with_value(&KEPT_WITH_VALUE) {
            kept.extend([name.to_owned(), value]);
        } else if let Some((_, list)) = with_value(&[HOST_OPTIONS]) {
            host_options.extend(list.split([',', ' ']).map(str::to_owned));
        } else if with_value(&DROPPED_WITH_VALUE).is_some() {
            continue;
        } else if KEPT_ALONE.iter().any(|(long, short)| word == *long || word == *short) {
            kept.push(word);
        } else if word == "--device-c" || word == "-dc" {
            kept.push("--relocatable-device-code=true".to_owned());
        } else {
            // nvcc passes on what it does not know, if it is told to.
            host_options.push(word);
        }
    }
    kept.extend(preprocessor_flags(host_options).map(|flag| format!("-Xcompiler={flag}")));
    kept
}

/// Returns those of the host compiler's options that reach device code, which it preprocesses.
fn preprocessor_flags(words: Vec<String>) -> impl Iterator<Item = String> {
    const WITH_VALUE: [&str; 8] =
        ["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros"];
    const ALONE: [&str; 3] = ["-fopenmp", "-funsigned-char", "-fsigned-char"];
    let mut words = words.into_iter().filter(|word| !word.is_empty());
    std::iter::from_fn(move || {
        loop {
            let word = words.next()?;
            if WITH_VALUE.contains(&&*word) {
                return Some(format!("{word},{}", words.next()?));
            }
            if ALONE.contains(&&*word) || WITH_VALUE.iter().any(|name| word.starts_with(name)) {
                return Some(word);
            }
        }
    })
}
