//! Reads threads and registers through cuda-gdb.

use super::Gdb;
use super::cache::Limits;
use super::focus::Answers;
use crate::Exception;
use crate::mi::{Answer, Value};
use crate::{BulkReader, Extent, Image, Lane, Machine, Read, Registers, ThreadState, Unavailable};
use crate::{WINDOW_BYTES, Warp, Windows, mi};
use std::ops::RangeInclusive;
use std::sync::Arc;
use warpdbg_cuda::{Arch, Dim3, Grid, Pc, Register, Space, ThreadId};
use warpdbg_report::Result;

const PREDICATES: u8 = 7;

pub(super) fn evaluate(expression: &str) -> String {
    format!("-data-evaluate-expression {}", mi::quote(expression))
}

impl Gdb {
    fn limits(&self, thread: ThreadId) -> Option<Limits> {
        if let Some(known) = self.launches.borrow().limits.get(&thread.grid) {
            return Some(*known);
        }
        let commands = ["$cuda_num_registers_allocated", "$cuda_shared_memory_size"].map(evaluate);
        let answers = self.ask_as(thread, commands.into())?;
        let number = |index: usize| answers[index].fields.number("value");
        let limits = Limits { registers: number(0)?.min(255) as u8, shared_bytes: number(1)? };
        self.launches.borrow_mut().limits.insert(thread.grid, limits);
        Some(limits)
    }

    fn read_registers_command(
        &self,
        thread: ThreadId,
        wanted: impl Iterator<Item = Register>,
    ) -> Option<String> {
        if self.register_numbers.borrow().is_empty() {
            let answers = self.ask_as(thread, vec!["-data-list-register-names".to_owned()])?;
            let names = answers[0].fields.get("register-names").items().enumerate();
            let names =
                names.filter_map(|(number, name)| Some((name.as_text()?.to_owned(), number)));
            self.register_numbers.replace(names.collect());
        }
        let numbers = self.register_numbers.borrow();
        // An older cuda-gdb lacks the last uniform registers.
        let wanted =
            wanted.map_while(|register| Some(format!(" {}", numbers.get(&register.to_string())?)));
        let wanted = Some(wanted.collect::<String>()).filter(|list| !list.is_empty())?;
        Some(format!("-data-list-register-values x{wanted}"))
    }

    fn load_states(&self, threads: &[ThreadId]) -> Option<()> {
        let missing = |thread: &&ThreadId| !self.cache.borrow().states.contains_key(thread);
        let mut requests = Vec::new();
        for &thread in threads.iter().filter(missing) {
            let words = (0..self.limits(thread)?.registers).map(Register::General);
            let wanted = (0..PREDICATES).map(Register::Predicate).chain(words);
            requests.push((
                thread,
                vec![self.read_registers_command(thread, wanted)?, evaluate("$cuda_call_depth")],
            ));
        }
        let read = |answers: Answers| {
            let answers = answers?;
            Some((registers(&answers[0])?, answers[1].fields.number("value")? as usize))
        };
        let first: Vec<_> = self.ask_each(&requests).ok()?.into_iter().map(read).collect();
        let called = requests.iter().zip(&first).filter(|(_, read)| matches!(read, Some((_, 1..))));
        let called: Vec<_> =
            called.map(|((id, _), _)| (*id, vec!["-stack-list-frames".to_owned()])).collect();
        let mut stacks = self.ask_each(&called).ok()?.into_iter();
        for ((thread, _), read) in requests.iter().zip(first) {
            let state = read.and_then(|(registers, depth)| {
                let returns = match depth {
                    0 => Vec::new(),
                    _ => self.return_addresses(stacks.next()??[0].fields.get("stack"), depth)?,
                };
                Some(Arc::new(ThreadState { registers, returns }))
            });
            self.cache.borrow_mut().states.insert(*thread, state.ok_or(Unavailable::Unreadable));
        }
        Some(())
    }

