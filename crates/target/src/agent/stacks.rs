//! Gives the agent's return addresses their functions and lines.

use addr2line::Loader;
use std::cell::RefCell;
use std::collections::HashMap;
use warpdbg_agent::log::Frame;
use warpdbg_report::Site;
use warpdbg_source::names;

#[derive(Default)]
pub(crate) struct Symbols {
    /// The debug information of each file, or `None` if it cannot be read.
    loaders: RefCell<HashMap<String, Option<Loader>>>,
}

impl Symbols {
    /// Returns a named frame for each inlined call at a frame's address, innermost first.
    pub fn named(&self, frame: &Frame) -> Vec<Frame> {
        if !frame.function.is_empty() || frame.object.is_empty() {
            return vec![frame.clone()];
        }
        let mut loaders = self.loaders.borrow_mut();
        let loader =
            loaders.entry(frame.object.clone()).or_insert_with(|| Loader::new(&frame.object).ok());
        let symbol = loader.as_ref().and_then(|loader| loader.find_symbol(frame.address));
        let mut outer = frame.clone();
        outer.function = symbol.map_or("??".into(), names::short_name);
        let mut inlined = loader.as_ref().and_then(|loader| loader.find_frames(frame.address).ok());
        let describe = |found: addr2line::Frame<'_, _>| {
            let name = found.function.as_ref().and_then(|name| name.raw_name().ok());
            let place = found.location.and_then(|at| at.file.zip(at.line));
            let ((file, line), mut named) = (place.unwrap_or_default(), outer.clone());
            named.function = name.map_or(named.function, |name| names::short_name(&name));
            (named.file, named.line) = (file.to_owned(), line);
            named
        };
        let all: Vec<_> =
            std::iter::from_fn(|| inlined.as_mut()?.next().ok()?).map(describe).collect();
        if all.is_empty() { vec![outer] } else { all }
    }
}

pub(super) fn site(frame: &Frame) -> Site {
    let source = (frame.line > 0).then(|| (frame.file.clone().into(), frame.line));
    Site::on_host(&frame.function, source)
}
