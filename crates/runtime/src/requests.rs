//! Takes in one request of a stub's, and answers it at once if it needs no steps.

use crate::api::Function;
use crate::call::Call;
use crate::device::LoadedObject;
use crate::error::Code;
use crate::objects::{self, EntryPoint};
use crate::protocol::{self, Record};
use crate::server::{Pause, Role, Server, Task};
use nix::unistd::Pid;
use std::path::{Path, PathBuf};

impl Server {
    /// Makes a request the client's task, or answers it at once.
    pub(crate) fn take_request(&mut self, index: usize, request: &Record) -> Option<Pause> {
        let client = &mut self.clients[index];
        let device = &mut self.devices[client.device].1;
        let value = |value: u64| Record::new(protocol::RETURN, [value]);
        let is_programs = client.role == Role::Program;
        match (request.kind, &request.words[..]) {
            (protocol::OBJECT, &[bias, start, end]) => {
                let path =
                    path_in_process(device.host.pid, &String::from_utf8_lossy(&request.bytes));
                let name = path.to_string_lossy().into_owned();
                let is_first = device.objects.is_empty() && device.watch.is_some();
                let watching = is_first.then(|| Record::new(protocol::WATCH_SYSTEM_CALLS, []));
                device.objects.push(LoadedObject { path: name, bias, addresses: start..end });
                let (entries, refusal) = match objects::entry_points(&path) {
                    Ok(entries) => (entries, None),
                    Err(refusal) => (Vec::new(), Some(Pause::Unsupported(refusal))),
                };
                let patches = entries.into_iter().filter_map(|entry| self.patch(entry, bias));
                let reply = Vec::from_iter(patches.chain(watching).chain([value(0)]));
                self.answer(index, reply, refusal)
            }
            (protocol::FAULT, &[address, is_write, can_step, ref return_addresses @ ..]) => {
                let stack = is_programs.then(|| device.stack_number(return_addresses));
                let stepper = (can_step == 1 && is_programs).then_some(client.thread.id);
                let (actions, verdict) =
                    device.on_host_fault(address, is_write == 1, stack, stepper);
                self.answer(index, actions.into_iter().chain([value(verdict)]).collect(), None)
            }
            (protocol::BORROW, buffers) => {
                let actions = device.borrow(client.thread.id, buffers.as_chunks().0);
                self.answer(index, actions.into_iter().chain([value(0)]).collect(), None)
            }
            (protocol::GIVE_BACK, [count, rest @ ..]) => {
                let (used, return_addresses) = rest.split_at_checked(*count as usize)?;
                let stack = is_programs.then(|| device.stack_number(return_addresses));
                let actions = device.give_back(client.thread.id, used.as_chunks().0, stack);
                self.answer(index, actions.into_iter().chain([value(0)]).collect(), None)
            }
            (protocol::STOP_PROTECTING, _) => {
                let actions = device.stop_protecting();
                self.answer(index, actions.into_iter().chain([value(0)]).collect(), None)
            }
            (protocol::NEXT_CALLBACK, _) => {
                client.role = Role::IdleWorker;
                device.on_idle_worker();
                None
            }
            // A callback may not call the runtime, nor a signal handler in the middle of a call.
            (protocol::CALL, _) if client.task.is_some() || !is_programs => {
                self.answer(index, vec![value(Code::NOT_PERMITTED.number.into())], None)
            }
            (protocol::CALL, [number, rest @ ..]) => {
                let (arguments, return_addresses) = rest.split_first_chunk()?;
                let function = self.functions.get(*number as usize)?.clone();
                let is_wanted = self.stops_in.iter().any(|name| name == function.public_name());
                let pause = is_wanted.then(|| Pause::Call(function.public_name().into()));
                let stack = device.stack_number(return_addresses);
                let call = Call::new(function, device.host, client.thread, stack, arguments);
                client.task = Some(Task::New(call));
                self.pause(index, pause?)
            }
            (protocol::READY, _) => None,
            (kind, _) => {
                tracing::debug!(kind, "the stub has sent a request of no known kind");
                None
            }
        }
    }

    /// Prepares the reply to a request that needs no steps.
    fn answer(&mut self, index: usize, reply: Vec<Record>, pause: Option<Pause>) -> Option<Pause> {
        self.clients[index].interlude = Some(reply);
        self.pause(index, pause?)
    }

    /// Returns the action that makes a function jump to the stub.
    fn patch(
        &mut self,
        EntryPoint { name, address, size, version }: EntryPoint,
        bias: u64,
    ) -> Option<Record> {
        let number = match &*name {
            "__cudaPushCallConfiguration" => protocol::PUSH_CONFIGURATION,
            "__cudaPopCallConfiguration" => protocol::POP_CONFIGURATION,
            _ if let Some(number) = self.function_numbers.get(&(name.clone(), version)) => *number,
            _ => {
                let number =
                    Some(self.functions.len() as u64).filter(|it| *it < protocol::MAX_FUNCTIONS)?;
                self.functions.push(Function::named(&name, version).into());
                *self.function_numbers.entry((name, version)).or_insert(number)
            }
        };
        Some(Record::new(protocol::PATCH, [address.wrapping_add(bias), number, size]))
    }
}

/// Returns a path by which we can open an object that a process knows by `name`. Its executable has
/// no name.
fn path_in_process(pid: Pid, name: &str) -> PathBuf {
    let within = if name.is_empty() { "exe".into() } else { Path::new("cwd").join(name) };
    let path = Path::new("/proc").join(pid.to_string()).join(within);
    path.canonicalize().unwrap_or(path)
}
