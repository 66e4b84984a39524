//! The program and its libraries, as the dynamic loader has laid them out in memory (64-bit ELF).

use crate::system;
use std::ffi::{CStr, c_char, c_int};
use std::ops::ControlFlow;

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;
/// The relocations that store a symbol's address in a word: absolute, `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_RELOCATIONS: [u32; 3] =
    if cfg!(target_arch = "aarch64") { [257, 1025, 1026] } else { [1, 6, 7] };

#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// The start of `dl_phdr_info`. Only the loader makes one, so its pointers are valid.
#[repr(C)]
pub struct Object {
    /// What is added to an address in the file, to give that in memory.
    pub bias: usize,
    path: *const c_char,
    headers: *const ProgramHeader,
    header_count: u16,
    /// How many objects the process has loaded so far.
    pub load_count: u64,
}

/// A function that an object defines for others.
pub struct Export<'a> {
    pub name: &'a CStr,
    pub address: usize,
    /// The address of the word in the symbol table from which the loader computes `address`.
    pub value_at: usize,
}

type Visitor<'a> = &'a mut dyn FnMut(&Object) -> ControlFlow<()>;

unsafe extern "C" {
    fn dl_iterate_phdr(visit: extern "C" fn(&Object, usize, usize) -> c_int, data: usize) -> c_int;
}

/// Visits each object under the loader's lock, so none comes or goes meanwhile. A visitor may call
/// this again.
pub fn visit_objects(mut visitor: Visitor<'_>) {
    extern "C" fn visit(object: &Object, _: usize, visitor: usize) -> c_int {
        // SAFETY: this is the address that is passed below.
        let visitor = unsafe { &mut *(visitor as *mut Visitor<'_>) };
        visitor(object).is_break().into()
    }
    // SAFETY: the callback has the signature that the loader expects.
    unsafe { dl_iterate_phdr(visit, &raw mut visitor as usize) };
}

/// Returns the file that an address is from, empty for the program, and the address in that file.
pub fn object_at(address: usize) -> Option<(String, usize)> {
    let mut found = None;
    visit_objects(&mut |object| {
        if !object.contains(address) {
            return ControlFlow::Continue(());
        }
        // SAFETY: the loader gives a C string.
        let path = unsafe { system::text(object.path as usize) };
        found = Some((path, address.wrapping_sub(object.bias)));
        ControlFlow::Break(())
    });
    found
}

impl Object {
    fn headers(&self) -> &[ProgramHeader] {
        // SAFETY: the loader describes each object with so many headers.
        unsafe { std::slice::from_raw_parts(self.headers, self.header_count.into()) }
    }

    fn contains(&self, address: usize) -> bool {
        let in_file = address.wrapping_sub(self.bias);
        let mut segments = self.headers().iter().filter(|header| header.kind == PT_LOAD);
        segments.any(|segment| in_file.wrapping_sub(segment.address) < segment.size)
    }

    /// Returns the value of an entry in the dynamic section.
    fn dynamic_value(&self, wanted_tag: usize) -> Option<usize> {
        let section = self.headers().iter().find(|header| header.kind == PT_DYNAMIC)?;
        let start = self.bias.wrapping_add(section.address) as *const [usize; 2];
        // SAFETY: the section is mapped, and holds pairs of a tag and a value.
        let entries =
            unsafe { std::slice::from_raw_parts(start, section.size / size_of::<[usize; 2]>()) };
        let mut used = entries.iter().take_while(|[tag, _]| *tag != 0);
        used.find(|[tag, _]| *tag == wanted_tag).map(|[_, value]| *value)
    }

    /// Returns a table's address. glibc adds the bias to such entries, unless they are read-only.
    fn table(&self, tag: usize) -> Option<usize> {
        let value = self.dynamic_value(tag)?;
        [value, value.wrapping_add(self.bias)].into_iter().find(|&address| self.contains(address))
    }

    fn string(&self, offset: usize) -> Option<&CStr> {
        // SAFETY: offsets in the dynamic section and in symbols lead to C strings in this table.
        Some(unsafe { CStr::from_ptr((self.table(DT_STRTAB)? + offset) as *const c_char) })
    }

    /// Returns the name by which other objects ask for this one, such as `libcuda.so.1`.
    pub fn soname(&self) -> Option<&CStr> {
        self.string(self.dynamic_value(DT_SONAME)?)
    }

    /// Returns the length of the symbol table, which only a hash table tells.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: each index below stays within the hash table, by that table's own sizes.
        let word =
            |table: usize, index: usize| unsafe { *(table as *const u32).add(index) } as usize;
        if let Some(table) = self.table(DT_HASH) {
            return Some(word(table, 1));
        }
        let table = self.table(DT_GNU_HASH)?;
        let [bucket_count, first_hashed, filter_words] = [0, 1, 2].map(|index| word(table, index));
        let buckets = 4 + 2 * filter_words;
        let last_chain = (0..bucket_count).map(|bucket| word(table, buckets + bucket)).max()?;
        let chains = buckets + bucket_count;
        // The lowest bit marks the end of a chain.
        let length = (last_chain.checked_sub(first_hashed)?..)
            .find(|index| word(table, chains + index) & 1 == 1)?;
        Some(first_hashed + length + 1)
    }

    pub fn exports(&self) -> impl Iterator<Item = Export<'_>> {
        let symbols =
            self.table(DT_SYMTAB).zip(self.symbol_count()).map_or(&[][..], |(start, count)| {
                // SAFETY: the table holds so many symbols.
                unsafe { std::slice::from_raw_parts(start as *const Symbol, count) }
            });
        let functions =
            symbols.iter().filter(|symbol| symbol.info & 0xf == STT_FUNC && symbol.section != 0);
        functions.filter_map(|symbol| {
            Some(Export {
                name: self.string(symbol.name as usize)?,
                address: self.bias.wrapping_add(symbol.value),
                value_at: &raw const symbol.value as usize,
            })
        })
    }

    /// Returns the addresses of the words in which the loader stores the addresses of symbols.
    pub fn import_slots(&self) -> impl Iterator<Item = usize> {
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter();
        let relocations = tables.filter_map(|(table, size)| {
            let (start, bytes) = (self.table(table)?, self.dynamic_value(size)?);
            // SAFETY: the table is mapped, and has that size.
            Some(unsafe {
                std::slice::from_raw_parts(
                    start as *const Relocation,
                    bytes / size_of::<Relocation>(),
                )
            })
        });
        let to_symbols = relocations.flatten().filter(|relocation| {
            relocation.symbol != 0 && ADDRESS_RELOCATIONS.contains(&relocation.kind)
        });
        to_symbols.map(|relocation| self.bias.wrapping_add(relocation.offset))
    }
}
