//! C++ symbol names.

use cpp_demangle::{DemangleOptions, Symbol};

/// Demangles a symbol to such as `ns::scale<float>`, without its signature. A C name stays.
pub fn short_name(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    demangle(symbol, &options).unwrap_or_else(|| symbol.to_owned())
}

/// Strips a function's signature: `void k<(int)4>(float *) const` becomes `k<(int)4>`.
pub fn without_signature(function: &str) -> &str {
    let (mut start, mut end, mut depth) = (0, function.len(), 0);
    for (at, character) in function.char_indices() {
        let (before, rest) = function.split_at(at);
        match character {
            '(' if depth == 0
                && !before.ends_with("operator")
                && !rest.starts_with("(anonymous") =>
            {
                end = at;
                break;
            }
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth = 0.max(depth - 1),
            ' ' if depth == 0 && !before.ends_with("operator") => start = at + 1,
            _ => {}
        }
    }
    function[start.min(end)..end].trim_start_matches(['*', '&'])
}

/// Strips scopes and template arguments: `ns::Box<int>::scale<float>` becomes `scale`.
pub fn last_word(name: &str) -> &str {
    let plain = without_arguments(name);
    plain.rsplit("::").next().unwrap_or(plain)
}

/// Strips the template arguments at the end of a name.
pub fn without_arguments(name: &str) -> &str {
    &name[..arguments_start(name).unwrap_or(name.len())]
}

/// Splits `ns::Box<a::b>::get` into `ns`, `Box<a::b>` and `get`. Unnamed namespaces are left out,
/// as is the one that nvcc puts around static variables.
pub fn scopes(name: &str) -> Vec<&str> {
    let is_written = |word: &&str| {
        !word.is_empty() && !word.starts_with("_INTERNAL_") && *word != "(anonymous namespace)"
    };
    split_outside_brackets(name, ':').filter(is_written).collect()
}

/// Demangles a type without its scopes, as nvcc names types: `N2ns3BoxIiEE` becomes `Box<int>`.
pub fn type_name(mangled: &str) -> String {
    let full = Symbol::new(mangled).ok().and_then(|symbol| symbol.demangle().ok());
    full.as_deref().and_then(|full| scopes(full).pop()).unwrap_or(mangled).to_owned()
}

/// Returns whether `name` is that of a lambda's type.
pub fn is_closure(name: &str) -> bool {
    scopes(name).last().is_some_and(|last| last.starts_with("{lambda"))
}

/// Demangles a symbol to its last word: that of `ns::Box<int>::scale<float>` becomes `scale`.
pub fn plain_name(symbol: &str) -> String {
    last_word(&short_name(symbol)).to_owned()
}

/// Returns the name to show for a variable's symbol. The optimiser splits a variable of which only
/// fixed parts are used, and such a piece is shown as `(part of NAME)`.
pub fn variable_name(symbol: &str) -> String {
    match symbol.split_once("_$_") {
        Some((whole, _)) => format!("(part of {})", plain_name(whole)),
        None => plain_name(symbol),
    }
}

/// Returns the function that declares a static variable, such as `ns::scale<float>`.
pub fn owning_function(symbol: &str) -> Option<String> {
    let full = demangle(symbol, &DemangleOptions::new()).filter(|_| symbol.starts_with("_ZZ"))?;
    let (function, _) = full.rsplit_once("::")?;
    Some(without_signature(function).to_owned())
}

/// Returns the index of the `<` that opens the template arguments at the end of a name.
fn arguments_start(name: &str) -> Option<usize> {
    let mut depth = 0;
    let mut brackets = name.strip_suffix('>').map(|_| name.rmatch_indices(['<', '>']))?;
    let opening = brackets.find(|(_, bracket)| {
        depth += if *bracket == ">" { 1 } else { -1 };
        depth == 0
    });
    opening.map(|(at, _)| at)
}

/// Returns a name's template arguments: `64` and `Pair<int, int>` for `k<64, Pair<int, int> >`.
pub fn template_arguments(name: &str) -> Vec<&str> {
    let list = arguments_start(name).map_or("", |start| &name[start + 1..name.len() - 1]);
    split_outside_brackets(list, ',').map(str::trim).collect()
}

/// Returns 1 for an opening bracket, -1 for a closing one, and otherwise 0.
fn nesting(character: char) -> i32 {
    i32::from("<({".contains(character)) - i32::from(">)}".contains(character))
}

fn split_outside_brackets(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    text.split(move |character| {
        depth += nesting(character);
        character == separator && depth == 0
    })
}

/// Strips `const` and the like from the end of a method's name.
pub fn without_qualifiers(function: &str) -> &str {
    [" &&", " &", " volatile", " const"].iter().fold(function, |rest, qualifier| {
        rest.strip_suffix(qualifier).filter(|rest| !rest.ends_with("operator")).unwrap_or(rest)
    })
}

