//! One cubin: its functions, globals and types.

use crate::cubin::{CodeSymbol, Cubin};
use crate::function::Function;
use crate::lifted::Lifted;
use crate::lines::Row;
use crate::module_data::ModuleData;
use crate::sass::Code;
use crate::scopes::{Placement, Variable};
use crate::source::NameDeclarations;
use crate::types::{Kind, Type};
use crate::{Arch, Pc, Result, SourceFile, SourceLine, attributes, names, source};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The alignment of `extern __shared__` arrays.
const DYNAMIC_SHARED_ALIGNMENT: u64 = 16;

/// Gives the text that a file had when it was compiled, if that can be had. Only the source
/// shows the assignments that the compiler dropped.
pub type SourceReader = Arc<dyn Fn(&SourceFile) -> Option<Arc<str>> + Send + Sync>;

/// The debug information and code of one cubin, or of the PTX that the interpreter runs.
pub struct Module {
    pub(crate) data: Arc<ModuleData>,
    /// The PTX, if that is this module's code.
    lifted: Option<Box<Lifted>>,
    functions: Vec<OnceLock<Arc<Function>>>,
    globals: OnceLock<Vec<Arc<Variable>>>,
}

impl Module {
    /// Parses a cubin from disk, or one that the driver has relocated.
    pub fn parse(cubin: &[u8], sources: SourceReader) -> Result<Self> {
        Ok(Self::new(ModuleData::new(Cubin::parse(cubin, &|_| None)?, sources, None), None))
    }

    pub(crate) fn new(data: ModuleData, lifted: Option<Lifted>) -> Self {
        let functions = data.cubin.functions.iter().map(|_| OnceLock::new()).collect();
        Self {
            functions,
            data: Arc::new(data),
            lifted: lifted.map(Box::new),
            globals: OnceLock::new(),
        }
    }

    pub fn arch(&self) -> Arch {
        self.data.cubin.arch
    }

    /// Returns the layout of the PTX that this module stands for, unless it is machine code.
    pub fn ptx_layout(&self) -> Option<&warpdbg_ptx::Layout> {
        Some(&self.lifted.as_ref()?.layout)
    }

    pub fn has_variables(&self) -> bool {
        !self.data.cubin.section(".debug_info").is_empty()
    }

    pub fn has_lines(&self) -> bool {
        self.lifted.is_some() || !self.data.cubin.section(".debug_line").is_empty()
    }

    /// Returns the mangled name and address of each function, without decoding any.
    pub fn symbols(&self) -> impl Iterator<Item = (&str, Pc)> {
        self.data.cubin.functions.iter().map(|symbol| (symbol.name.as_str(), symbol.start))
    }

    /// Returns the symbol and extent of the `__device__` variable at an address of a loaded module.
    pub fn global_symbol_at(&self, address: u64) -> Option<(&str, Range<u64>)> {
        let all = &self.data.cubin.placed_variables;
        let (symbol, addresses) = all.iter().find(|(_, extent)| extent.contains(&address))?;
        Some((symbol, addresses.clone()))
    }

    pub fn function_at(&self, pc: Pc) -> Option<Arc<Function>> {
        let symbols = &self.data.cubin.functions;
        let index = symbols.partition_point(|symbol| symbol.start <= pc).checked_sub(1)?;
        let symbol = Some(&symbols[index]).filter(|symbol| symbol.addresses().contains(&pc.0))?;
        Some(self.functions[index].get_or_init(|| Arc::new(self.decode(symbol))).clone())
    }

    /// Finds functions by symbol, or by C++ name with or without scopes and template arguments.
    pub fn functions_named(&self, name: &str) -> Vec<Arc<Function>> {
        let named = self.symbols().filter(|(symbol, _)| names::is_named(symbol, name));
        named.filter_map(|(_, start)| self.function_at(start)).collect()
    }

    /// Returns every source file that has code.
    pub fn source_files(&self) -> HashSet<Arc<SourceFile>> {
        self.data.lines().all_rows().filter_map(|row| row.file.clone()).collect()
    }

    /// Returns every source file that the debug information names.
    pub fn named_files(&self) -> Vec<Arc<SourceFile>> {
        self.data.lines().all_files().cloned().collect()
    }

    /// Returns where the code of the wanted lines starts.
    pub fn addresses_of(&self, wanted: impl Fn(&SourceLine) -> bool) -> Vec<Pc> {
        let is_wanted = |row: &&Row| row.source().is_some_and(|line| wanted(&line));
        self.data.lines().all_rows().filter(is_wanted).map(|row| Pc(row.address)).collect()
    }

    /// Returns the `__device__`, `__constant__` and `__shared__` variables outside functions.
    pub fn globals(&self) -> &[Arc<Variable>] {
        self.globals.get_or_init(|| {
            let lifted = self.lifted.as_ref().map(|lifted| lifted.placement(None));
            let placement = lifted.as_ref().map_or(&Pc(0) as &dyn Placement, |lifted| lifted);
            let global = |(root, namespace): &(_, String)| {
                self.data.reader(*root, placement).global(namespace).map(Arc::new)
            };
            self.data.types().info.globals.iter().filter_map(global).collect()
        })
    }

