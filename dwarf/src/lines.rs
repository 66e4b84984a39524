//! Line tables, with NVIDIA's opcodes for inlined calls.

use crate::bytes::{Cursor, Slice, slice, text};
use crate::{Pc, SourceFile, SourceLine, names};
use gimli::{AttributeValue, DebugLine, DebugLineOffset, LineInstruction, LineProgramHeader};
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const OPCODE_INLINED_CALL: u8 = 0x90;

/// A row of a line table. It applies from its address up to the next row's.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub address: u64,
    pub file: Option<Arc<SourceFile>>,
    pub line: u32,
    pub inlined: Option<InlinedCall>,
}

impl Row {
    /// Returns the last of a function's rows that has a line and starts at or before `pc`.
    pub fn at(rows: &[Self], pc: Pc) -> Option<&Self> {
        rows[..rows.partition_point(|row| row.address <= pc.0)].iter().rfind(|row| row.line != 0)
    }

    pub fn source(&self) -> Option<SourceLine> {
        Some(SourceLine { file: self.file.clone()?, line: self.line })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct InlinedCall {
    /// The index of the call site: an earlier row of the same sequence.
    pub call_row: usize,
    pub function: Arc<str>,
}

/// All programs of one line section. Each function is one sequence.
#[derive(Default)]
pub(crate) struct LineTable {
    /// Each function's rows, sorted by the address of the first.
    sequences: Vec<Vec<Row>>,
    /// Each program's files, by the program's offset in the section.
    files: HashMap<usize, Vec<Arc<SourceFile>>>,
    /// When each file was last changed, in seconds since 1970, if the compiler recorded that.
    pub modified: HashMap<Arc<SourceFile>, u64>,
}

impl LineTable {
    /// Makes a table without rows, whose `files` are numbered from 1. `programs` has, for each unit
    /// of linked PTX, the number of files before its own.
    pub fn of_files(
        files: &[Arc<SourceFile>],
        programs: impl Iterator<Item = usize>,
        modified: HashMap<Arc<SourceFile>, u64>,
    ) -> Self {
        let files_of =
            |program: usize| (program, files.get(program..).unwrap_or_default().to_vec());
        Self { sequences: Vec::new(), files: programs.chain([0]).map(files_of).collect(), modified }
    }

    /// Makes a table with this one's files and other functions, which must be in address order.
    pub fn with_sequences(&self, mut sequences: Vec<Vec<Row>>) -> Self {
        sequences.retain(|rows| !rows.is_empty());
        Self { sequences, files: self.files.clone(), modified: self.modified.clone() }
    }

    /// Parses a line section. After damage, it keeps what came before.
    pub fn parse(section: &[u8], strings: &[u8]) -> Self {
        let (mut table, mut offset) = (Self::default(), 0);
        while let Some(length) = table.read_program(section, offset, strings) {
            offset += length;
        }
        table.sequences.sort_by_key(|rows| rows[0].address);
        table
    }

    fn read_program(&mut self, section: &[u8], offset: usize, strings: &[u8]) -> Option<usize> {
        let lines = DebugLine::from(slice(section));
        let mut program = lines.program(DebugLineOffset(offset), 8, None, None).ok()?;
        let header = program.header().clone();
        let files = self.files.entry(offset).insert_entry(read_files(&header)).into_mut();
        let times = files.iter().cloned().zip(header.file_names().iter().map(|f| f.timestamp()));
        self.modified.extend(times.filter(|(_, time)| *time != 0));
        let length = header.unit_length() + usize::from(header.format().initial_length_size());
        let strings = Cursor::at(strings, string_base(section, offset, &header)).0;

        let mut instructions = header.instructions();
        let mut state = gimli::LineRow::new(&header);
        let (mut rows, mut inlined) = (Vec::<Row>::new(), None);
        let mut function_names = HashMap::new();
        while let Ok(Some(instruction)) = instructions.next_instruction(&header) {
            if let LineInstruction::UnknownExtended(opcode, operands) = instruction
                && opcode.0 == OPCODE_INLINED_CALL
            {
                let mut operands = Cursor(operands.slice());
                let (call_row, name) = (operands.uleb()? as usize, operands.uleb()? as usize);
                inlined = (1..=rows.len()).contains(&call_row).then(|| {
                    let function: &mut Arc<str> = function_names.entry(name).or_insert_with(|| {
                        let name = Cursor::at(strings, name).c_string().unwrap_or(b"??");
                        names::short_name(&text(name)).into()
                    });
                    InlinedCall { call_row: call_row - 1, function: function.clone() }
                });
            }
            if !state.execute(instruction, &mut program).ok()? {
                continue;
            }
            if state.end_sequence() {
                self.sequences.extend(Some(std::mem::take(&mut rows)).filter(|r| !r.is_empty()));
                inlined = None;
            } else {
                rows.push(Row {
                    address: state.address(),
                    file: file_at(files, state.file_index()),
                    line: state.line().map_or(0, |line| line.get() as u32),
                    inlined: inlined.clone(),
                });
            }
            state.reset(&header);
        }
        Some(length)
    }

    /// Returns the rows of the function that occupies `addresses`.
    pub fn rows(&self, addresses: &Range<u64>) -> &[Row] {
        let first = self.sequences.partition_point(|rows| rows[0].address < addresses.start);
        let rows = self.sequences.get(first).filter(|rows| rows[0].address < addresses.end);
        rows.map_or(&[], Vec::as_slice)
    }

    pub fn file(&self, program: usize, index: u64) -> Option<Arc<SourceFile>> {
        file_at(self.files.get(&program)?, index)
    }

    pub fn all_files(&self) -> impl Iterator<Item = &Arc<SourceFile>> {
        self.files.values().flatten()
    }

    pub fn all_rows(&self) -> impl Iterator<Item = &Row> {
        self.sequences.iter().flatten()
    }
}

fn file_at(files: &[Arc<SourceFile>], index: u64) -> Option<Arc<SourceFile>> {
    files.get(index.checked_sub(1)? as usize).cloned()
}

fn read_files(header: &LineProgramHeader<Slice<'_>>) -> Vec<Arc<SourceFile>> {
    let string = |value| match value {
        Some(AttributeValue::String(name)) => text(Slice::slice(&name)),
        _ => String::new(),
    };
    let file = |entry: &gimli::FileEntry<_>| SourceFile {
        path: Path::new(&string(entry.directory(header))).join(string(Some(entry.path_name()))),
        size: Some(entry.size()).filter(|&size| size != 0),
    };
    header.file_names().iter().map(file).map(Arc::new).collect()
}

/// Returns where this program's function names start in `.debug_str`. A header that has this field
/// holds it in four bytes after the file table.
fn string_base(section: &[u8], offset: usize, header: &LineProgramHeader<Slice<'_>>) -> usize {
    let find = || {
        let mut fields = Cursor(Cursor::at(section, offset + 10).take(header.header_length())?);
        fields.take(4 + usize::from(header.opcode_base()))?;
        while !fields.c_string()?.is_empty() {}
        while !fields.c_string()?.is_empty() {
            let _directory_time_size = [fields.uleb()?, fields.uleb()?, fields.uleb()?];
        }
        fields.u32()
    };
    find().unwrap_or(0) as usize
}
