//! Frames, and the source files that they are in.

use super::Adapter;
use crate::advice::for_editors;
use crate::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use warpdbg_debugger::Focus;
use warpdbg_debugger::inspect::Viewpoint;
use warpdbg_debugger::report::Site;

const NO_LINES: &str =
    "// This code has no line information. Build it with -g -G, or with -lineinfo.";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackTrace {
    thread_id: i64,
    start_frame: Option<usize>,
    levels: Option<usize>,
}

/// Returns the first source reference. It differs from server to server, so that an editor's
/// breakpoints from earlier sessions are told apart. The protocol allows 31 bits.
fn first_reference() -> i64 {
    i64::from(std::process::id() % (1 << 20)) * 1024 + 1
}

impl Adapter {
    pub(super) fn stack_trace(&mut self, args: StackTrace) -> Result<Value> {
        let focus = self.thread(args.thread_id)?;
        let frames = self.inspect()?.backtrace(focus)?;
        let levels = args.levels.filter(|&levels| levels > 0).unwrap_or(usize::MAX);
        let mut rows = Vec::new();
        // VS Code selects only a frame that has a source, and shows no variables without one.
        let inspector = self.inspect()?;
        let lacks_sources = frames.iter().all(|frame| inspector.source_of(&frame.site).is_none());
        for frame in frames.iter().skip(args.start_frame.unwrap_or(0)).take(levels) {
            let (site, source) = (&frame.site, self.source(&frame.site));
            let mut name = warpdbg_debugger::report::abridged(&site.function);
            if frame.inlined {
                name += " [inlined]";
            }
            let line = site.barrier_line.or(site.line);
            if let (None, Some(file), Some(line)) = (&source, &site.file, line) {
                name += &format!(" ({file}:{line}, not found)");
            }
            let line = line.filter(|_| source.is_some());
            let (source, line) = match lacks_sources {
                true => (Some(self.embed(site, "no source")), Some(1)),
                false => (source, line),
            };
            rows.push(json!({
                "id": self.frames.add(Viewpoint { focus, frame: frame.level }),
                "name": name,
                "line": line.map_or(0, |line| self.client_info.line_to_client(line)),
                "column": line.map_or(0, |_| self.client_info.first_column()),
                "presentationHint": source.is_none().then_some("subtle"),
                "source": source,
                // Only GPU code can be disassembled.
                "instructionPointerReference": matches!(focus, Focus::Gpu(_)).then_some(&frame.pc),
            }));
        }
        Ok(json!({"stackFrames": rows, "totalFrames": frames.len()}))
    }

    pub(super) fn source(&mut self, site: &Site) -> Option<Value> {
        let source = self.inspect().ok()?.source_of(site)?;
        if let Some(path) = &source.path {
            let origin = source.changed.then_some("changed since it was compiled");
            return Some(json!({"name": site.file, "path": path.to_str(), "origin": origin}));
        }
        Some(self.embed(site, "recording"))
    }

    /// Describes a source that has no path, whose text the client has to ask for.
    fn embed(&mut self, site: &Site, origin: &str) -> Value {
        let known = self.embedded.iter().position(|known| known.source == site.source);
        let index = known.unwrap_or_else(|| {
            self.embedded.push(site.clone());
            self.embedded.len() - 1
        });
        let name = site.file.as_deref().unwrap_or("No line information");
        json!({"name": name, "sourceReference": first_reference() + index as i64, "origin": origin})
    }

    pub(super) fn source_text(&self, id: i64) -> Result<Value> {
        let session = self.session()?;
        let index = usize::try_from(id.saturating_sub(first_reference())).ok();
        let site = index.and_then(|index| self.embedded.get(index));
        let site = site.ok_or(Error::Stale { what: "source", id })?;
        let problem = || session.context().sources.problem(site.source.as_ref()?);
        let text = session.inspect().source_of(site).map(|source| source.text.to_string());
        let text = text.or_else(|| Some(format!("// {}.", problem()?.worded(for_editors))));
        Ok(json!({"content": text.as_deref().unwrap_or(NO_LINES)}))
    }

    /// Returns the frame that the client names, or else the selected one.
    pub(super) fn viewpoint(&self, frame_id: Option<i64>) -> Result<Viewpoint> {
        let Some(id) = frame_id else { return Ok(self.inspect()?.viewpoint()?) };
        self.frames.get(id).copied()
    }
}
