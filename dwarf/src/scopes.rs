//! A function's blocks, inlined calls and variables.

use crate::info::{Entry, EntryId, RawLocation};
use crate::lines::LineTable;
use crate::location::{Location, address_space};
use crate::type_table::TypeTable;
use crate::types::{Kind, Type};
use crate::{Pc, SourceLine, Space, names};
use gimli::{DwAt, constants as dw};
use std::ops::Range;
use std::sync::Arc;

/// A parameter, local variable or global, as the debug information describes it.
#[derive(Debug)]
pub struct Variable {
    pub name: String,
    pub ty: Arc<Type>,
    pub declared: Option<SourceLine>,
    pub is_parameter: bool,
    /// The variable's index in its function, or `None` for a global.
    pub(crate) id: Option<usize>,
    pub(crate) scope: usize,
    pub(crate) space: Option<Space>,
    pub(crate) locations: Locations,
    /// Whether nothing can assign to the variable after its declaration.
    pub(crate) is_const: bool,
}

impl Variable {
    /// Returns the index of the block that declares this variable.
    pub fn scope(&self) -> usize {
        self.scope
    }

    /// Returns this variable's address, if it has a fixed one for the whole launch.
    pub(crate) fn static_address(&self) -> Option<u64> {
        match self.locations {
            Locations::Everywhere(Location::Static { address, .. }) => Some(address),
            _ => None,
        }
    }

