//! The thread list, and the focus. A grid has too many threads to list, so one row stands for
//! whichever of them is in focus.

use super::Adapter;
use crate::error::{Error, Result};
use serde_json::{Value, json};
use warpdbg_debugger::command::focus_request;
use warpdbg_debugger::inspect::OrLog;
use warpdbg_debugger::{Debuggee, Focus};

/// The id of the one GPU thread. Host threads keep gdb's numbers, which count up from 1.
const GPU_THREAD: i64 = 1_000_000_000;

pub fn thread_id(focus: Focus) -> i64 {
    if let Focus::Host(number) = focus { number.into() } else { GPU_THREAD }
}

impl Adapter {
    pub(super) fn thread(&self, id: i64) -> Result<Focus> {
        let focus = if id == GPU_THREAD { self.gpu } else { id.try_into().ok().map(Focus::Host) };
        focus.ok_or(Error::Stale { what: "thread", id })
    }

    pub(super) fn threads(&self) -> Result<Value> {
        let gpu = self.gpu.map(|focus| json!({"id": GPU_THREAD, "name": self.name_of(focus)}));
        // A dump, a recording and an earlier stop have no host threads.
        let host = self.inspect().ok().and_then(|inspector| inspector.live_host().ok());
        let hosts = host.and_then(|host| host.threads().or_log("no host threads are listed"));
        let host = |(id, name)| json!({"id": id, "name": format!("Host {id}: {name}")});
        let threads: Vec<_> =
            gpu.into_iter().chain(hosts.into_iter().flatten().map(host)).collect();
        if !threads.is_empty() {
            self.inbox.set_threads(threads.clone());
        }
        Ok(json!({"threads": threads}))
    }

    /// Moves the focus as the `focus` command would, or only reports it if `to` is missing.
    pub(super) fn focus(&mut self, to: Option<String>) -> Result<Value> {
        let Some(to) = to else { return self.describe_focus() };
        self.session_mut()?.control.focus_gpu(focus_request(&to)?)?;
        self.client.end_stop();
        self.inbox.respond(self.describe_focus());
        self.announce_focus();
        Ok(Value::Null)
    }

    /// Returns a thread's name, which also says whether its values are recomputed.
    fn name_of(&self, focus: Focus) -> String {
        let name = match focus {
            Focus::Gpu(thread) => thread.coordinates().to_string(),
            Focus::Host(number) => format!("Host {number}"),
        };
        let control = self.session().ok().filter(|_| focus.gpu().is_some()).map(|it| &it.control);
        name + match control {
            Some(control) if control.is_in_rerun() => ", rerun on the CPU",
            Some(control) if control.target().interpreter().is_some() => ", on the CPU",
            _ => "",
        }
    }

    fn describe_focus(&self) -> Result<Value> {
        let at = self.inspect()?.viewpoint()?;
        let mut body = json!(self.inspect()?.place(at)?);
        body["threadId"] = thread_id(at.focus).into();
        body["label"] = self.name_of(at.focus).into();
        Ok(body)
    }

    /// Announces the focus as a new stop, which makes every client read stack and variables again.
    pub(super) fn announce_focus(&mut self) {
        let Some(stop) = self.stop_event() else { return };
        let focus = self.inspect().ok().and_then(|inspector| inspector.focus);
        self.gpu = focus.filter(|focus| matches!(focus, Focus::Gpu(_))).or(self.gpu);
        self.frames.expire();
        self.nodes.expire();
        self.client.end_stop();
        // A dump has a past once it is rerun.
        if self.session.as_ref().is_some_and(|session| {
            session.control.is_in_rerun() && matches!(session.control.debuggee(), Debuggee::Dump(_))
        }) {
            self.client.event("capabilities", json!({"capabilities": {"supportsStepBack": true}}));
        }
        if let Ok(body) = self.describe_focus() {
            self.client.event("warpdbg/focus", body);
        }
        self.client.stopped(stop);
    }
}
