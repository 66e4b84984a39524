//! Listens for the stubs in a program's processes, and serves their requests one at a time.

use crate::api::{Function, Version};
use crate::call::{Call, HostThread};
use crate::device::{Device, LoadedObject, NameCaller, Progress};
use crate::error::{Code, Unsupported};
use crate::host_memory::HostMemory;
use crate::objects::{self, EntryPoint};
use crate::protocol::{self, Record};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use warpdbg_report::{Error, Result};

const STUB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwarpdbg_stub.so"));

/// The name of the stub's outermost frame, on the stack of a thread that is calling the runtime.
pub const STUB_ENTRY: &str = "warpdbg_thunks";

/// Why the server has stopped serving. The host thread that called waits until it goes on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pause {
    /// A kernel is to run. See [`Device::launch`].
    Launch,
    /// A function in [`Server::stops_in`] has been called.
    Call(Rc<str>),
    /// A call has failed, and [`Server::stops_at_failures`] is set. The log has the failure.
    Failure,
    Unsupported(Unsupported),
}

/// How far a host thread's request has got.
enum Task {
    /// The call's arguments have not been checked yet.
    New(Call),
    Begun(Call),
    /// The reply is ready.
    Ended(Vec<Record>),
}

/// The connection of one host thread.
struct Client {
    socket: UnixStream,
    /// The index of the device of the thread's process.
    device: usize,
    thread: HostThread,
    task: Option<Task>,
    /// The reply to a request that needs no steps. One can come from a callback, in the middle of a task.
    interlude: Option<Vec<Record>>,
}

/// The CUDA runtime of a program, and of the processes that it starts.
pub struct Server {
    /// The functions at whose calls the server pauses.
    pub stops_in: Vec<String>,
    pub stops_at_failures: bool,
    /// Whether devices that are made from now on look for hazards.
    pub is_checking: bool,
    folder: PathBuf,
    listener: UnixListener,
    clients: Vec<Client>,
    /// The index of the client that a pause is about.
    paused: Option<usize>,
    /// The index of the device that was used last.
    latest: Option<usize>,
    /// Each process's device, with the number that its stub has drawn.
    devices: Vec<(u64, Device)>,
    /// The functions that the stub has been told of, by their numbers.
    functions: Vec<Rc<Function>>,
    function_numbers: HashMap<(String, Version), u64>,
    name_caller: NameCaller,
}

impl Server {
    /// Starts a server, whose files go in a private folder.
    pub fn start(folder: &Path, name_caller: NameCaller) -> Result<Self> {
        let (stub, socket) = (folder.join("stub.so"), folder.join("socket"));
        std::fs::write(&stub, STUB).map_err(Error::file("write", &stub))?;
        Ok(Self {
            stops_in: Vec::new(),
            stops_at_failures: false,
            is_checking: false,
            folder: folder.to_owned(),
            listener: UnixListener::bind(&socket).map_err(Error::file("listen at", &socket))?,
            clients: Vec::new(),
            paused: None,
            latest: None,
            devices: Vec::new(),
            functions: Vec::new(),
            function_numbers: HashMap::new(),
            name_caller,
        })
    }

    /// Returns the library that the program must preload, and a variable that it must have.
    pub fn environment(&self) -> (PathBuf, (&'static str, PathBuf)) {
        (self.folder.join("stub.so"), (protocol::SOCKET_VARIABLE, self.folder.join("socket")))
    }

    /// Returns whether the server stands in for a function of this name.
    pub fn serves(name: &str) -> bool {
        crate::api::is_implemented(name)
    }

    /// Returns the devices of the processes that have used CUDA, oldest first.
    pub fn devices(&self) -> impl DoubleEndedIterator<Item = &Device> {
        let all = self.devices.iter().map(|(_, device)| device);
        all.filter(|device| device.is_in_use || !device.registry.kernels.is_empty())
    }

    /// Returns the device that was used last.
    pub fn latest_device(&self) -> Option<&Device> {
        self.latest.map(|index| &self.devices[index].1).or_else(|| self.devices().next_back())
    }

    /// Returns the device that the server has paused for, with Linux's id for the calling thread.
    pub fn paused(&mut self) -> Option<(&mut Device, u64)> {
        let client = &self.clients[self.paused?];
        Some((&mut self.devices[client.device].1, client.thread.id))
    }

    /// Goes on from any pause. If there is none, serves the requests that come within `patience`.
    /// A launch stays paused until it has been finished.
    pub fn serve(&mut self, patience: Duration) -> Option<Pause> {
        if self.paused().is_some_and(|(device, _)| device.running.is_some()) {
            return Some(Pause::Launch);
        }
        if let Some(index) = self.paused.take() {
            return self.advance(index);
        }
        let sockets = self.clients.iter().map(|client| client.socket.as_fd());
        let sockets = sockets.chain([self.listener.as_fd()]);
        let mut polled = Vec::from_iter(sockets.map(|it| PollFd::new(it, PollFlags::POLLIN)));
        poll(&mut polled, PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX)).ok()?;
        let index = polled.iter().position(|socket| socket.any() == Some(true))?;
        if index == self.clients.len() {
            let (socket, _) = self.listener.accept().ok()?;
            self.clients.push(Client {
                socket,
                device: 0,
                thread: HostThread::default(),
                task: None,
                interlude: None,
            });
            return None;
        }
        // The client goes to the back, so that a busy thread cannot starve the others.
        let client = self.clients.remove(index);
        let [sender, request] =
            <[Record; 2]>::try_from(protocol::receive(&client.socket).ok()?).ok()?;
        let ([pid, id, program, spare], index) = (sender.first(), self.clients.len());
        let (device, thread) = (self.device_of(pid, program), HostThread { id, ..client.thread });
        (self.devices[device].1.spare, self.latest) =
            (spare, Some(device).filter(|it| self.devices[*it].1.is_in_use).or(self.latest));
        self.clients.push(Client { device, thread, ..client });
        self.take_request(index, &request).or_else(|| self.advance(index))
    }

