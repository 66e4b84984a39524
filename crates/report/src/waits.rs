//! What the threads of a hang wait for.

use crate::{Scalar, Site, plural};
use serde::Serialize;
use std::fmt;

/// What a thread waits for. The likelier causes of a hang come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Mbarrier,
    Poll,
    GridBarrier,
    /// The thread waits for nothing that can be seen.
    Running,
    ClusterBarrier,
    /// The thread waits for other lanes of its warp.
    Warp,
    Barrier,
}

/// Threads that wait for the same thing on the same line.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Waiters {
    pub what: WaitKind,
    pub count: u64,
    #[serde(flatten)]
    pub site: Site,
    /// What the first of these threads keeps reading.
    #[serde(flatten)]
    pub polled: Option<Polled>,
}

/// A place that a waiting thread keeps reading.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Polled {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Scalar>,
    #[serde(flatten)]
    pub mbarrier: Option<Mbarrier>,
}

/// The state of one of the hardware's barriers in shared memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Mbarrier {
    pub phase: u32,
    pub expected_arrivals: i32,
    pub pending_arrivals: i32,
    pub pending_bytes: i32,
}

impl Mbarrier {
    /// Decodes an mbarrier in sm_90's undocumented layout, which keeps each count negated.
    pub fn from_bits(bits: u64) -> Self {
        let count = |first: u32, width: u32| {
            -(((bits << (64 - first - width)) as i64 >> (64 - width)) as i32)
        };
        Self {
            phase: (bits >> 63) as u32,
            expected_arrivals: count(1, 20),
            pending_bytes: count(21, 21),
            pending_arrivals: count(43, 20),
        }
    }
}

impl From<warpdbg_interp::Mbarrier> for Mbarrier {
    fn from(barrier: warpdbg_interp::Mbarrier) -> Self {
        Self {
            phase: barrier.parity,
            expected_arrivals: barrier.expected as i32,
            pending_arrivals: barrier.pending as i32,
            pending_bytes: barrier.bytes,
        }
    }
}

impl fmt::Display for Mbarrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { phase, expected_arrivals: all, pending_arrivals: some, pending_bytes: bytes } =
            self;
        write!(f, "is in phase {phase}, and still expects {some} of its {all} arrivals")?;
        match bytes {
            ..0 => write!(f, ", but has had {} bytes more than it expects", bytes.unsigned_abs()),
            _ => write!(f, " and {bytes} bytes"),
        }
    }
}

impl fmt::Display for Waiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (who, at) = (plural(self.count, "thread"), self.site.location());
        let (s, are) = if self.count == 1 { ("s", "is") } else { ("", "are") };
        let name = self.polled.as_ref().map_or("", |polled| &polled.name);
        match self.what {
            WaitKind::Mbarrier => write!(f, "{who} wait{s} at {at} for the mbarrier {name}"),
            WaitKind::Poll => write!(f, "{who} at {at} keep{s} reading {name}"),
            WaitKind::GridBarrier => {
                return write!(f, "{who} wait{s} at the grid's barrier at {at}");
            }
            WaitKind::Running => write!(f, "{who} {are} still running at {at}"),
            WaitKind::ClusterBarrier => write!(f, "{who} wait{s} at the cluster's barrier at {at}"),
            WaitKind::Warp => {
                write!(f, "{who} wait{s} at {at} for lanes of the warp that are elsewhere")
            }
            WaitKind::Barrier => write!(f, "{who} wait{s} at the barrier at {at}"),
        }?;
        match &self.polled {
            Some(Polled { mbarrier: Some(state), .. }) => write!(f, ", which {state}"),
            Some(Polled { value: Some(value), .. }) => write!(f, ", which is {value}"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    /// From an H100: one thread has arrived and announced 2,048 bytes, of which 1,024 have come.
    #[test]
    fn an_mbarrier_keeps_its_counts_negated() {
        let expected = super::Mbarrier {
            phase: 0,
            expected_arrivals: 1,
            pending_arrivals: 0,
            pending_bytes: 1024,
        };
        assert_eq!(super::Mbarrier::from_bits(0x3ff_801f_fffe), expected);
    }
}
