//! Decides when a launch that has given way gets its next turn, and whether the host may run then.

use crate::server::{Client, Role, Server, Task};
use std::time::{Duration, Instant};

/// The least time that running host threads get between two turns of launches that have given way.
const HOST_TIME: Duration = Duration::from_millis(1);
/// That time while the launch has nothing new to see. It may be counting towards a timeout.
const IDLE_TIME: Duration = Duration::from_millis(50);
/// That time while the user steps the host, since a turn may have to interrupt the step.
const STEPPING_TIME: Duration = Duration::from_millis(500);

impl Server {
    /// Returns the threads that wait for work of the device with this index.
    pub(crate) fn waiting_clients(&self, device: usize) -> impl Iterator<Item = &Client> {
        let all = self.clients.iter().filter(move |client| client.device == device);
        all.filter(|client| matches!(client.task, Some(Task::Waiting(_))))
    }

    /// Returns whether a device's process has a thread that is not waiting for the server.
    fn has_running_threads(&self, device: usize) -> bool {
        let all = self.clients.iter().enumerate().filter(|(_, client)| client.device == device);
        let held = all.filter(|(index, client)| {
            self.paused == Some(*index)
                || client.role == Role::IdleWorker
                || matches!(client.task, Some(Task::Waiting(_)))
        });
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.devices[device].1.host.pid));
        threads.map_or(0, Iterator::count) > held.count()
    }

    /// Returns the process whose threads must stand still during the paused launch's turn, if any.
    pub fn process_to_stop(&self) -> Option<u32> {
        let index =
            self.paused.map(|it| self.clients[it].device).or(self.background.map(|it| it.0))?;
        let device = &self.devices[index].1;
        (device.launch_may_meet_host() && self.has_running_threads(index))
            .then_some(device.journal.process.pid)
    }

    /// Pauses for a launch that has given way, and returns whether there is one. Of several
    /// processes, the one that has had the fewest turns goes first.
    pub fn unpark(&mut self) -> bool {
        let Some(index) = self.next_to_turn().filter(|_| self.paused.is_none()) else {
            return false;
        };
        self.background = Some((index, Instant::now()));
        self.devices[index].1.unpark()
    }

    /// Returns the index of the device whose launch has the next turn. An ended process has none.
    fn next_to_turn(&self) -> Option<usize> {
        let is_alive = |index: &usize| self.clients.iter().any(|client| client.device == *index);
        let parked = (0..self.devices.len()).filter(|it| !self.devices[*it].1.parked.is_empty());
        parked.filter(is_alive).min_by_key(|index| self.devices[*index].1.turn_count)
    }

    /// Returns how long it is until a launch that has given way gets its next turn. Running host
    /// threads get as much time as the last turn took, and more while a turn would find nothing new.
    pub(crate) fn time_until_turn(&self) -> Option<Duration> {
        let (device, (ended, length)) = (self.next_to_turn()?, self.last_turn);
        let is_awaited = self.waiting_clients(device).next().is_some();
        let pause = match is_awaited && !self.has_running_threads(device) {
            true => Duration::ZERO,
            false if self.is_stepping && !is_awaited => STEPPING_TIME,
            false if ended.elapsed() < IDLE_TIME && self.devices[device].1.has_no_news() => {
                IDLE_TIME
            }
            false => length.clamp(HOST_TIME, STEPPING_TIME),
        };
        Some(pause.saturating_sub(ended.elapsed()))
    }

    /// Returns Linux's id for each thread that is running a callback.
    pub fn callback_threads(&self) -> Vec<u64> {
        let busy = self.clients.iter().filter(|client| client.role == Role::BusyWorker);
        busy.map(|client| client.thread.id).collect()
    }

    /// Says whether the user is stepping the host. A step then has some time before the next turn.
    pub fn set_stepping(&mut self, is_stepping: bool) {
        self.is_stepping = is_stepping;
        if is_stepping {
            self.last_turn.0 = Instant::now();
        }
    }
}
