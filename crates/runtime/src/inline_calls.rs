//! Finds code that makes system calls by itself, past the C library. The stub cannot follow those,
//! and they would fail on a protected page.

use iced_x86::{Code, Decoder, DecoderOptions};
use object::elf::FileHeader64;
use object::read::elf::ElfFile;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use std::path::Path;
use warpdbg_system::files;

/// The encoding of `syscall`.
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// How far before those bytes decoding starts. It falls into step within a few instructions.
const LEAD_BYTES: usize = 256;
/// The C library, whose functions the stub follows, and libraries that only wait on their own words.
const FOLLOWED: [&str; 8] =
    ["libc.", "libc-", "ld-", "libpthread", "librt", "libgomp", "libomp", "libgcc_s"];

/// Returns whether an executable or a library has a `syscall` instruction that the stub cannot follow.
pub(crate) fn makes_own_system_calls(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_followed = FOLLOWED.iter().any(|start| name.starts_with(start));
    let Some(file) = (!is_followed).then(|| files::map(path).ok()).flatten() else { return false };
    let Ok(elf) = ElfFile::<FileHeader64<LittleEndian>>::parse((*file).as_ref()) else {
        return false;
    };
    let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    code.filter_map(|section| section.data().ok()).any(has_syscall)
}

/// Returns whether machine code has a `syscall`. Its two bytes also occur within other instructions.
fn has_syscall(code: &[u8]) -> bool {
    memchr::memmem::find_iter(code, &SYSCALL).any(|at| {
        let lead = &code[at.saturating_sub(LEAD_BYTES)..at + SYSCALL.len()];
        let last = Decoder::new(64, lead, DecoderOptions::NONE).into_iter().last();
        last.is_some_and(|instruction| instruction.code() == Code::Syscall)
    })
}

#[cfg(test)]
mod tests {
    use super::has_syscall;

    #[test]
    fn the_bytes_of_a_constant_are_no_instruction() {
        // mov $0x50f, %eax; ret
        assert!(!has_syscall(&[0xb8, 0x0f, 0x05, 0, 0, 0xc3]));
        // mov $1, %eax; syscall; ret
        assert!(has_syscall(&[0xb8, 1, 0, 0, 0, 0x0f, 0x05, 0xc3]));
    }
}
