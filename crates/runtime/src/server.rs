//! Listens for the stubs in a program's processes, and serves their requests one at a time.

use crate::api::{Function, Version};
use crate::call::{Call, HostThread};
use crate::device::{Device, NameCaller};
use crate::error::Unsupported;
use crate::host_memory::HostMemory;
use crate::protocol::{self, Record};
use crate::steps::Progress;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};
use warpdbg_report::{Error, Result};

const STUB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwarpdbg_stub.so"));

/// The name of the stub's outermost frame, on the stack of a thread that is calling the runtime.
pub const STUB_ENTRY: &str = "warpdbg_thunks";

/// Why the server has stopped serving. The host thread that called waits until it goes on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pause {
    /// A kernel is to run, or to have another turn. See [`Device::launch`].
    Launch,
    /// A function in [`Server::stops_in`] has been called.
    Call(Rc<str>),
    /// A call has failed, and [`Server::stops_at_failures`] is set. The log has the failure.
    Failure,
    Unsupported(Unsupported),
}

/// How far a host thread's request has got.
pub(crate) enum Task {
    /// The call's arguments have not been checked yet.
    New(Call),
    Begun(Call),
    /// The thread has had no reply, since the call's next step waits for work.
    Waiting(Call),
    /// The reply is ready.
    Ended(Vec<Record>),
}

/// What a host thread is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Program,
    /// The stub's thread for callbacks, while it waits for one and while it runs one.
    IdleWorker,
    BusyWorker,
}

/// The connection of one host thread.
pub(crate) struct Client {
    socket: UnixStream,
    /// The index of the device of the thread's process.
    pub device: usize,
    pub thread: HostThread,
    pub role: Role,
    pub task: Option<Task>,
    /// The reply to a request that needs no steps. One can come from a callback, in the middle of a task.
    pub interlude: Option<Vec<Record>>,
}

/// The CUDA runtime of a program, and of the processes that it starts.
pub struct Server {
    /// The functions at whose calls the server pauses.
    pub stops_in: Vec<String>,
    pub stops_at_failures: bool,
    /// Whether devices that are made from now on look for hazards.
    pub is_checking: bool,
    /// Whether the user is stepping the host.
    pub(crate) is_stepping: bool,
    folder: PathBuf,
    listener: UnixListener,
    pub(crate) clients: Vec<Client>,
    /// The index of the client that a pause is about.
    pub(crate) paused: Option<usize>,
    /// The index of the device that has paused for a launch outside any call, and since when.
    pub(crate) background: Option<(usize, Instant)>,
    /// When the last such turn ended, and how long it took.
    pub(crate) last_turn: (Instant, Duration),
    /// Whether requests have been looked for since that turn.
    has_polled: bool,
    /// The index of the device that was used last.
    latest: Option<usize>,
    /// Each process's device, with the number that its stub has drawn.
    pub(crate) devices: Vec<(u64, Device)>,
    /// The functions that the stub has been told of, by their numbers.
    pub(crate) functions: Vec<Rc<Function>>,
    pub(crate) function_numbers: HashMap<(String, Version), u64>,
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
            is_stepping: false,
            folder: folder.to_owned(),
            listener: UnixListener::bind(&socket).map_err(Error::file("listen at", &socket))?,
            clients: Vec::new(),
            paused: None,
            background: None,
            last_turn: (Instant::now(), Duration::ZERO),
            has_polled: false,
            latest: None,
            devices: Vec::new(),
            functions: Vec::from(
                protocol::DRIVER_FUNCTIONS
                    .map(|name| Function::named(name, Version::Cuda13).into()),
            ),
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
    /// Outside any call, that is a thread that waits for the device, if there is one.
    pub fn paused(&mut self) -> Option<(&mut Device, Option<u64>)> {
        let (device, caller) = match (self.paused, self.background) {
            (Some(index), _) => (self.clients[index].device, Some(&self.clients[index])),
            (None, background) => (background?.0, self.waiting_clients(background?.0).next()),
        };
        let thread = caller.map(|client| client.thread.id);
        Some((&mut self.devices[device].1, thread))
    }

    /// Returns whether any thread has borrowed pages that a check protects.
    pub fn has_borrowed_pages(&self) -> bool {
        self.devices().any(Device::has_borrowed_pages)
    }

    /// Ends a check, so that the hazards behind unfinished work are known too.
    pub fn end_check(&mut self) {
        self.is_checking = false;
        self.devices.iter_mut().for_each(|(_, device)| device.end_check());
    }