/// Splits `Grid::operator()<int> const` into `Grid::` and `operator()<int>`. The second part is empty
/// for a function that is no operator. An operator's brackets need not pair, unlike all others.
pub fn split_operator(function: &str) -> (&str, &str) {
    let function = without_qualifiers(function);
    let is_operator = |&at: &usize| {
        let (before, rest) = function.split_at(at);
        let depth: i32 = before.chars().map(nesting).sum();
        let is_word =
            !rest["operator".len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_');
        depth == 0 && is_word && (before.is_empty() || before.ends_with("::"))
    };
    let start = function.rmatch_indices("operator").map(|(at, _)| at).find(is_operator);
    function.split_at(start.unwrap_or(function.len()))
}

/// Returns the namespaces and classes around a function, outermost first.
pub fn owner(function: &str) -> Vec<&str> {
    let (scope, operator) = split_operator(function);
    let mut all = scopes(scope);
    all.truncate(all.len().saturating_sub(operator.is_empty().into()));
    all
}

/// Returns whether `name` is this symbol, or its C++ name with or without scopes and arguments.
pub fn is_named(symbol: &str, name: &str) -> bool {
    fn words(function: &str) -> Vec<String> {
        let (scope, operator) = split_operator(function);
        let all = scopes(scope).into_iter().chain(Some(operator).filter(|it| !it.is_empty()));
        all.map(|word| word.replace(' ', "")).collect()
    }
    // Most symbols can be ruled out without demangling them.
    let (scope, operator) = split_operator(name);
    if operator.is_empty() && !symbol.contains(last_word(scope).trim_start_matches('~')) {
        return false;
    }
    let is_same = |(known, wanted): (&String, &String)| {
        let are_arguments = |rest: &str| arguments_start(rest) == Some(0);
        known.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || are_arguments(rest))
    };
    let (known, wanted) = (words(&short_name(symbol)), words(name));
    let fits = (1..=known.len()).contains(&wanted.len());
    symbol == name || (fits && known.iter().rev().zip(wanted.iter().rev()).all(is_same))
}

/// Returns the parameter types of a mangled function, as C++ spells them.
pub fn parameter_types(symbol: &str) -> Option<Vec<String>> {
    let signature = demangle(symbol, &DemangleOptions::new().no_return_type())?;
    let list = signature.trim_end_matches(" const").strip_suffix(')')?;
    let (mut types, mut depth, mut end) = (Vec::new(), 0, list.len());
    for (at, character) in list.char_indices().rev() {
        match character {
            ')' | '>' | '}' => depth += 1,
            '(' | ',' if depth == 0 => {
                types.insert(0, list[at + 1..end].trim().to_owned());
                end = at;
                if character == '(' {
                    types.retain(|name| !name.is_empty());
                    return Some(types);
                }
            }
            '(' | '<' | '{' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn demangle(symbol: &str, options: &DemangleOptions) -> Option<String> {
    // The demangler would read a C name such as `f` as the type `float`.
    let symbol = Symbol::new(Some(symbol).filter(|symbol| symbol.starts_with("_Z"))?).ok()?;
    symbol.demangle_with_options(options).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_parameters() {
        assert_eq!(short_name("_Z9propagatePK3NetPfi"), "propagate");
        assert_eq!(short_name("f"), "f");
        let types = parameter_types("_Z1kIiEvPK4PairIT_fEi").unwrap();
        assert_eq!(types, ["Pair<int, float> const*", "int"]);
        assert_eq!(parameter_types("_Z1kv").unwrap(), [""; 0]);
        assert_eq!(parameter_types("k"), None);
    }

    #[test]
    fn a_function_is_named_with_or_without_scopes_and_arguments() {
        for (symbol, names, others) in [
            (
                "_ZN2ns3BoxIiE3getIfEEvv",
                "get, Box::get, ns::Box<int>::get<float>",
                "Box, et, get<int>",
            ),
            ("_ZNK3Box6volumeEv", "volume, Box::volume", "Other::volume, a::Box::volume"),
            ("_ZN5ScopeD1Ev", "~Scope, Scope::~Scope", "Scope"),
            ("_ZNK4GridclEii", "operator(), Grid::operator ()", "operator[], operator"),
            ("_ZlsIiEv3BoxT_", "operator<<, operator<< <int>", "operator<"),
            ("_Zlt3BoxS_", "operator<", "operator<<, operator<="),
            ("_Z9operatorsv", "operators", "operator"),
            ("c_name", "c_name", "name, ::"),
        ] {
            assert_eq!(names.split(", ").find(|name| !is_named(symbol, name)), None, "{symbol}");
            assert_eq!(others.split(", ").find(|name| is_named(symbol, name)), None, "{symbol}");
        }
    }

    #[test]
    fn a_static_variable_names_its_function() {
        for (symbol, function) in [
            ("_ZZ6stagedILi4EEffE5stage", Some("staged<4>")),
            ("_ZZ6blocksPfS_E3buf_0", Some("blocks")),
            ("_ZZ6c_nameE4tile", Some("c_name")),
            ("_ZZN12_GLOBAL__N_13Box3sumEvE4part", Some("(anonymous namespace)::Box::sum")),
            ("_ZZZ1kiENKUlvE_clEvE4tile", Some("k")),
            ("_ZN4wide5tableE", None),
            ("dynamic", None),
        ] {
            assert_eq!(owning_function(symbol).as_deref(), function, "{symbol}");
        }
    }

    #[test]
    fn parentheses_in_a_name_are_no_parameters() {
        for (printed, name) in [
            ("T1 *ns::k<float, (int)3>(const T1 *, int (*)(int))", "ns::k<float, (int)3>"),
            ("void (anonymous namespace)::k(int)", "(anonymous namespace)::k"),
            ("Op::operator()(int) const", "Op::operator()"),
            ("main", "main"),
        ] {
            assert_eq!(without_signature(printed), name);
        }
    }
}
