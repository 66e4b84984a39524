//! Reads and writes the memory of the program's process.

use crate::error::{Code, Error, Result};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rayon::prelude::*;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Deref;
use std::os::unix::fs::FileExt;

pub(crate) const PAGE_BYTES: u64 = 4096;
/// The most slices that one system call takes.
const MAX_SLICES: usize = 1024;
const MAX_STRING_BYTES: usize = 1 << 20;

/// The address space of one process.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HostMemory {
    pub pid: Pid,
    /// Whether protected pages can be used too, by the slower way that debuggers take.
    pub is_forced: bool,
}

fn no_memory(address: u64) -> Error {
    Code::INVALID_VALUE.because(format!("the host has no memory that it may use at {address:#x}"))
}

/// Moves the bytes of some slices to or from those at an address, with one system call for each batch
/// of slices. Such a call is slower than `memcpy`, so a large transfer is shared among the cores.
fn transfer<Slice: Deref<Target = [u8]> + Send>(
    mut address: u64,
    mut slices: Vec<Slice>,
    system_call: impl Fn(&mut [Slice], &[RemoteIoVec]) -> nix::Result<usize> + Sync,
) -> Result {
    let batches = Vec::from_iter(slices.chunks_mut(MAX_SLICES).map(|batch| {
        let (base, len) = (address as usize, batch.iter().map(|slice| slice.len()).sum());
        address = address.wrapping_add(len as u64);
        (batch, RemoteIoVec { base, len })
    }));
    let gap = batches.into_par_iter().find_map_first(|(batch, remote)| {
        let moved = system_call(batch, &[remote]).unwrap_or(0);
        (moved < remote.len).then(|| remote.base.wrapping_add(moved) as u64)
    });
    gap.map_or(Ok(()), |address| Err(no_memory(address)))
}

impl HostMemory {
    pub fn of(pid: Pid) -> Self {
        Self { pid, is_forced: false }
    }

    /// Moves each of some slices through the process's `mem` file, which ignores protection.
    fn force<Slice: Deref<Target = [u8]>>(
        self,
        mut address: u64,
        slices: impl Iterator<Item = Slice>,
        transfer: impl Fn(&File, Slice, u64) -> std::io::Result<()>,
    ) -> Result {
        let file = File::options().read(true).write(true).open(format!("/proc/{}/mem", self.pid));
        let file = file.map_err(|_| no_memory(address))?;
        for slice in slices {
            let size = slice.len() as u64;
            transfer(&file, slice, address).map_err(|_| no_memory(address))?;
            address += size;
        }
        Ok(())
    }

    /// Fills these slices, one after the other, from the bytes at an address.
    pub fn read_into<'a>(self, at: u64, parts: impl Iterator<Item = &'a mut [u8]>) -> Result {
        if self.is_forced {
            return self.force(at, parts, |file, part, at| file.read_exact_at(part, at));
        }
        let slices = parts.map(IoSliceMut::new).collect();
        transfer(at, slices, |local, remote| process_vm_readv(self.pid, local, remote))
    }

    /// Writes these slices, one after the other, to an address.
    pub fn write_from<'a>(self, at: u64, parts: impl Iterator<Item = &'a [u8]>) -> Result {
        if self.is_forced {
            return self.force(at, parts, |file, part, at| file.write_all_at(part, at));
        }
        let slices = parts.map(IoSlice::new).collect();
        transfer(at, slices, |local, remote| process_vm_writev(self.pid, local, remote))
    }

    pub fn read(self, address: u64, size: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize).map_err(|_| no_memory(address))?;
        bytes.resize(size as usize, 0);
        self.read_into(address, [&mut bytes[..]].into_iter()).map(|()| bytes)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result {
        self.write_from(address, [bytes].into_iter())
    }

    /// Reads a list of pointers or sizes.
    pub fn read_list(self, address: u64, count: u64) -> Result<Vec<u64>> {
        let bytes = self.read(address, count.saturating_mul(8))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Reads a struct as words of eight bytes. Two `int`s in a row make one word: see [`halves`].
    pub fn read_words<const N: usize>(self, address: u64) -> Result<[u64; N]> {
        let words = self.read_list(address, N as u64)?;
        Ok(std::array::from_fn(|index| words[index]))
    }

    pub fn write_words(self, address: u64, words: &[u64]) -> Result {
        self.write(address, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    pub fn write_int(self, address: u64, value: u32) -> Result {
        self.write(address, &value.to_le_bytes())
    }

    /// Reads a C string, without going past the page in which it ends.
    pub fn read_string(self, address: u64) -> Result<String> {
        let mut text = Vec::new();
        while text.len() < MAX_STRING_BYTES {
            let at = address.wrapping_add(text.len() as u64);
            let page = self.read(at, PAGE_BYTES - at % PAGE_BYTES)?;
            text.extend(page.iter().take_while(|byte| **byte != 0));
            if page.contains(&0) {
                break;
            }
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Returns the two `int`s in a word, in the order of their addresses.
pub(crate) fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}
