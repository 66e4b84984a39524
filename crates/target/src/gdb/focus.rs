//! Names GPU threads as cuda-gdb does, and runs commands with one of them in focus.

use super::Gdb;
use super::cache::Launches;
use crate::Host;
use crate::Process;
use crate::grid_size::blocks_of;
use crate::mi::{Answer, Value};
use warpdbg_cuda::{Coordinates, Dim3, Grid, ThreadId};
use warpdbg_report::{Error, Result};

/// The answers to one thread's commands; `None` if it could not be focused or one failed.
pub(super) type Answers = Option<Vec<Answer>>;

fn triple(row: &Value, name: &str) -> Option<Dim3> {
    Dim3::parse(row.text(name)?, 0).ok()
}

impl Gdb {
    pub(super) fn kernels(&self) -> Result<Vec<(u64, Grid)>> {
        if let Some(kernels) = &self.cache.borrow().kernels {
            return Ok(kernels.clone());
        }
        let kernel = |row: &Value| {
            let (device, id) = (row.number("device")? as u32, row.number("grid")?);
            let (blocks, threads) = (triple(row, "gridDim")?, triple(row, "blockDim")?);
            Some((row.number("kernel")?, Grid { device, id, blocks, threads }))
        };
        let mut kernels: Vec<_> = match self.is_running() {
            true => self.ask("-cuda-info-kernels")?.fields.rows().filter_map(kernel).collect(),
            false => Vec::new(),
        };
        let mut unmeasured = Vec::new();
        for (number, grid) in kernels.iter_mut().filter(|(_, grid)| grid.blocks.volume() == 1) {
            match self.in_kernel(*number, || blocks_of(*grid, |at| self.in_first_bank(at))) {
                Some(blocks) => grid.blocks = blocks,
                None => unmeasured.push(*grid),
            }
        }
        if self.launches.borrow().kernels != kernels {
            let launches = Launches { kernels: kernels.clone(), unmeasured, ..Launches::default() };
            self.launches.replace(launches);
        }
        self.cache.borrow_mut().kernels = Some(kernels.clone());
        Ok(kernels)
    }

    /// Runs `read` with any thread of a kernel in focus, and puts the focus back.
    fn in_kernel<T>(&self, number: u64, read: impl FnOnce() -> Option<T>) -> Option<T> {
        let answer = self.ask("-cuda-focus-query kernel block thread").ok();
        let before = answer.and_then(|answer| {
            let focus = answer.fields.get("CudaFocus");
            let (block, thread) = (triple(focus, "blockIdx")?, triple(focus, "threadIdx")?);
            Some((focus.number("kernel")?, Coordinates { block, thread }))
        });
        if before.is_some_and(|(kernel, _)| kernel == number) {
            return read();
        }
        let switched = self.ask(format!("-cuda-focus-switch kernel {number}")).ok();
        let is_there =
            |answer: &Answer| answer.fields.get("CudaFocus").number("kernel") == Some(number);
        let found = switched.filter(is_there).and_then(|_| read());
        match before {
            Some((kernel, at)) => {
                self.ask(format!("-cuda-focus-switch kernel {kernel} {at}")).ok().map(drop)
            }
            None => self.console(&format!("thread {}", self.host_thread.get())).ok().map(drop),
        };
        found
    }

    /// Reads three words of constant bank 0.
    fn in_first_bank(&self, offset: u64) -> Option<Dim3> {
        let command = format!("-data-read-memory \"$_cuda_const_bank(0,{offset})\" u 4 1 3");
        let answer = self.ask(command).ok()?;
        let words = answer.fields.get("memory").items().next()?.get("data").items();
        let words = Vec::from_iter(words.map_while(|word| word.as_number()?.try_into().ok()));
        words.try_into().ok().map(Dim3)
    }

    fn find_kernel(&self, wanted: impl Fn(&(u64, Grid)) -> bool) -> Option<(u64, Grid)> {
        let stopped = self.cache.borrow().stopped_kernel;
        stopped.filter(&wanted).or_else(|| self.kernels().ok()?.into_iter().find(wanted))
    }

    /// Returns the thread that a stop names.
    pub(super) fn stopped_thread(&self, focus: &Value) -> Option<ThreadId> {
        let named = focus.number("kernel").zip(focus.number("grid"));
        let is_named = |(number, grid): &(u64, Grid)| named == Some((*number, grid.id));
        let known = self.launches.borrow().kernels.iter().copied().find(is_named);
        self.cache.borrow_mut().stopped_kernel = known;
        self.thread_in(focus)
    }

    /// Returns the thread that a `CudaFocus` tuple or a table row names.
    pub(super) fn thread_in(&self, row: &Value) -> Option<ThreadId> {
        let number = row.number("kernel")?;
        let (_, grid) = self.find_kernel(|(found, _)| *found == number)?;
        let cluster = triple(row, "clusterDim").filter(|size| size.volume() > 1);
        self.launches.borrow_mut().clusters.extend(cluster.map(|size| (grid, size)));
        Some(grid.thread(triple(row, "blockIdx")?, triple(row, "threadIdx")?))
    }

    /// Returns the GPU thread that cuda-gdb chose, after attaching or opening a dump.
    pub fn current_thread(&self) -> Option<ThreadId> {
        let answer = self.ask("-cuda-focus-query kernel block thread").ok()?;
        self.thread_in(answer.fields.get("CudaFocus"))
    }

    /// Runs each thread's commands with that thread in focus, all in one pipeline.
    pub(super) fn ask_each(&self, requests: &[(ThreadId, Vec<String>)]) -> Result<Vec<Answers>> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let (mut commands, mut switches, mut selected) =
            (Vec::new(), Vec::new(), self.selected.take());
        for (thread, request) in requests {
            let switch = selected.replace(*thread) != Some(*thread);
            if switch {
                let kernel = self.find_kernel(|(_, grid)| *grid == thread.grid);
                let kernel = kernel.map_or(u32::MAX.into(), |(number, _)| number);
                commands
                    .push(format!("-cuda-focus-switch kernel {kernel} {}", thread.coordinates()));
            }
            switches.push(switch);
            commands.extend(request.iter().cloned());
        }
        let mut answers = self.connection.borrow_mut().ask_all(&commands)?.into_iter();
        let (mut all, mut in_focus) = (Vec::new(), true);
        for ((thread, request), switch) in requests.iter().zip(switches) {
            // After a failed switch, the answers are those of some other thread.
            if switch {
                let focus = answers.next().and_then(Result::ok);
                in_focus =
                    focus.and_then(|f| self.thread_in(f.fields.get("CudaFocus"))) == Some(*thread);
            }
            let replies: Vec<_> = answers.by_ref().take(request.len()).collect();
            all.push(replies.into_iter().collect::<Result<_>>().ok().filter(|_| in_focus));
            self.selected.set(in_focus.then_some(*thread));
        }
        Ok(all)
    }

    pub(super) fn ask_as(&self, thread: ThreadId, commands: Vec<String>) -> Answers {
        self.ask_each(&[(thread, commands)]).ok()?.pop()?
    }

    pub fn switch_focus(&self, thread: ThreadId) -> Result<()> {
        let focused = self.ask_each(&[(thread, Vec::new())])?.pop().flatten();
        focused.map(drop).ok_or(Error::GdbAnswer("the thread in focus"))
    }
}
