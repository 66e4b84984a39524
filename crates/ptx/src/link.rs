//! Links the PTX of sources that were compiled apart, with `-rdc`.
//!
//! Each source is a *unit*. The units' texts are rewritten so that they can be read as one module:
//! private names that clash get a suffix, and files and debug sections are numbered on. No line of
//! a text moves.

use crate::syntax::Module;
use rustc_hash::FxHashSet;

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte)
}

/// Splits text into words and what lies between them.
fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|a, b| is_name_byte(*a) == is_name_byte(*b))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| matches!(byte, b'\n' | 0))
}

/// Returns the names that a text declares with one of these linkages, without parsing it.
fn declared<'a>(text: &'a [u8], linkages: &[&[u8]]) -> FxHashSet<&'a [u8]> {
    let is_name = |word: &&[u8]| {
        (word[0].is_ascii_alphabetic() || b"_$".contains(&word[0]))
            && *word != b"func_retval0"
            && *word != b"managed"
    };
    let declarations = lines(text)
        .filter(|line| linkages.iter().any(|it| line.trim_ascii_start().starts_with(it)));
    declarations.filter_map(|line| pieces(line).find(is_name)).collect()
}

/// Returns the indices of those texts that use what another defines, or define what another uses.
pub fn units_to_link(texts: &[&[u8]]) -> Vec<usize> {
    let used = Vec::from_iter(texts.iter().map(|text| declared(text, &[b".extern"])));
    let defined = Vec::from_iter(
        texts.iter().map(|text| declared(text, &[b".visible", b".weak", b".common"])),
    );
    let [all_used, all_defined] =
        [&used, &defined].map(|sets| FxHashSet::from_iter(sets.iter().flatten().copied()));
    let is_linked =
        |at: &usize| !used[*at].is_disjoint(&all_defined) || !defined[*at].is_disjoint(&all_used);
    (0..texts.len()).filter(is_linked).collect()
}

/// How one unit's text is changed.
struct Renaming<'a> {
    unit: usize,
    clashes: FxHashSet<&'a [u8]>,
    /// The number of source files that earlier units have.
    earlier_files: u32,
}

impl Renaming<'_> {
    fn rewrite(&self, text: &[u8]) -> Vec<u8> {
        let (Self { unit, earlier_files, .. }, mut out) = (self, Vec::with_capacity(text.len()));
        let (mut previous, mut section): (&[u8], Option<&[u8]>) = (b"", None);
        let label =
            |section: &[u8]| format!("$L__start_{}_{unit}", String::from_utf8_lossy(&section[1..]));
        let mut is_quoted = false;
        for piece in pieces(text) {
            let number = || str::from_utf8(piece).ok()?.parse::<u32>().ok();
            match piece {
                _ if !is_name_byte(piece[0]) => {
                    is_quoted ^= piece.iter().filter(|byte| **byte == b'"').count() % 2 == 1;
                    is_quoted &= !piece.contains(&b'\n');
                    let brace = piece.iter().position(|byte| *byte == b'{');
                    match brace.and_then(|at| Some((piece.split_at(at + 1), section.take()?))) {
                        Some(((before, after), name)) => {
                            out.extend([before, label(name).as_bytes(), b":", after].concat())
                        }
                        None => out.extend(piece),
                    }
                    continue;
                }
                _ if is_quoted => out.extend(piece),
                _ if previous == b".section" => out.extend(*section.insert(piece)),
                // A unit's line program is named by the number of files before its own.
                b".debug_line" => out.extend(format!(".debug_line+{earlier_files}").bytes()),
                _ if piece.starts_with(b".debug_") => out.extend(label(piece).bytes()),
                _ if let (b".file" | b".loc" | b"inlined_at", Some(file)) =
                    (previous, number()) =>
                {
                    out.extend(file.saturating_add(*earlier_files).to_string().bytes());
                }
                _ if piece.starts_with(b"$L__") || self.clashes.contains(piece) => {
                    out.extend([piece, format!("${unit}").as_bytes()].concat());
                }
                _ => out.extend(piece),
            }
            previous = piece;
        }
        out
    }
}

/// Returns the names that a module keeps to itself, or else all of its names.
fn names(module: &Module, only_private: bool) -> impl Iterator<Item = &[u8]> {
    let is_private = |linkage: &[String]| {
        !linkage.iter().any(|it| ["visible", "weak", "extern", "common"].contains(&&**it))
    };
    let functions = module.functions.iter().map(|it| (&it.name, &it.linkage));
    let all = functions.chain(module.variables.iter().map(|it| (&it.name, &it.attributes)));
    all.filter(move |(_, linkage)| !only_private || is_private(linkage))
        .map(|(name, _)| name.as_bytes())
}

/// Rewrites the texts of units for [`Module::parse_units`].
pub fn link(texts: &[&[u8]]) -> crate::Result<Vec<Vec<u8>>> {
    let modules =
        texts.iter().map(|text| Module::parse(text)).collect::<crate::Result<Vec<_>>>()?;
    let public = modules.iter().flat_map(|module| {
        let private = FxHashSet::from_iter(names(module, true));
        names(module, false).filter(move |name| !private.contains(name))
    });
    let (mut taken, mut earlier_files, mut linked) =
        (FxHashSet::from_iter(public), 0_u32, Vec::new());
    for (unit, (text, module)) in texts.iter().zip(&modules).enumerate() {
        let clashes = names(module, true).filter(|name| taken.contains(name)).collect();
        linked.push(Renaming { unit, clashes, earlier_files }.rewrite(text));
        taken.extend(names(module, true));
        earlier_files =
            earlier_files.saturating_add(module.files.keys().last().copied().unwrap_or(0));
    }
    Ok(linked)
}
