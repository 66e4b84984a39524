//! A buffer as a heat map that zooms to an element.

use crossterm::event::KeyCode;
use warpdbg_debugger::report::{HeatMap, Patch, Window};

/// The factor by which each zoom reduces the rows and the columns that are shown.
const ZOOM: u64 = 8;

/// A heat map on the screen, with its zoom and its cursor.
pub struct MapView {
    pub map: HeatMap,
    /// The stack of zoomed windows. The last is shown.
    windows: Vec<Window>,
    /// The row and the column of the buffer that the cursor is on.
    cursor: [u64; 2],
    /// The patches as last drawn. `drawn` has their window, and the room that there was.
    pub patches: Vec<Vec<Patch>>,
    drawn: Option<(Window, [u64; 2])>,
}

impl MapView {
    pub fn new(map: HeatMap) -> Self {
        Self { windows: vec![map.whole()], map, cursor: [0, 0], patches: Vec::new(), drawn: None }
    }

    pub fn window(&self) -> Window {
        self.windows.last().cloned().unwrap_or(self.map.whole())
    }

    /// Cuts the window into patches for so many rows and columns of the screen.
    pub fn fit(&mut self, room: [u64; 2]) {
        let (is_new, wanted) = (self.drawn.is_none(), Some((self.window(), room)));
        if self.drawn != wanted {
            (self.patches, self.drawn) = (self.map.patches(&self.window(), room), wanted);
        }
        if is_new && self.selected().is_some_and(|patch| !patch.is_marked()) {
            self.next_mark();
        }
    }

    pub fn is_selected(&self, patch: &Patch) -> bool {
        patch.window.iter().zip(self.cursor).all(|(side, at)| side.contains(&at))
    }

    pub fn selected(&self) -> Option<&Patch> {
        self.patches.iter().flatten().find(|patch| self.is_selected(patch))
    }

    /// Returns the row and the column, if the cursor is on one element.
    pub fn element(&self) -> Option<[u64; 2]> {
        let is_single = self.selected()?.window.iter().all(|side| side.end - side.start == 1);
        is_single.then_some(self.cursor)
    }

    /// Puts the cursor on a marked element of the selected patch, so that zooming leads there.
    fn aim(&mut self) {
        let mut window =
            self.selected().filter(|patch| patch.is_marked()).map(|patch| patch.window.clone());
        while let Some(outer) = window.take() {
            self.cursor = [outer[0].start, outer[1].start];
            let marked =
                self.map.patches(&outer, [ZOOM; 2]).into_iter().flatten().find(Patch::is_marked);
            window = marked.map(|part| part.window).filter(|part| *part != outer);
        }
    }

    fn next_mark(&mut self) {
        let all = self.patches.iter().flatten();
        let later = all.clone().skip_while(|patch| !self.is_selected(patch)).skip(1);
        if let Some(found) = later.chain(all).find(|patch| patch.is_marked()) {
            self.cursor = [found.window[0].start, found.window[1].start];
            self.aim();
        }
    }

    fn zoom_in(&mut self) {
        let Some((window, room)) = self.drawn.clone().filter(|_| self.element().is_none()) else {
            return;
        };
        self.windows.push([0, 1].map(|axis| {
            let side = &window[axis];
            let size = ((side.end - side.start) / ZOOM).max(room[axis]).min(side.end - side.start);
            let start =
                self.cursor[axis].saturating_sub(size / 2).clamp(side.start, side.end - size);
            start..start + size
        }));
        self.fit(room);
    }

    fn shift(&mut self, axis: usize, is_forwards: bool) {
        let Some(side) = self.selected().map(|patch| patch.window[axis].clone()) else { return };
        let wanted = if is_forwards { Some(side.end) } else { side.start.checked_sub(1) };
        let Some(at) = wanted.filter(|at| self.map.whole()[axis].contains(at)) else { return };
        self.cursor[axis] = at;
        // At the edge, the windows follow.
        for shown in self
            .windows
            .iter_mut()
            .map(|window| &mut window[axis])
            .filter(|side| !side.contains(&at))
        {
            let size = shown.end - shown.start;
            *shown = if is_forwards { at + 1 - size..at + 1 } else { at..at + size };
        }
        self.drawn.clone().into_iter().for_each(|(_, room)| self.fit(room));
        self.aim();
    }

    /// Handles a key. Returns false if the key closes the map.
    pub fn press(&mut self, key: KeyCode) -> bool {
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.shift(0, false),
            KeyCode::Down | KeyCode::Char('j') => self.shift(0, true),
            KeyCode::Left | KeyCode::Char('h') => self.shift(1, false),
            KeyCode::Right | KeyCode::Char('l') => self.shift(1, true),
            KeyCode::Enter | KeyCode::Char('+') => self.zoom_in(),
            KeyCode::Backspace | KeyCode::Char('-') => {
                self.windows.truncate((self.windows.len() - 1).max(1))
            }
            KeyCode::Char('!') => self.next_mark(),
            _ => return false,
        }
        true
    }
}
