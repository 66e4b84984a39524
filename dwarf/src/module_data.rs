//! What the functions of one module share. Each part is decoded on first use.

use crate::cubin::Cubin;
use crate::info::{EntryId, Info, Named};
use crate::lines::LineTable;
use crate::memo::Memo;
use crate::ptx::PtxIndex;
use crate::register_map::RegisterMap;
use crate::scopes::{Placement, ScopeReader};
use crate::source::scanner::scan;
use crate::source::{NameDeclarations, Unit};
use crate::type_table::TypeTable;
use crate::unwind::FrameProgram;
use crate::{Pc, SourceFile, SourceReader, Staleness, names};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tracing::debug;

/// A module's cubin and sources, and the tables that are decoded from them.
pub(crate) struct ModuleData {
    pub cubin: Arc<Cubin>,
    pub sources: SourceReader,
    tables: Tables,
}

#[derive(Default)]
struct Tables {
    lines: OnceLock<LineTable>,
    types: OnceLock<Arc<TypeTable>>,
    ptx: OnceLock<PtxIndex>,
    ptx_lines: OnceLock<LineTable>,
    named_entries: OnceLock<Vec<Named>>,
    names: OnceLock<HashMap<String, bool>>,
    units: Memo<Arc<SourceFile>, Result<Arc<Unit>, Staleness>>,
    register_maps: OnceLock<HashMap<String, usize>>,
    frame_programs: OnceLock<HashMap<u64, usize>>,
    declarations: Memo<(Arc<SourceFile>, String), Option<Arc<NameDeclarations>>>,
}

impl ModuleData {
    /// Wraps a cubin. `lines` replaces its line table, for a module whose code is PTX.
    pub fn new(cubin: Cubin, sources: SourceReader, lines: Option<LineTable>) -> Self {
        let lines = lines.map(OnceLock::from).unwrap_or_default();
        Self { cubin: Arc::new(cubin), sources, tables: Tables { lines, ..Tables::default() } }
    }

    pub fn lines(&self) -> &LineTable {
        let section = |name| self.cubin.section(name);
        let parse = || LineTable::parse(section(".debug_line"), section(".debug_str"));
        self.tables.lines.get_or_init(parse)
    }

    pub fn types(&self) -> &Arc<TypeTable> {
        self.tables.types.get_or_init(|| TypeTable::new(Info::index(self.cubin.clone())))
    }

    pub fn reader<'a>(&'a self, root: EntryId, placement: &'a dyn Placement) -> ScopeReader<'a> {
        ScopeReader { types: self.types(), lines: self.lines(), root, placement }
    }

    pub fn ptx(&self) -> &PtxIndex {
        self.tables.ptx.get_or_init(|| PtxIndex::new(self.cubin.clone()))
    }

    pub fn ptx_lines(&self) -> &LineTable {
        let parse = || LineTable::parse(self.cubin.section(".nv_debug_line_sass"), &[]);
        self.tables.ptx_lines.get_or_init(parse)
    }

    pub fn register_map(&self, symbol: &str) -> Option<RegisterMap> {
        let section = self.cubin.section(".nv_debug_info_reg_sass");
        let starts = self.tables.register_maps.get_or_init(|| RegisterMap::index(section));
        Some(RegisterMap::parse(section, *starts.get(symbol)?))
    }

    pub fn frame_program(&self, function: Pc) -> Option<FrameProgram> {
        let section = self.cubin.section(".debug_frame");
        let starts = self.tables.frame_programs.get_or_init(|| FrameProgram::index(section));
        FrameProgram::parse(section, *starts.get(&function.0)?)
    }

    fn named_entries(&self) -> &[Named] {
        self.tables.named_entries.get_or_init(|| self.types().info.named_entries())
    }

    /// Maps each unqualified name in the module to whether a function, member or variable has it,
    /// and not only a type.
    pub fn names(&self) -> &HashMap<String, bool> {
        self.tables.names.get_or_init(|| {
            let symbols = self.cubin.functions.iter().map(|symbol| (&symbol.name, true));
            let entries = self.named_entries().iter().map(|entry| (&entry.name, entry.is_value));
            let mut all = HashMap::new();
            for (name, is_value) in entries.chain(symbols) {
                *all.entry(names::plain_name(name)).or_default() |= is_value;
            }
            all
        })
    }

    /// Returns the name and line of each variable that a file declares, apart from generated ones.
    pub fn declarations_in(&self, file: &SourceFile) -> Vec<(&str, u32)> {
        let declaration = |entry: &'_ Named| {
            let (program, number, line) = entry.declared?;
            let is_written = !entry.name.starts_with('_') && entry.name != "this" && line > 0;
            (is_written && *self.lines().file(program, number)? == *file).then_some(line)
        };
        let entries = self.named_entries().iter();
        entries.filter_map(|entry| Some((entry.name.as_str(), declaration(entry)?))).collect()
    }

    pub fn source_unit(&self, file: &Arc<SourceFile>) -> Result<Arc<Unit>, Staleness> {
        self.tables.units.get(file.clone(), || {
            let Some(text) = (self.sources)(file) else {
                debug!(path = %file.path.display(), "the source is missing or has changed");
                return Err(Staleness::NoSource);
            };
            let headers = |name: &str, from: &Path| self.header(name, from);
            let unit = Unit::new(&file.path, &text, &self.types().info.main_files, &headers);
            unit.map(Arc::new).ok_or(Staleness::OpaqueSource)
        })
    }

    /// Finds the declarations of `name` in a file, and in those of its headers that mention it.
    pub fn declarations_of(
        &self,
        file: &Arc<SourceFile>,
        name: &str,
    ) -> Option<Arc<NameDeclarations>> {
        self.tables.declarations.get((file.clone(), name.to_owned()), || {
            let (unit, mut found) = (self.source_unit(file).ok()?, NameDeclarations::default());
            found.add(&unit, &file.name(), name)?;
            let first_word = scan(name).next()?.text;
            let has_name = |text: &str| scan(text).any(|lexeme| lexeme.text == first_word);
            for (path, _) in unit.headers.iter().filter(|(_, text)| has_name(text)) {
                let header = Arc::new(self.file_at(path.clone()));
                found.add(&*self.source_unit(&header).ok()?, &header.name(), name)?;
            }
            Some(Arc::new(found))
        })
    }

    /// Gives a path the size that the compiler recorded for it, if any.
    fn file_at(&self, path: PathBuf) -> SourceFile {
        let size =
            self.lines().all_files().find(|file| file.path == path).and_then(|file| file.size);
        SourceFile { path, size }
    }

    /// Finds a header. The `-I` flags are not known, so it looks beside the user's known files. The
    /// toolkit's own macros have reserved names, and need no reading.
    fn header(&self, name: &str, from: &Path) -> Option<(PathBuf, Arc<str>)> {
        let users_files = self.lines().all_files().filter(|file| !file.is_system_header());
        let others: BTreeSet<_> = users_files.filter_map(|file| file.path.parent()).collect();
        let mut folders = from.parent().into_iter().chain(others);
        folders.find_map(|folder| {
            let file = self.file_at(folder.join(name));
            (self.sources)(&file).map(|text| (file.path, text))
        })
    }
}
