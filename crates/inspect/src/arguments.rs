//! A kernel's arguments, which even an optimised build keeps in constant memory. The cubin has
//! their offsets and sizes, the mangled name their types, and the host program their names.

use crate::parts::{Part, part_at};
use crate::reader::{RAW_BYTE, ReadLimits};
use crate::value::{Storage, Value};
use crate::{MemoryMap, Region, Thread};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use warpdbg_cuda::{NamedParameter, Space};
use warpdbg_dwarf::elf::Elf;
use warpdbg_dwarf::{Function, host};
use warpdbg_ptx::syntax::{Class, Format};
use warpdbg_report::Variable;
use warpdbg_source::types::{Kind, Type};
use warpdbg_source::{self as source, names};
use warpdbg_system::files;
use warpdbg_target::Sources;

/// The type of a C function's parameter, of which its name says nothing.
const UNTYPED: &str = "(raw bytes)";
/// The type of an integer that is known only from PTX, which has no signs.
const SIGNLESS: &str = "(integer)";

/// Finds and caches the names and types of the parameters of kernels without debug information.
pub struct ArgumentNames {
    pub(crate) sources: Arc<Sources>,
    /// The program and its libraries.
    programs: RefCell<Vec<PathBuf>>,
    known: RefCell<HashMap<String, Rc<Signature>>>,
}

/// What the host program or the source says of a kernel's parameters.
#[derive(Default)]
struct Signature {
    names: Vec<Option<String>>,
    host: Option<host::Parameters>,
    /// The parameters' types, where neither the mangled name nor the host program has those.
    inferred: Vec<Option<Arc<Type>>>,
}

impl Signature {
    /// Returns what Triton has said of a kernel's parameters, if that fits the kernel's code.
    fn described(parameters: &[NamedParameter], kernel: &Function) -> Option<Rc<Self>> {
        let typed = |(named, actual): (&NamedParameter, &warpdbg_dwarf::Parameter)| {
            Type::spelled(named.type_name.as_ref()?).filter(|ty| ty.size == actual.size)
        };
        let names = parameters.iter().map(|it| Some(it.name.clone())).collect();
        let inferred = parameters.iter().zip(&kernel.parameters).map(typed).collect();
        let fits = parameters.len() == kernel.parameters.len();
        fits.then(|| Rc::new(Self { names, host: None, inferred }))
    }
}

impl ArgumentNames {
    pub fn new(sources: Arc<Sources>, executable: Option<PathBuf>) -> Self {
        let programs = RefCell::new(executable.into_iter().collect());
        Self { sources, programs, known: RefCell::default() }
    }

    /// Looks in these programs and libraries from now on.
    pub fn look_in(&self, programs: Vec<PathBuf>) {
        if self.programs.replace(programs) != *self.programs.borrow() {
            self.known.take();
        }
    }

    pub fn programs(&self) -> Vec<PathBuf> {
        self.programs.borrow().clone()
    }

    fn of(&self, kernel: &Function) -> Rc<Signature> {
        let find = || {
            let host = self.in_host_programs(kernel);
            // nvcc's own stubs call them __cuda_0 or __par0.
            let users_name =
                |name: &str| (!name.is_empty() && !name.starts_with("__")).then(|| name.to_owned());
            let in_host = host.iter().flat_map(|host| host.iter());
            let mut names: Vec<_> = in_host.map(|(name, _)| users_name(name)).collect();
            if names.iter().all(Option::is_none) {
                let written =
                    self.in_source(kernel).filter(|all| all.len() == kernel.parameters.len());
                names = written.unwrap_or_default();
            }
            let is_untyped = host.is_none() && names::parameter_types(&kernel.symbol).is_none();
            let inferred = if is_untyped { self.infer_types(kernel) } else { Vec::new() };
            Rc::new(Signature { names, inferred, host })
        };
        self.known.borrow_mut().entry(kernel.symbol.clone()).or_insert_with(find).clone()
    }

