//! Reads and writes the memory of the program's process.

use crate::error::{Code, Error, Result};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use std::io::{IoSlice, IoSliceMut};

pub(crate) const PAGE_BYTES: u64 = 4096;
/// The most slices that one system call takes.
const MAX_SLICES: usize = 1024;
const MAX_STRING_BYTES: usize = 1 << 20;

/// The address space of one process.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HostMemory(pub Pid);

fn no_memory(address: u64) -> Error {
    Code::INVALID_VALUE.because(format!("the host has no memory that it may use at {address:#x}"))
}

/// Returns the address after a transfer, if that has moved all of its bytes.
fn end_of(address: u64, size: usize, moved: nix::Result<usize>) -> Result<u64> {
    let moved = moved.unwrap_or(0);
    let end = address.wrapping_add(moved as u64);
    if moved == size { Ok(end) } else { Err(no_memory(end)) }
}

impl HostMemory {
    /// Fills these slices, one after the other, from the bytes at an address.
    pub fn read_into<'a>(self, mut at: u64, parts: impl Iterator<Item = &'a mut [u8]>) -> Result {
        let mut parts = parts.map(IoSliceMut::new).peekable();
        while parts.peek().is_some() {
            let mut batch = Vec::from_iter(parts.by_ref().take(MAX_SLICES));
            let len = batch.iter().map(|part| part.len()).sum();
            let remote = [RemoteIoVec { base: at as usize, len }];
            at = end_of(at, len, process_vm_readv(self.0, &mut batch, &remote))?;
        }
        Ok(())
    }

    /// Writes these slices, one after the other, to an address.
    pub fn write_from<'a>(self, mut at: u64, parts: impl Iterator<Item = &'a [u8]>) -> Result {
        let mut parts = parts.map(IoSlice::new).peekable();
        while parts.peek().is_some() {
            let batch = Vec::from_iter(parts.by_ref().take(MAX_SLICES));
            let len = batch.iter().map(|part| part.len()).sum();
            let remote = [RemoteIoVec { base: at as usize, len }];
            at = end_of(at, len, process_vm_writev(self.0, &batch, &remote))?;
        }
        Ok(())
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