    /// Returns the index of a process's device, which is made on its first request.
    fn device_of(&mut self, pid: u64, program: u64) -> usize {
        let host = HostMemory(Pid::from_raw(pid as i32));
        let is_known =
            |(drawn, device): &(u64, Device)| (*drawn, device.host.0) == (program, host.0);
        if let Some(index) = self.devices.iter().rposition(is_known) {
            return index;
        }
        let mut device = Device::new(host, self.name_caller.clone(), self.is_checking);
        let parent = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok().and_then(|status| {
            status.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
        });
        let relatives = self.devices.iter().filter(|(drawn, _)| *drawn == program).rev();
        if let Some((_, parent)) = relatives.max_by_key(|(_, other)| Some(other.host.0) == parent) {
            (device.objects, device.registry) = (parent.objects.clone(), parent.registry.clone());
            device.is_late_fork = parent.is_in_use;
        }
        for (_, other) in &mut self.devices {
            if other.host.0 == host.0 || !Path::new(&format!("/proc/{}", other.host.0)).exists() {
                other.release_memory();
            }
        }
        self.devices.push((program, device));
        self.devices.len() - 1
    }

    /// Makes a request the client's task, or answers it at once.
    fn take_request(&mut self, index: usize, request: &Record) -> Option<Pause> {
        let client = &mut self.clients[index];
        let device = &mut self.devices[client.device].1;
        let value = |value: u64| Record::new(protocol::RETURN, [value]);
        match (request.kind, &request.words[..]) {
            (protocol::OBJECT, &[bias, start, end]) => {
                let path = path_in_process(device.host.0, &String::from_utf8_lossy(&request.bytes));
                let name = path.to_string_lossy().into_owned();
                device.objects.push(LoadedObject { path: name, bias, addresses: start..end });
                let (entries, refusal) = match objects::entry_points(&path) {
                    Ok(entries) => (entries, None),
                    Err(refusal) => (Vec::new(), Some(Pause::Unsupported(refusal))),
                };
                let patches = entries.into_iter().filter_map(|entry| self.patch(entry, bias));
                let reply = Vec::from_iter(patches.chain([value(0)]));
                self.answer(index, reply, refusal)
            }
            (protocol::FAULT, [address, is_write, return_addresses @ ..]) => {
                let stack = device.stack_number(return_addresses);
                let opening = device.on_host_fault(*address, *is_write == 1, stack);
                let is_ours = value(opening.is_some().into());
                self.answer(index, opening.into_iter().chain([is_ours]).collect(), None)
            }
            // A callback may not call the runtime.
            (protocol::CALL, _) if client.task.is_some() => {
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

    fn pause(&mut self, index: usize, pause: Pause) -> Option<Pause> {
        self.paused = Some(index);
        Some(pause)
    }

    /// Returns the action that makes a function jump to the stub.
    fn patch(
        &mut self,
        EntryPoint { name, address, version }: EntryPoint,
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
        Some(Record::new(protocol::PATCH, [address.wrapping_add(bias), number]))
    }

    /// Takes a client's task as far as it goes, and replies unless the server must pause first.
    fn advance(&mut self, index: usize) -> Option<Pause> {
        let client = &mut self.clients[index];
        let device = &mut self.devices[client.device].1;
        // If the thread has gone, the next poll shows that.
        let reply = |actions: &[Record]| protocol::send(&client.socket, actions).ok().and(None);
        if let Some(actions) = client.interlude.take() {
            return reply(&actions);
        }
        let (task, mut openings) = (client.task.take()?, device.unprotect());
        if !openings.is_empty() && !matches!(task, Task::Ended(_)) {
            client.task = Some(task);
            openings.push(Record::new(protocol::ASK_AGAIN, []));
            return reply(&openings);
        }
        let (progress, mut call) = match task {
            Task::Ended(mut actions) => {
                let result = actions.pop();
                return reply(&Vec::from_iter(
                    [openings, actions, device.protect()].concat().into_iter().chain(result),
                ));
            }
            Task::New(mut call) => {
                (device.begin_call(&mut call).and_then(|()| device.advance(&mut call)), call)
            }
            Task::Begun(mut call) => (device.advance(&mut call), call),
        };
        let pause = match progress {
            Ok(Progress::NeedsStub) => {
                let actions = std::mem::take(&mut call.actions);
                client.task = Some(Task::Begun(call));
                return reply(&actions);
            }
            Ok(Progress::Launch) => {
                client.task = Some(Task::Begun(call));
                return self.pause(index, Pause::Launch);
            }
            Ok(Progress::Done) => None,
            Err(error) => match device.fail(&mut call, error) {
                Some(lacking) => Some(Pause::Unsupported(lacking)),
                // A call that only reports a kernel's fault is innocent.
                None => (self.stops_at_failures && device.sticky_error.is_none())
                    .then_some(Pause::Failure),
            },
        };
        call.actions.push(Record::new(protocol::RETURN, [call.value]));
        (client.thread, client.task) = (call.thread, Some(Task::Ended(call.actions)));
        match pause {
            Some(pause) => self.pause(index, pause),
            None => self.advance(index),
        }
    }
}

/// Returns a path by which we can open an object that a process knows by `name`. Its executable has
/// no name.
fn path_in_process(pid: Pid, name: &str) -> PathBuf {
    let within = if name.is_empty() { "exe".into() } else { Path::new("cwd").join(name) };
    let path = Path::new("/proc").join(pid.to_string()).join(within);
    path.canonicalize().unwrap_or(path)
}