    /// Returns the types of a C function's parameters, from its source or else from its PTX.
    fn infer_types(&self, kernel: &Function) -> Vec<Option<Arc<Type>>> {
        let written =
            self.types_in_source(kernel).filter(|all| all.len() == kernel.parameters.len());
        let infer = |(index, parameter): (usize, &warpdbg_dwarf::Parameter)| {
            let declared = written.as_ref().and_then(|all| Type::spelled(all[index].as_ref()?));
            let pointer = || Type::pointer_to(Type::void(), Space::Generic);
            let known = declared.filter(|ty| ty.size == parameter.size);
            known.or_else(|| kernel.takes_pointer(index).then(pointer)).or_else(|| {
                let ty = kernel.parameter_type(index).filter(|ty| ty.bytes() == parameter.size)?;
                let signless = || Type::new(SIGNLESS, ty.bytes(), Kind::Integer { signed: true });
                match (ty.class, ty.bits) {
                    (Class::Float(Format::Single), 32) => Type::spelled("float"),
                    (Class::Float(Format::Double), 64) => Type::spelled("double"),
                    (_, 32) if kernel.takes_float(index) => Type::spelled("float"),
                    (Class::Signed | Class::Unsigned, 32 | 64) => Some(signless()),
                    _ => None,
                }
            })
        };
        kernel.parameters.iter().enumerate().map(infer).collect()
    }

    fn types_in_source(&self, kernel: &Function) -> Option<Vec<Option<String>>> {
        let start = kernel.frames(0)[0].line.clone()?;
        let source = self.sources.find_trusted(&start.file)?;
        source::parameter_types(&source.text, start.line, names::last_word(&kernel.name))
    }

    fn in_host_programs(&self, kernel: &Function) -> Option<host::Parameters> {
        // A stub of other sizes is from another build.
        let fits = |found: &host::Parameters| {
            found.iter().map(|(_, ty)| ty.size).eq(kernel.parameters.iter().map(|p| p.size))
        };
        self.programs.borrow().iter().find_map(|path| {
            let file = files::map(path).ok()?;
            let file = Some((*file).as_ref())
                .filter(|f| Elf::parse(f).is_ok_and(|e| !e.named(".nv_fatbin").is_empty()))?;
            host::Parameters::of(file, &kernel.symbol).filter(fits)
        })
    }

    fn in_source(&self, kernel: &Function) -> Option<Vec<Option<String>>> {
        let start = kernel.frames(0)[0].line.clone()?;
        let source = self.sources.find_unchanged(&start.file)?;
        if start.file.path.extension().is_some_and(|ending| ending == "py") {
            // Triton adds two of its own. It drops a parameter whose value is 1, and then none
            // fits.
            let names = source::triton_parameter_names(&source.text, start.line, &kernel.name)?;
            return Some(names.into_iter().map(Some).chain([None, None]).collect());
        }
        source::parameter_names(&source.text, start.line, names::last_word(&kernel.name))
    }
}

/// Returns the type with this name, or an array of bytes if it is not known.
fn type_named(name: &str, size: u64) -> Arc<Type> {
    let byte = || Type::new(RAW_BYTE, 1, Kind::Integer { signed: false });
    let known = Type::spelled(name).filter(|known| known.size == size);
    Type::new(name, size, known.unwrap_or_else(|| Type::array_of(byte(), Some(size))).kind.clone())
}

