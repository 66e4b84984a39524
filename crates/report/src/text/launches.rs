//! Launches and their pointers, as text.

use crate::{Buffer, LaunchInfo, Launches, Memory, Pointer, plural};
use std::fmt;

impl fmt::Display for LaunchInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_NAME_CHARACTERS: usize = 60;
        const SHOWN_CALLERS: usize = 4;
        let is_long = self.kernel.chars().count() > MAX_NAME_CHARACTERS;
        let kernel = self.kernel.split('<').next().filter(|_| is_long).unwrap_or(&self.kernel);
        write!(f, "Launch {} of {kernel}<<<{}, {}>>>", self.number, self.grid_dim, self.block_dim)?;
        if self.from_graph {
            f.write_str(", in a graph")?;
        }
        for (index, site) in self.frames.iter().take(SHOWN_CALLERS).enumerate() {
            write!(f, ", {} {site}", if index == 0 { "from" } else { "called from" })?;
        }
        Ok(())
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        if let Some(tensor) = &self.tensor {
            let size = plural(tensor.storage.end.saturating_sub(tensor.address), "byte");
            let what = tensor.in_words(name).unwrap_or_else(|| format!("a tensor of {size}"));
            return write!(f, "{name} is {what}");
        }
        let Some(Buffer { bytes, offset, allocated, freed }) = &self.allocation else {
            let what = match self.memory {
                Memory::Host => "host memory, which this GPU cannot reach",
                _ => "memory that was freed",
            };
            return write!(f, "{name} points to {what}");
        };
        let (size, allocated) = (plural(*bytes, "byte"), allocated.location());
        match offset {
            0 => write!(f, "{name} points to ")?,
            _ => write!(f, "{name} points {} into ", plural(*offset, "byte"))?,
        }
        match (freed, self.memory) {
            (Some(freed), _) => {
                write!(f, "{size} freed at {}, allocated at {allocated}", freed.location())
            }
            (_, Memory::Pool) => write!(f, "a pool's block of {size}"),
            (_, Memory::Pinned) => {
                write!(f, "{size} of pinned host memory, allocated at {allocated}")
            }
            _ => write!(f, "{size}, allocated at {allocated}"),
        }
    }
}

impl fmt::Display for Launches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.launches.iter().try_for_each(|launch| writeln!(f, "{launch}"))?;
        write!(f, "{} of {} so far.", self.launches.len(), self.total)
    }
}
