//! Data breakpoints. Their places exist only in a running kernel, so after a restart each waits
//! until its thread is back where the user set it.

use super::Adapter;
use crate::error::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use warpdbg_debugger::control::{BreakRequest, HitAction, WatchKind};
use warpdbg_debugger::cuda::{Coordinates, Selection};
use warpdbg_debugger::inspect::{Expression, Viewpoint};
use warpdbg_debugger::report::Place;
use warpdbg_debugger::target::Location;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataPlace {
    variables_reference: Option<i64>,
    name: String,
    frame_id: Option<i64>,
}

/// Where the thread in focus stood when a data breakpoint was set.
#[derive(Clone, PartialEq)]
pub struct Home {
    thread: Coordinates,
    function: String,
    line: Location,
}

impl Home {
    /// Returns a breakpoint that stops there once.
    pub fn reminder(&self) -> BreakRequest {
        let selection = Selection::of(self.thread);
        BreakRequest {
            selection,
            action: HitAction::StopOnce,
            ..BreakRequest::at(self.line.clone())
        }
    }

    pub fn is_near(&self, other: &Self) -> bool {
        (self.thread, &self.function) == (other.thread, &other.function)
    }
}

impl Adapter {
    pub(super) fn home(&self) -> Option<Home> {
        let inspector = self.inspect().ok()?;
        let Place { gpu, site, .. } =
            inspector.place(Viewpoint { frame: 0, ..inspector.viewpoint().ok()? }).ok()?;
        let line = Location::Line { file: site.file?, line: site.line? };
        Some(Home { thread: gpu?.coordinates, function: site.function, line })
    }

    pub(super) fn data_breakpoint_info(&self, args: DataPlace) -> Result<Value> {
        let place = match args.variables_reference {
            Some(id @ 1..) => self.child(id, &args.name)?.map(|(at, path)| (at, path.to_string())),
            _ => self.viewpoint(args.frame_id).ok().map(|at| (at, args.name)),
        };
        let inspector = self.inspect()?;
        let is_watchable = |(at, text): &(Viewpoint, String)| {
            Expression::parse(text).is_ok_and(|place| inspector.can_watch(*at, &place))
        };
        Ok(match place.filter(is_watchable) {
            Some((at, place)) => json!({
                "dataId": format!("{}:{place}", at.frame),
                "description": place,
                "accessTypes": ["write", "read", "readWrite"],
                "canPersist": false,
            }),
            None => json!({
                "dataId": null,
                "description": "only a kernel's memory, and its local numbers and pointers, can be watched",
            }),
        })
    }

    /// Sets a watchpoint. Its id has the level of a frame, a colon, and the place's expression there.
    pub(super) fn insert_watchpoint(&mut self, id: &str, access: Option<&str>) -> Result<u32> {
        let kind = match access {
            Some("read") => WatchKind::Read,
            Some("readWrite") => WatchKind::Access,
            _ => WatchKind::Write,
        };
        let (level, place) = id.split_once(':').unwrap_or(("", id));
        let (session, place) = (self.session_mut()?, Expression::parse(place)?);
        let at = Viewpoint { frame: level.parse().unwrap_or(0), ..session.inspect().viewpoint()? };
        Ok(session.diagnose().add_watchpoint(at, &place, kind)?.number)
    }
}