pub(crate) fn argument_values(thread: &Thread<'_>) -> Vec<(String, Value)> {
    let Some(kernel) = thread.kernel().map(|code| &code.function) else { return Vec::new() };
    let frames = kernel.frames(0);
    let mut declared: Vec<_> =
        frames[0].variables.iter().filter(|variable| variable.is_parameter).collect();
    // A parameter without a name has no entry, and the others could then be mistaken for it.
    let complete = declared.len() == kernel.parameters.len();
    declared.retain(|_| complete);
    let types = names::parameter_types(&kernel.symbol)
        .filter(|types| types.len() == kernel.parameters.len());
    let known_names = thread.argument_names.filter(|_| !complete);
    let description = (!complete && types.is_none()).then(|| thread.launch_description()).flatten();
    let described = description.and_then(|it| Signature::described(&it.parameters, kernel));
    let signature = described.or_else(|| known_names.map(|it| it.of(kernel))).unwrap_or_default();
    let argument = |(index, parameter): (usize, &warpdbg_dwarf::Parameter)| {
        let (name, ty) = match declared.get(index) {
            Some(variable) => (variable.name.clone(), variable.ty.clone()),
            None => {
                let type_name = types.as_ref().map_or(UNTYPED, |types| &types[index]);
                let name = signature.names.get(index).cloned().flatten();
                let mut ty = type_named(type_name, parameter.size);
                let has_top_bit = || {
                    let last = parameter.address + parameter.size.saturating_sub(1);
                    thread.memory(Space::Parameter, last, 1).map_or(true, |byte| byte[0] >= 0x80)
                };
                // With its top bit set, an integer of unknown sign could be either of two numbers.
                if let Some(Some(inferred)) = signature.inferred.get(index)
                    && !(inferred.name == SIGNLESS && has_top_bit())
                {
                    ty = inferred.clone();
                }
                if let Some((_, full)) =
                    signature.host.as_ref().and_then(|host| host.iter().nth(index))
                    && !matches!(full.kind, Kind::Unsupported)
                {
                    let name = if types.is_some() { type_name } else { &full.name };
                    ty = Type::new(name, full.size, full.kind.clone());
                }
                (name.unwrap_or_else(|| format!("arg{index}")), ty)
            }
        };
        (name, Value::new(ty, Storage::Memory(Space::Parameter, parameter.address)))
    };
    kernel.parameters.iter().enumerate().map(argument).collect()
}

/// Returns an argument by its name, or as `arg0`, `arg1` and so on.
pub(crate) fn argument_value(thread: &Thread<'_>, name: &str) -> Option<Value> {
    let mut all = argument_values(thread).into_iter().enumerate();
    all.find(|(index, (known, _))| known == name || name == format!("arg{index}"))
        .map(|(_, (_, value))| value)
}

/// Returns the argument, or the part of one, that has these bytes of parameter memory.
pub(crate) fn argument_at(thread: &Thread<'_>, address: u64, size: u64) -> Option<Part> {
    argument_values(thread).into_iter().find_map(|(name, value)| {
        let Storage::Memory(_, start) = value.storage else { return None };
        part_at(name, &value.ty, address.checked_sub(start)?, size)
    })
}

/// Returns the kernel's arguments as they were at launch.
pub fn kernel_arguments(thread: &Thread<'_>) -> Vec<Variable> {
    let Some(frame) = thread.frames().next() else { return Vec::new() };
    let describe = |(name, value): (String, Value)| frame.reader().named(&name, &value);
    argument_values(thread).into_iter().map(describe).collect()
}

/// Returns the pointers among and inside the kernel's arguments, except null ones.
pub fn pointer_arguments(thread: &Thread<'_>) -> MemoryMap {
    let Some(frame) = thread.frames().next() else { return MemoryMap::default() };
    let (mut pending, mut found) = (argument_values(thread), Vec::new());
    let description = thread.launch_description().unwrap_or_default();
    pending.reverse();
    for _ in 0..ReadLimits::NORMAL.total {
        let Some((name, value)) = pending.pop() else { break };
        match &value.ty.kind {
            Kind::Struct(members) => pending.extend(members.iter().rev().map(|member| {
                let is_unnamed = member.is_base || member.name.is_empty();
                let name =
                    if is_unnamed { name.clone() } else { format!("{name}.{}", member.name) };
                (name, value.member(member))
            })),
            Kind::Array { element, count } if element.size >= 8 => {
                let indices = (0..count.unwrap_or(0).min(ReadLimits::NORMAL.elements)).rev();
                let part =
                    |index: u64| value.part(element.clone(), index.wrapping_mul(element.size));
                pending.extend(indices.map(|index| (format!("{name}[{index}]"), part(index))));
            }
            _ => {
                if let Some(target) = frame.follow(&value)
                    && let Storage::Memory(_, address @ 1..) = target.storage
                {
                    let region = Region::pointer(name, address, Some(target.ty));
                    found.push(region.in_tensor(description.tensor_at(address)));
                }
            }
        }
    }
    MemoryMap(found)
}
