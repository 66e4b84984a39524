//! Grids, blocks and threads.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::RangeInclusive;

/// Why text is no coordinate, or no range of coordinates.
#[derive(Debug, thiserror::Error)]
pub enum CoordinateError {
    #[error("'{0}' has more than three coordinates")]
    TooManyAxes(String),
    #[error("'{0}' is not a coordinate; write 3, 3,1 or 3,1,0")]
    NotNumber(String),
    #[error("the range '{0}' is empty")]
    EmptyRange(String),
}

type Result<T> = std::result::Result<T, CoordinateError>;

pub const WARP_SIZE: u32 = 32;

/// A size or an index in three dimensions: `[x, y, z]`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    pub fn volume(self) -> u64 {
        self.0.iter().fold(1, |all: u64, &side| all.saturating_mul(side.into()))
    }

    pub fn contains(self, index: Self) -> bool {
        index.0.iter().zip(self.0).all(|(&at, side)| at < side)
    }

    /// Returns the rank of `index` in a box of this size, with x counting fastest.
    pub fn linear(self, index: Self) -> u64 {
        let axes = index.0.into_iter().zip(self.0).rev();
        axes.fold(0, |rank: u64, (at, side)| rank.wrapping_mul(side.into()).wrapping_add(at.into()))
    }

    pub fn unravel(self, rank: u64) -> Self {
        let [width, height, _] = self.0.map(|side| u64::from(side.max(1)));
        Self([rank % width, rank / width % height, rank / width / height].map(|at| at as u32))
    }

    /// Parses `1`, `1,2` or `(1, 2, 3)`. Axes that are left out get `missing`.
    pub fn parse(text: &str, missing: u32) -> Result<Self> {
        let mut axes = [missing; 3];
        for (axis, part) in axes.iter_mut().zip(split_axes(text)?) {
            *axis = number(part)?;
        }
        Ok(Self(axes))
    }

    /// Returns `4` for `(4,0,0)`, as commands take an index.
    pub fn brief(self) -> String {
        if let [x, 0, 0] = self.0 { x.to_string() } else { self.to_string() }
    }

    /// Returns `4` for `(4,1,1)`, as launches give a size.
    pub fn as_size(self) -> String {
        match self.0 {
            [x, 1, 1] => x.to_string(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "({x},{y},{z})")
    }
}

fn split_axes(text: &str) -> Result<Vec<&str>> {
    let parts: Vec<_> = text.trim().trim_matches(['(', ')']).split(',').map(str::trim).collect();
    match parts.len() {
        ..=3 => Ok(parts),
        _ => Err(CoordinateError::TooManyAxes(text.to_owned())),
    }
}

fn number(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| CoordinateError::NotNumber(text.to_owned()))
}

/// One kernel launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grid {
    pub device: u32,
    pub id: u64,
    pub blocks: Dim3,
    pub threads: Dim3,
}

impl Grid {
    pub fn thread(self, block: Dim3, thread: Dim3) -> ThreadId {
        ThreadId { grid: self, block, rank: self.threads.linear(thread) as u32 }
    }
}

/// One thread of one launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadId {
    pub grid: Grid,
    pub block: Dim3,
    /// The thread's place in its block, with x counting fastest. Warps are cut from this order.
    pub rank: u32,
}

impl ThreadId {
    pub fn thread(self) -> Dim3 {
        self.grid.threads.unravel(self.rank.into())
    }

    pub fn warp(self) -> u32 {
        self.rank / WARP_SIZE
    }

    pub fn lane(self) -> u32 {
        self.rank % WARP_SIZE
    }

    /// Returns another lane of the same warp. Lane 0 stands for the warp.
    pub fn with_lane(self, lane: u32) -> Self {
        Self { rank: self.rank - self.lane() + lane % WARP_SIZE, ..self }
    }

    /// Returns a key that sorts threads as launches, blocks and threads are numbered.
    pub fn order(self) -> (u32, u64, u64, u32) {
        (self.grid.device, self.grid.id, self.block_rank(), self.rank)
    }

    /// Returns the rank of the thread's block in its grid, with x counting fastest.
    pub fn block_rank(self) -> u64 {
        self.grid.blocks.linear(self.block)
    }

