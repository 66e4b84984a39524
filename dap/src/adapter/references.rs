//! The numbers by which the client names frames and variables.

use crate::error::{Error, Result};

/// Items by their protocol numbers. All of them expire when the program or the focus moves.
pub struct References<T> {
    what: &'static str,
    /// The number of `items[0]`. It grows, so that an old number never names a new item.
    first: i64,
    items: Vec<T>,
}

impl<T> References<T> {
    pub fn new(what: &'static str) -> Self {
        Self { what, first: 1, items: Vec::new() }
    }

    pub fn add(&mut self, item: T) -> i64 {
        self.items.push(item);
        self.first + self.items.len() as i64 - 1
    }

    pub fn get(&self, id: i64) -> Result<&T> {
        let index = usize::try_from(id.saturating_sub(self.first)).ok();
        index.and_then(|index| self.items.get(index)).ok_or(Error::Stale { what: self.what, id })
    }

    pub fn expire(&mut self) {
        self.first += std::mem::take(&mut self.items).len() as i64;
    }
}
