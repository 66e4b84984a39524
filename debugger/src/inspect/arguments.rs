//! A kernel's arguments, which even an optimised build keeps in constant memory. The cubin has
//! their offsets and sizes, the mangled name their types, and the host program their names.

use super::describe::Page;
use super::thread::Thread;
use super::value::{Storage, Value};
use crate::files;
use crate::report::Variable;
use crate::sources::Sources;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use warpdbg_dwarf::elf::Elf;
use warpdbg_dwarf::types::{Kind, Type};
use warpdbg_dwarf::{Function, Space, host, names};

/// How many lines a kernel's parameter list may take.
const SIGNATURE_LINES: usize = 60;

pub(crate) struct ArgumentNames {
    sources: Arc<Sources>,
    /// The program and its libraries.
    programs: RefCell<Vec<PathBuf>>,
    known: RefCell<HashMap<String, Vec<String>>>,
}

impl ArgumentNames {
    pub fn new(sources: Arc<Sources>, executable: Option<PathBuf>) -> Self {
        Self {
            sources,
            programs: RefCell::new(executable.into_iter().collect()),
            known: RefCell::default(),
        }
    }

    /// Looks in these programs and libraries from now on.
    pub fn look_in(&self, programs: Vec<PathBuf>) {
        self.programs.replace(programs);
    }

    fn of(&self, kernel: &Function) -> Vec<String> {
        let usable = |names: &Vec<String>| {
            // nvcc's stub for a plain kernel calls them __cuda_0, __cuda_1 and so on.
            names.len() == kernel.parameters.len()
                && names.iter().all(|n| !n.is_empty() && !n.starts_with("__cuda_"))
        };
        let find = || {
            self.in_host_programs(kernel)
                .filter(usable)
                .or_else(|| self.in_source(kernel).filter(usable))
        };
        self.known
            .borrow_mut()
            .entry(kernel.symbol.clone())
            .or_insert_with(|| find().unwrap_or_default())
            .clone()
    }

    fn in_host_programs(&self, kernel: &Function) -> Option<Vec<String>> {
        self.programs.borrow().iter().find_map(|path| {
            let file = files::map(path).ok()?;
            let file = Some((*file).as_ref())
                .filter(|f| Elf::parse(f).is_ok_and(|e| !e.named(".nv_fatbin").is_empty()))?;
            let declarations =
                host::declarations(file, |symbol| symbol == kernel.symbol)?.into_iter();
            Some(declarations.filter(|found| found.is_parameter).map(|found| found.name).collect())
        })
    }

    fn in_source(&self, kernel: &Function) -> Option<Vec<String>> {
        let start = kernel.frames(0)[0].line.clone()?;
        let source = self.sources.find(&start.file).filter(|source| !source.changed)?;
        let lines =
            source.text.lines().skip((start.line as usize).saturating_sub(1)).take(SIGNATURE_LINES);
        let text: Vec<_> = lines.filter_map(|line| line.split("//").next()).collect();
        let name = kernel.name.split('<').next()?.rsplit("::").next()?;
        names_in_signature(&text.join(" "), name)
    }
}

fn names_in_signature(text: &str, function: &str) -> Option<Vec<String>> {
    let list = text.split_once(function)?.1.trim_start().strip_prefix('(')?;
    let (mut names, mut outside_brackets, mut depth) = (Vec::new(), String::new(), 0);
    for character in list.chars() {
        match character {
            ',' | ')' if depth == 0 => {
                let declarator = outside_brackets.split('=').next()?.trim_end();
                let (_, name) = declarator.trim_start().rsplit_once([' ', '*', '&', '\t'])?;
                names.push(name.to_owned());
                outside_brackets.clear();
                if character == ')' {
                    return Some(names);
                }
            }
            '(' | '<' | '[' => depth += 1,
            ')' | '>' | ']' => depth -= 1,
            _ if depth == 0 => outside_brackets.push(character),
            _ => {}
        }
    }
    None
}

/// A type that we do not know shows as its raw words.
fn type_named(name: &str, size: u64) -> Arc<Type> {
    let words: Vec<_> = name
        .split([' ', '*'])
        .filter(|w| !["", "const", "volatile", "restrict"].contains(w))
        .collect();
    let stars = name.rsplit('>').next().unwrap_or(name).matches('*').count();
    let base = Type::builtin(&words.join(" "));
    let kind = if stars > 0 && size == 8 {
        let base = base.unwrap_or_else(Type::void);
        (0..stars).fold(base, |inner, _| Type::pointer_to(inner, Space::Generic)).kind.clone()
    } else if let Some(base) = base.filter(|base| base.size == size) {
        base.kind.clone()
    } else {
        let word = [8, 4, 1].into_iter().find(|word| size.is_multiple_of(*word)).unwrap_or(1);
        let element = Type::integer(word, false);
        if word == size {
            element.kind.clone()
        } else {
            Kind::Array { element, count: Some(size / word) }
        }
    };
    Type::new(name, size, kind)
}

pub(super) fn argument_values(thread: &Thread<'_>) -> Vec<(String, Value)> {
    let Some(kernel) = thread.kernel().map(|code| &code.function) else { return Vec::new() };
    let frames = kernel.frames(0);
    let mut declared: Vec<_> =
        frames[0].variables.iter().filter(|variable| variable.is_parameter).collect();
    // A parameter without a name has no entry, and the others could then be mistaken for it.
    let complete = declared.len() == kernel.parameters.len();
    declared.retain(|_| complete);
    let types = names::parameter_types(&kernel.symbol)
        .filter(|types| types.len() == kernel.parameters.len());
    let names = thread
        .argument_names
        .filter(|_| !complete)
        .map(|names| names.of(kernel))
        .unwrap_or_default();
    let argument = |(index, parameter): (usize, &warpdbg_dwarf::Parameter)| {
        let (name, ty) = match declared.get(index) {
            Some(variable) => (variable.name.clone(), variable.ty.clone()),
            None => {
                let type_name = types.as_ref().map_or("(raw bytes)", |types| &types[index]);
                let name = names.get(index).cloned().unwrap_or_else(|| format!("arg{index}"));
                (name, type_named(type_name, parameter.size))
            }
        };
        (name, Value::new(ty, Storage::Memory(Space::Parameter, parameter.address)))
    };
    kernel.parameters.iter().enumerate().map(argument).collect()
}

/// By its name, or as `arg0`, `arg1` and so on.
pub(super) fn argument_value(thread: &Thread<'_>, name: &str) -> Option<Value> {
    let mut all = argument_values(thread).into_iter().enumerate();
    all.find(|(index, (known, _))| known == name || name == format!("arg{index}"))
        .map(|(_, (_, value))| value)
}

/// The arguments as they were at launch, each with the size of what it points to.
pub(crate) fn kernel_arguments(thread: &Thread<'_>) -> Vec<(Variable, u64)> {
    let Some(frame) = thread.frames().next() else { return Vec::new() };
    let describe = |(name, value): (String, Value)| {
        let stride =
            if let Kind::Pointer(pointer) = &value.ty.kind { pointer.target().size } else { 0 };
        (frame.describer(None, Page::NORMAL).describe(&name, &name, &value), stride)
    };
    argument_values(thread).into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_come_from_the_end_of_each_declarator() {
        let text = "__global__ void k (const float *__restrict__ in, Pair<int, int> p, int v[4], int n = f(1, 2)) {";
        assert_eq!(super::names_in_signature(text, "k").unwrap(), ["in", "p", "v", "n"]);
    }
}