    /// Returns every different type of this name. nvcc names types without their scopes, so
    /// `is_wanted` can choose among them by the line that declares each.
    pub fn types_named(
        &self,
        name: &str,
        is_wanted: impl Fn(Option<SourceLine>) -> bool,
    ) -> Vec<Arc<Type>> {
        let info = &self.data.types().info;
        let declared = |id| self.data.reader(id, &Pc(0)).declared(&info.entry(id)?);
        let ids =
            info.named_types.get(name).into_iter().flatten().filter(|&&id| is_wanted(declared(id)));
        let mut distinct = Vec::<Arc<Type>>::new();
        for ty in ids.map(|&id| self.data.types().get(Some(id))) {
            if !distinct.iter().any(|known| known.has_layout_of(&ty)) {
                distinct.push(ty);
            }
        }
        distinct
    }

    /// Returns every class of this name, with any template arguments.
    pub fn classes_named(&self, name: &str) -> Vec<Arc<Type>> {
        let types = self.data.types();
        let named =
            types.info.named_types.iter().filter(|(full, _)| names::last_word(full) == name);
        let all = named.flat_map(|(_, ids)| ids).map(|&id| types.get(Some(id)));
        all.filter(|ty| ty.class_name() == name).collect()
    }

    /// Returns the classes that a complete object may have if it holds this pointer to a virtual
    /// table. Empty for the tables that constructors and destructors of bases use.
    pub fn classes_with_table<'a>(&'a self, pointer: u64) -> Vec<Arc<Type>> {
        // The pointer lies past the table's first entries, and may be its very end.
        let class_of = |table: &'a Arc<Variable>| {
            let offset = pointer.checked_sub(table.static_address()?)?;
            let class = table.name.strip_prefix("vtable for ")?;
            names::scopes(class).pop().filter(|_| (1..=table.ty.size).contains(&offset))
        };
        let Some(class) = self.globals().iter().find_map(class_of) else { return Vec::new() };
        let mut found = self.classes_named(names::last_word(class));
        let is_spelled_alike = |ty: &Arc<Type>| ty.name.replace(' ', "") == class.replace(' ', "");
        if found.iter().any(is_spelled_alike) {
            found.retain(is_spelled_alike);
        }
        found
    }

    /// Returns what a file and its headers declare under a name, if the file is unchanged.
    pub fn declarations_of(
        &self,
        file: &Arc<SourceFile>,
        name: &str,
    ) -> Option<Arc<NameDeclarations>> {
        self.data.declarations_of(file, name)
    }

    /// Returns the names of each structured binding on a line, if its file is unchanged.
    pub fn structured_bindings(&self, at: &SourceLine) -> Option<Vec<Vec<String>>> {
        Some(source::structured_bindings(&*self.data.source_unit(&at.file).ok()?, at.line))
    }

    /// Returns every enumeration that has an enumerator of this name, with its value.
    pub fn enumerators_named(&self, name: &str) -> Vec<(Arc<Type>, i64)> {
        let types = self.data.types();
        let enumerator = |ty: Arc<Type>| {
            let Kind::Enum { values, .. } = &ty.kind else { return None };
            Some((ty.clone(), values.iter().find(|(known, _)| known == name)?.1))
        };
        types.info.enumerations.iter().filter_map(|&id| enumerator(types.get(Some(id)))).collect()
    }

    /// Returns a source file's modification time as it was compiled, in seconds since 1970.
    pub fn source_modified(&self, file: &SourceFile) -> Option<u64> {
        self.data.lines().modified.get(file).copied()
    }

    /// Returns a line on which `text` lacks the variable that `file` declared there.
    pub fn source_mismatch(&self, file: &SourceFile, text: &str) -> Option<u32> {
        source::first_missing(text, &self.data.declarations_in(file))
    }

    fn decode(&self, symbol: &CodeSymbol) -> Function {
        if let Some(function) =
            self.lifted.as_ref().and_then(|lifted| lifted.function(&self.data, symbol))
        {
            return function;
        }
        let (data, cubin) = (&self.data, &self.data.cubin);
        let entry = data.types().info.functions.get(&symbol.start.0);
        let static_shared = cubin.section_size(&format!(".nv.shared.{}", symbol.name));
        let attributes = cubin.section(&format!(".nv.info.{}", symbol.name));
        Function {
            name: names::short_name(&symbol.name).into(),
            symbol: symbol.name.clone(),
            start: symbol.start,
            is_kernel: symbol.is_kernel,
            subroutines: symbol.subroutines.clone(),
            code: Code::decode(cubin.code(symbol), cubin.arch, attributes::jump_tables(attributes)),
            parameters: attributes::parameters(attributes).unwrap_or_default(),
            dynamic_shared_start: static_shared
                .and_then(|size| size.checked_next_multiple_of(DYNAMIC_SHARED_ALIGNMENT)),
            rows: data.lines().rows(&symbol.addresses()).to_vec(),
            scopes: entry
                .map(|&root| data.reader(root, &symbol.start).function())
                .unwrap_or_default(),
            register_map: data.register_map(&symbol.name).unwrap_or_default(),
            frame_program: data.frame_program(symbol.start),
            data: self.data.clone(),
            statements: None,
            caches: Default::default(),
        }
    }
}