    /// Returns false if this variable stays at one place in memory, or is a constant.
    pub(crate) fn can_move(&self) -> bool {
        match self.locations {
            Locations::Everywhere(Location::Static { .. }) => self.is_parameter,
            Locations::Everywhere(Location::Constant(_)) => !self.is_const,
            Locations::Everywhere(Location::Frame { .. } | Location::Nowhere) => false,
            Locations::Everywhere(Location::Unsupported) => false,
            _ => true,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Locations {
    Everywhere(Location),
    /// A location for each range of offsets in the function.
    Listed(Vec<(Range<u32>, Location)>),
}

impl Locations {
    /// Returns what the DWARF lists for an offset, with no regard to control flow.
    pub fn at(&self, offset: u32) -> Option<&Location> {
        match self {
            Self::Everywhere(location) => Some(location),
            Self::Listed(list) => list.iter().find(|(at, _)| at.contains(&offset)).map(|(_, l)| l),
        }
    }

    pub fn all(&self) -> Vec<&Location> {
        match self {
            Self::Everywhere(location) => vec![location],
            Self::Listed(list) => list.iter().map(|(_, location)| location).collect(),
        }
    }
}

/// A function's body, a block or an inlined call.
#[derive(Debug)]
pub(crate) struct Scope {
    pub ranges: Vec<Range<u32>>,
    /// The inlined call, if this scope is the body of one.
    pub inlined: Option<Inlined>,
    /// How many inlined calls this scope lies in, counting itself.
    pub inline_depth: usize,
    /// Where the function is defined, if this scope is a function or an inlined call.
    pub defined: Option<SourceLine>,
    pub variables: Range<usize>,
    children: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Inlined {
    pub function: Arc<str>,
    pub call: Option<SourceLine>,
}

impl Scope {
    pub fn contains(&self, offset: u32) -> bool {
        self.ranges.iter().any(|range| range.contains(&offset))
    }

    fn size(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }
}

/// The types that a function takes and gives.
#[derive(Debug, Clone)]
pub struct Signature {
    /// The class of `this`, if the function is a method.
    pub object: Option<Arc<Type>>,
    pub parameters: Vec<Arc<Type>>,
    /// This is `void` also for a class that is returned through a hidden pointer.
    pub result: Arc<Type>,
}

/// A function's scopes, of which the first is the function itself. Without `-G` there are none.
#[derive(Debug, Default)]
pub(crate) struct Scopes {
    pub scopes: Vec<Scope>,
    pub variables: Vec<Arc<Variable>>,
    pub signature: Option<Signature>,
}

impl Scopes {
    /// Returns the scopes around `offset`, outermost first.
    pub fn chain(&self, offset: u32) -> Vec<&Scope> {
        let inner = |scope: &&Scope| {
            let children = scope.children.iter().map(|&child| &self.scopes[child]);
            // DWARF 2 gives a scattered scope as one range, which can cover its siblings.
            children.filter(|child| child.contains(offset)).min_by_key(|child| child.size())
        };
        std::iter::successors(self.scopes.first(), inner).collect()
    }
}

/// Reads the entries of one function, or one global.
pub(crate) struct ScopeReader<'a> {
    pub types: &'a Arc<TypeTable>,
    pub lines: &'a LineTable,
    pub root: EntryId,
    pub placement: &'a dyn Placement,
}

/// Maps the addresses in debug information to those of the code that runs.
pub(crate) trait Placement {
    /// Returns the offset of a code address within its function.
    fn offset(&self, address: u64) -> u32;

    /// Adjusts the location of a variable that was declared in `space`.
    fn location(&self, location: Location, _space: Option<Space>) -> Location {
        location
    }
}

/// The placement of machine code that starts at this address.
impl Placement for Pc {
    fn offset(&self, address: u64) -> u32 {
        address.saturating_sub(self.0).min(u32::MAX.into()) as u32
    }
}

impl ScopeReader<'_> {
    pub fn function(&self) -> Scopes {
        let mut scopes = Scopes::default();
        if let Some(entry) = self.types.info.tree(self.root) {
            self.add_scope(&entry, 0, &mut scopes);
            let origin = entry.origin.and_then(|origin| self.types.info.tree(origin));
            scopes.signature = Some(self.signature(origin.as_ref().unwrap_or(&entry)));
        }
        scopes
    }

    fn signature(&self, function: &Entry) -> Signature {
        let (mut object, mut parameters) = (None, Vec::new());
        for parameter in function.children.iter().filter(|it| it.is(dw::DW_TAG_formal_parameter)) {
            let ty = self.types.get(parameter.ty);
            match (&ty.kind, parameter.name.as_deref()) {
                (Kind::Pointer(to), Some("this")) => object = Some(to.target()),
                _ => parameters.push(ty),
            }
        }
        Signature { object, parameters, result: self.types.get(function.ty) }
    }

    /// Reads a global. `namespace` ends in `::`, unless it is empty.
    pub fn global(&self, namespace: &str) -> Option<Variable> {
        let has_value = |entry: &Entry| {
            entry.location.is_some() || entry.number(dw::DW_AT_const_value).is_some()
        };
        let mut variable =
            self.variable(&self.types.info.entry(self.root).filter(has_value)?, None, 0)?;
        if !variable.name.contains("::") {
            variable.name.insert_str(0, namespace);
        }
        Some(variable)
    }

    fn add_scope(&self, entry: &Entry, inline_depth: usize, all: &mut Scopes) -> usize {
        let (index, first) = (all.scopes.len(), all.variables.len());
        let passed_by_address = self.passed_by_address(entry).unwrap_or_default();
        let tags =
            [dw::DW_TAG_variable, dw::DW_TAG_formal_parameter, dw::DW_TAG_template_value_parameter];
        for child in entry.children.iter().filter(|child| tags.iter().any(|&tag| child.is(tag))) {
            let Some(mut variable) = self.variable(child, Some(all.variables.len()), index) else {
                continue;
            };
            if let Kind::Pointer(pointer) = &variable.ty.kind
                && variable.is_parameter
                && passed_by_address.contains(&variable.name)
            {
                variable.ty =
                    Type::new(&pointer.target().name, 8, Kind::Reference(pointer.clone()));
                variable.is_const = true;
            }
            all.variables.push(Arc::new(variable));
        }
        all.scopes.push(Scope {
            ranges: entry.ranges.iter().map(|range| self.offsets(range)).collect(),
            inlined: entry.is(dw::DW_TAG_inlined_subroutine).then(|| Inlined {
                function: self.function_name(entry).into(),
                call: self.source(self.root, entry, dw::DW_AT_call_file, dw::DW_AT_call_line),
            }),
            inline_depth,
            defined: self.declared(entry),
            variables: first..all.variables.len(),
            children: Vec::new(),
        });
        for child in &entry.children {
            if child.is(dw::DW_TAG_lexical_block) || child.is(dw::DW_TAG_inlined_subroutine) {
                let depth = inline_depth + usize::from(child.is(dw::DW_TAG_inlined_subroutine));
                let child = self.add_scope(child, depth, all);
                all.scopes[index].children.push(child);
            }
        }
        index
    }

    /// Returns the parameters that are declared by value, but that nvcc describes as pointers. That
    /// happens to a class with its own copy constructor, which is passed by address.
    fn passed_by_address(&self, function: &Entry) -> Option<Vec<String>> {
        let origin = function.origin.and_then(|origin| self.types.info.tree(origin));
        let function = origin.as_ref().unwrap_or(function);
        let declared = names::parameter_types(function.linkage_name.as_ref()?)?;
        let described =
            function.children.iter().filter(|child| child.is(dw::DW_TAG_formal_parameter));
        // `this` and the other hidden parameters come first.
        let pairs = described.rev().zip(declared.iter().rev()).filter(|(parameter, declared)| {
            let Kind::Pointer(pointer) = &self.types.get(parameter.ty).kind else { return false };
            names::last_word(declared) == pointer.target().class_name()
        });
        let names = pairs.filter_map(|(parameter, _)| parameter.name.clone());
        Some(names.filter(|name| name != "this").collect())
    }

    fn offsets(&self, range: &Range<u64>) -> Range<u32> {
        self.placement.offset(range.start)..self.placement.offset(range.end)
    }

    /// Returns the entries that `entry` takes its name and type from, nearest first.
    fn origins(&self, entry: &Entry) -> Vec<(EntryId, Entry)> {
        let load = |id: Option<EntryId>| Some((id?, self.types.info.entry(id?)?));
        std::iter::successors(load(entry.origin), |(_, entry)| load(entry.origin)).take(4).collect()
    }

    fn function_name(&self, call: &Entry) -> String {
        let origins = self.origins(call);
        let linkage = origins.iter().find_map(|(_, entry)| entry.linkage_name.as_deref());
        let plain = || origins.iter().find_map(|(_, entry)| entry.name.as_deref());
        names::short_name(linkage.or_else(plain).unwrap_or("??"))
    }

    fn source(&self, id: EntryId, entry: &Entry, file: DwAt, line: DwAt) -> Option<SourceLine> {
        let file = self.lines.file(self.types.info.line_program(id), entry.number(file)?)?;
        Some(SourceLine { file, line: entry.number(line)? as u32 })
    }

    /// Returns the line on which an entry is declared.
    pub fn declared(&self, entry: &Entry) -> Option<SourceLine> {
        let line_of =
            |id, entry: &Entry| self.source(id, entry, dw::DW_AT_decl_file, dw::DW_AT_decl_line);
        line_of(self.root, entry)
            .or_else(|| self.origins(entry).iter().find_map(|(id, e)| line_of(*id, e)))
    }

    fn variable(&self, entry: &Entry, id: Option<usize>, scope: usize) -> Option<Variable> {
        let origins = self.origins(entry);
        let chain = std::iter::once(entry).chain(origins.iter().map(|(_, origin)| origin));
        let name = chain.clone().find_map(|entry| entry.name.as_deref())?;
        let ty = chain.clone().find_map(|entry| entry.ty);
        let constant = chain.clone().find_map(|entry| entry.number(dw::DW_AT_const_value));
        let space = entry.number(dw::DW_AT_address_class).and_then(address_space);
        let parse = |bytes| self.placement.location(Location::parse(bytes), space);
        let locations = match &entry.location {
            Some(RawLocation::Expression(bytes)) => Locations::Everywhere(parse(bytes)),
            Some(RawLocation::List(list)) => Locations::Listed(
                list.iter().map(|(at, bytes)| (self.offsets(at), parse(bytes))).collect(),
            ),
            // A static variable exists, whether or not its place is told.
            None if constant.is_none() && entry.linkage_name.is_some() => {
                Locations::Everywhere(Location::Unsupported)
            }
            None => Locations::Everywhere(constant.map_or(Location::Nowhere, Location::Constant)),
        };
        Some(Variable {
            name: names::short_name(name),
            ty: self.types.get(ty),
            declared: self.declared(entry),
            is_parameter: entry.is(dw::DW_TAG_formal_parameter),
            id,
            scope,
            space,
            locations,
            is_const: name == "this"
                || entry.is(dw::DW_TAG_template_value_parameter)
                || self.types.is_const(ty),
        })
    }
}