    pub fn coordinates(self) -> Coordinates {
        Coordinates { block: self.block, thread: self.thread() }
    }
}

/// A thread as users name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Coordinates {
    pub block: Dim3,
    pub thread: Dim3,
}

impl fmt::Display for Coordinates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {} thread {}", self.block, self.thread)
    }
}

/// A box of coordinates, such as `0..4` or `2, *`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span([RangeInclusive<u32>; 3]);

impl Span {
    /// Parses a span. Each axis is a number, `a..b` (without b), `a-b` (with b) or `*`. `all` is
    /// everything.
    pub fn parse(text: &str) -> Result<Self> {
        if matches!(text.trim(), "all" | "*") {
            return Ok(Self([0..=u32::MAX, 0..=u32::MAX, 0..=u32::MAX]));
        }
        let mut axes = [0..=0, 0..=0, 0..=0];
        for (axis, part) in axes.iter_mut().zip(split_axes(text)?) {
            let empty = || CoordinateError::EmptyRange(part.to_owned());
            *axis = if part == "*" {
                0..=u32::MAX
            } else if let Some((first, last)) = part.split_once("..=").or(part.split_once('-')) {
                number(first)?..=number(last)?
            } else if let Some((first, end)) = part.split_once("..") {
                number(first)?..=number(end)?.checked_sub(1).ok_or_else(empty)?
            } else {
                number(part)?..=number(part)?
            };
            if axis.is_empty() {
                return Err(empty());
            }
        }
        Ok(Self(axes))
    }

    pub fn contains(&self, index: Dim3) -> bool {
        self.0.iter().zip(index.0).all(|(axis, at)| axis.contains(&at))
    }

    pub fn axes(&self) -> [RangeInclusive<u32>; 3] {
        self.0.clone()
    }

    pub fn first(&self) -> Dim3 {
        Dim3(self.0.each_ref().map(|axis| *axis.start()))
    }

    /// Returns the span's one member, if it has only one.
    pub fn single(&self) -> Option<Dim3> {
        self.0.iter().all(|axis| axis.start() == axis.end()).then(|| self.first())
    }
}

impl From<Dim3> for Span {
    fn from(index: Dim3) -> Self {
        Self(index.0.map(|at| at..=at))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |axis: &RangeInclusive<u32>| match (*axis.start(), *axis.end()) {
            (0, u32::MAX) => "*".to_owned(),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        write!(f, "({})", self.0.each_ref().map(axis).join(","))
    }
}

/// Some threads of any grid. What is not named is not restricted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub blocks: Option<Span>,
    pub threads: Option<Span>,
}

impl Selection {
    /// Selects one thread.
    pub fn of(Coordinates { block, thread }: Coordinates) -> Self {
        let only = |index: Dim3| Some(Span(index.0.map(|at| at..=at)));
        Self { blocks: only(block), threads: only(thread) }
    }

    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    pub fn contains(&self, id: ThreadId) -> bool {
        self.blocks.as_ref().is_none_or(|blocks| blocks.contains(id.block))
            && self.threads.as_ref().is_none_or(|threads| threads.contains(id.thread()))
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("block", &self.blocks), ("thread", &self.threads)];
        let parts =
            parts.iter().filter_map(|(name, span)| Some(format!("{name} {}", span.as_ref()?)));
        f.write_str(&parts.collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warps_are_cut_with_x_fastest() {
        let grid = Grid { device: 0, id: 1, blocks: Dim3([2, 1, 1]), threads: Dim3([5, 4, 3]) };
        let id = grid.thread(Dim3::default(), Dim3([2, 3, 1]));
        assert_eq!((id.rank, id.warp(), id.lane()), (2 + 3 * 5 + 20, 1, 5));
        assert_eq!(id.with_lane(0).thread(), Dim3([2, 2, 1]));
    }

    #[test]
    fn spans() {
        for (text, shown) in
            [("3", "(3,0,0)"), ("( 0..4 , * )", "(0-3,*,0)"), ("1-2,0,5", "(1-2,0,5)")]
        {
            assert_eq!(Span::parse(text).unwrap().to_string(), shown);
        }
        for text in ["", "-1", "4..4", "0..0", "1,2,3,4", "x"] {
            assert!(Span::parse(text).is_err(), "{text}");
        }
    }
}