    /// Returns a thread's return addresses from gdb's frames. Those repeat an address for each call
    /// that is inlined there, and recursion does so too.
    fn return_addresses(&self, frames: &Value, depth: usize) -> Option<Vec<Pc>> {
        let listed: Vec<_> =
            frames.items().filter_map(|frame| frame.number("addr").map(Pc)).collect();
        let mut returns = Vec::new();
        for run in listed.chunk_by(|a, b| a == b).rev() {
            let call = run[0].previous();
            let function = self.find_image(call).and_then(|image| image.module.function_at(call));
            let inlined = function
                .filter(|f| f.has_variables())
                .map_or(1, |f| f.frames(f.offset(call)).len());
            returns.extend(std::iter::repeat_n(run[0], run.len().div_ceil(inlined)));
        }
        // What is left over is the innermost frame.
        (returns.len() > depth).then(|| returns.into_iter().take(depth).rev().collect())
    }

    fn read_windows(&self, thread: ThreadId) -> Option<Windows> {
        let pc = self.lane(thread).ok()??.pc;
        // The driver passes the windows in constant bank 0.
        let (shared, local) = match self.find_image(pc)?.module.arch().0 {
            ..100 => (Some(0x18), 0x20),
            _ => (None, 0x2f8),
        };
        let read = |offset: u32| {
            let command = format!("-data-read-memory \"$_cuda_const_bank(0,{offset})\" x 8 1 1");
            let answers = self.ask_as(thread, vec![command])?;
            let row = answers[0].fields.get("memory").items().next()?;
            let base = row.get("data").items().next()?.as_number();
            base.filter(|&base| base != 0 && base % WINDOW_BYTES == 0)
        };
        // In a cluster, the shared window spans several blocks.
        let in_cluster = self.cluster_size(thread).is_some();
        Some(Windows { local: read(local), shared: shared.filter(|_| !in_cluster).and_then(read) })
    }
}

/// Decodes the predicates, followed by the registers.
fn registers(answer: &Answer) -> Option<Registers> {
    let values = answer.fields.get("register-values").items().map(|item| item.number("value"));
    let values: Vec<_> = values.collect::<Option<_>>()?;
    let (predicates, words) = values.split_at_checked(PREDICATES.into())?;
    Some(Registers {
        words: words.iter().map(|&word| word as u32).collect(),
        predicates: predicates.iter().map(|&set| set != 0).collect(),
    })
}

impl Machine for Gdb {
    fn grids(&self) -> Result<Vec<Grid>> {
        Ok(self.kernels()?.into_iter().map(|(_, grid)| grid).collect())
    }

    fn warps(&self, block: Option<Dim3>) -> Result<Vec<Warp>> {
        if self.kernels()?.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(known) = self.cache.borrow().warps.get(&block) {
            return Ok(known.clone());
        }
        let filter = block.map(|block| format!(" block {block}")).unwrap_or_default();
        let answer = self.ask(format!("-cuda-info-warps device any sm any{filter}"))?;
        let halt_pc = self.cache.borrow().halt_pc;
        let warp = |row: &Value| {
            let (active, pc) =
                (row.number("active_lanes_mask")? as u32, Pc(row.number("active_physical_pc")?));
            let valid = active | row.number("divergent_lanes_mask")? as u32;
            let first = self.thread_in(row).filter(|_| valid != 0)?.with_lane(0);
            let warp = Warp { first, valid, active, pc, halted: halt_pc == Some(pc) };
            Some(Warp {
                pc: self.place_of(warp.active_lanes().map(|lane| lane.thread), pc),
                ..warp
            })
        };
        let mut warps: Vec<_> = answer.fields.rows().filter_map(warp).collect();
        warps.sort_by_key(|warp| warp.first.order());
        self.cache.borrow_mut().warps.insert(block, warps.clone());
        Ok(warps)
    }

    fn lanes(&self, thread: ThreadId) -> Result<Vec<Lane>> {
        if let Some(known) = self.cache.borrow().lanes.get(&thread.with_lane(0)) {
            return Ok(known.clone());
        }
        let list =
            |id| Ok(self.ask_each(&[(id, vec!["-cuda-info-lanes".to_owned()])])?.pop().flatten());
        let mut answers: Answers = list(thread)?;
        if answers.is_none() {
            // This lane has exited, but others of its warp may not have.
            let warps = self.warps(Some(thread.block))?;
            if let Some(warp) = warps.iter().find(|warp| warp.first == thread.with_lane(0)) {
                answers = (list(thread.with_lane(warp.valid.trailing_zeros())) as Result<_>)?;
            }
        }
        let halt_pc = self.cache.borrow().halt_pc;
        let lane = |row: &Value| {
            let pc = Pc(row.number("physical_pc")?);
            let thread = thread.with_lane(row.number("lane")? as u32);
            Some(Lane {
                thread,
                pc: self.place_of([thread].into_iter(), pc),
                active: row.text("state")? == "active",
                halted: halt_pc == Some(pc),
                in_driver: false,
                exception: row
                    .text("exception")
                    .and_then(Exception::from_description)
                    .map(Exception::kind),
            })
        };
        let rows = answers.iter().flatten().flat_map(|answer| answer.fields.rows());
        let lanes: Vec<_> = rows.filter_map(lane).collect();
        self.cache.borrow_mut().lanes.insert(thread.with_lane(0), lanes.clone());
        Ok(lanes)
    }