    /// Starts the jobs and the callbacks that have become ready, and goes on with the calls whose
    /// waits are over.
    fn catch_up(&mut self) -> Option<Pause> {
        for (index, (_, device)) in self.devices.iter_mut().enumerate() {
            if !device.queue.is_empty() && device.run_ready_jobs() {
                self.background = Some((index, Instant::now()));
                return Some(Pause::Launch);
            }
        }
        for index in 0..self.clients.len() {
            let client = &mut self.clients[index];
            // A thread has no device until its first request.
            let Some((_, device)) = self.devices.get_mut(client.device) else { continue };
            if client.role == Role::IdleWorker
                && let Some(words) = device.worker.unsent.take()
            {
                client.role = Role::BusyWorker;
                let reply =
                    [Record::new(protocol::INVOKE, words), Record::new(protocol::RETURN, [])];
                protocol::send(&client.socket, &reply).ok();
            } else if let Some(Task::Waiting(call)) = &client.task
                && !call.steps.front().is_some_and(|step| device.must_wait(step))
                && let Some(pause) = self.advance(index)
            {
                return Some(pause);
            }
        }
        None
    }

    /// Goes on from any pause. If there is none, serves the requests that come within `patience`.
    /// A launch stays paused until it has been finished, or has given way.
    pub fn serve(&mut self, patience: Duration) -> Option<Pause> {
        if self.paused().is_some_and(|(device, _)| device.running.is_some()) {
            return Some(Pause::Launch);
        }
        if let Some((_, began)) = self.background.take() {
            (self.last_turn, self.has_polled) = ((Instant::now(), began.elapsed()), false);
        }
        if let Some(index) = self.paused.take() {
            self.set_stepping(self.is_stepping);
            return self.advance(index);
        }
        if let Some(pause) = self.catch_up() {
            return Some(pause);
        }
        let until_turn = self.time_until_turn();
        if std::mem::replace(&mut self.has_polled, true)
            && until_turn == Some(Duration::ZERO)
            && self.unpark()
        {
            return Some(Pause::Launch);
        }
        self.receive(if until_turn == Some(Duration::ZERO) { Duration::ZERO } else { patience })
    }

    /// Serves one request, if any comes within `patience`.
    fn receive(&mut self, patience: Duration) -> Option<Pause> {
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
                role: Role::Program,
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
        let host = HostMemory::of(Pid::from_raw(pid as i32));
        let is_known =
            |(drawn, device): &(u64, Device)| (*drawn, device.host.pid) == (program, host.pid);
        if let Some(index) = self.devices.iter().rposition(is_known) {
            return index;
        }
        let mut device = Device::new(host, self.name_caller.clone(), self.is_checking);
        let parent = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok().and_then(|status| {
            status.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
        });
        let relatives = self.devices.iter().filter(|(drawn, _)| *drawn == program).rev();
        if let Some((_, parent)) = relatives.max_by_key(|(_, other)| Some(other.host.pid) == parent)
        {
            (device.objects, device.registry) = (parent.objects.clone(), parent.registry.clone());
            device.is_late_fork = parent.is_in_use;
        }
        for (_, other) in &mut self.devices {
            if other.host.pid == host.pid
                || !Path::new(&format!("/proc/{}", other.host.pid)).exists()
            {
                other.release_memory();
            }
        }
        self.devices.push((program, device));
        self.devices.len() - 1
    }

    pub(crate) fn pause(&mut self, index: usize, pause: Pause) -> Option<Pause> {
        self.paused = Some(index);
        Some(pause)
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
            // The thread waits no longer. A second reply must not be sent before it has asked again.
            client.task =
                Some(if let Task::Waiting(call) = task { Task::Begun(call) } else { task });
            openings.push(Record::new(protocol::ASK_AGAIN, []));
            return reply(&openings);
        }
        let (progress, mut call) = match task {
            Task::Ended(mut actions) => {
                let result = actions.pop();
                return reply(&Vec::from_iter(
                    [openings, std::mem::take(&mut device.owed_actions), actions, device.protect()]
                        .concat()
                        .into_iter()
                        .chain(result),
                ));
            }
            Task::New(mut call) => {
                (device.begin_call(&mut call).and_then(|()| device.advance(&mut call)), call)
            }
            Task::Begun(mut call) | Task::Waiting(mut call) => (device.advance(&mut call), call),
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
            Ok(Progress::Waits) => {
                client.task = Some(Task::Waiting(call));
                return None;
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