    fn state(&self, thread: ThreadId) -> Read<Arc<ThreadState>> {
        if !self.cache.borrow().states.contains_key(&thread) {
            self.load_states(&[thread]);
        }
        self.cache.borrow().states.get(&thread).cloned().unwrap_or(Err(Unavailable::Unreadable))
    }

    fn uniform_registers(&self, thread: ThreadId) -> Read<Registers> {
        if let Some(known) = self.cache.borrow().uniform.get(&thread.with_lane(0)) {
            return known.clone();
        }
        let image = self.lane(thread).ok().flatten().and_then(|lane| self.find_image(lane.pc));
        let count =
            if image.is_some_and(|image| image.module.arch() >= Arch::SM_100) { 255 } else { 63 };
        let words = (0..count).map(Register::Uniform);
        let command = self.read_registers_command(
            thread,
            (0..PREDICATES).map(Register::UniformPredicate).chain(words),
        );
        let read = command.and_then(|command| registers(&self.ask_as(thread, vec![command])?[0]));
        let read = read.ok_or(Unavailable::Unreadable);
        self.cache.borrow_mut().uniform.insert(thread.with_lane(0), read.clone());
        read
    }

    fn memory(&self, thread: ThreadId, space: Space, address: u64, size: usize) -> Read<Vec<u8>> {
        self.read_memory(thread, space, address, size).ok_or(Unavailable::Unreadable)
    }

    fn shared_size(&self, thread: ThreadId) -> Option<u64> {
        Some(self.limits(thread)?.shared_bytes)
    }

    fn windows(&self, thread: ThreadId) -> Windows {
        let known = self.launches.borrow().windows.get(&thread.grid).copied();
        let Some(windows) = known.or_else(|| self.read_windows(thread)) else {
            return Windows::default();
        };
        self.launches.borrow_mut().windows.insert(thread.grid, windows);
        windows
    }

    fn image_at(&self, pc: Pc) -> Option<Arc<Image>> {
        self.find_image(pc)
    }

    fn error_pc(&self, thread: ThreadId) -> Option<Pc> {
        let answers = self.ask_as(thread, vec![evaluate("(unsigned long long)$errorpc")])?;
        answers[0].fields.number("value").filter(|&pc| pc != 0).map(|pc| self.origin(Pc(pc)))
    }

    /// cuda-gdb tells the size of a cluster along with any thread in focus.
    fn cluster_size(&self, thread: ThreadId) -> Option<Dim3> {
        self.switch_focus(thread).ok()?;
        self.launches.borrow().clusters.get(&thread.grid).copied()
    }

    fn knows_size_of(&self, grid: Grid) -> bool {
        self.kernels().is_ok() && !self.launches.borrow().unmeasured.contains(&grid)
    }

    fn multiprocessors(&self, device: u32) -> Option<u32> {
        let answer = self.ask("-cuda-info-devices").ok()?;
        let row = answer.fields.rows().find(|row| row.number("device") == Some(device.into()))?;
        row.number("num_sms")?.try_into().ok()
    }

    fn has_global_memory(&self, addresses: RangeInclusive<u64>) -> Option<bool> {
        self.may_hold_device_memory(&addresses).filter(|may| !may)
    }

    /// Only a dump shows where each stack ends.
    fn has_overflowed_stack(&self, thread: ThreadId) -> bool {
        self.dump.is_none()
            && self.dump_threads(Extent::Memory).is_ok_and(|dump| dump.has_overflowed_stack(thread))
    }

    fn bulk_reader(&self) -> Option<&dyn BulkReader> {
        self.dump.is_none().then_some(self)
    }

    fn prefetch(&self, threads: &[ThreadId]) {
        self.load_states(threads);
    }
}
