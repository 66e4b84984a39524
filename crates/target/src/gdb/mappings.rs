//! What the program has mapped on the host.

use super::Gdb;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

/// The least that a GPU's memory takes of the host's addresses. Smaller gaps guard stacks and
/// libraries.
const DEVICE_PAGE_BYTES: u64 = 2 << 20;

pub(super) struct Mapping {
    pub addresses: Range<u64>,
    /// The permissions, such as `r-xp`.
    pub permissions: String,
    /// A path, a name such as `[heap]`, or nothing.
    pub name: String,
}

impl Mapping {
    /// Parses a line of `/proc/PID/maps`.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = |hex| u64::from_str_radix(hex, 16).ok();
        Some(Self {
            addresses: address(start)?..address(end)?,
            permissions: fields.next()?.to_owned(),
            name: fields.nth(3).unwrap_or_default().trim_start().to_owned(),
        })
    }

    pub(super) fn is_file(&self) -> bool {
        self.name.starts_with('/') && !self.name.starts_with("/dev/")
    }
}

impl Gdb {
    pub(super) fn mappings(&self) -> Rc<[Mapping]> {
        let read = || {
            let maps = self.pid().and_then(|pid| std::fs::read(format!("/proc/{pid}/maps")).ok());
            let maps = maps.unwrap_or_default();
            String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse).collect()
        };
        self.cache.borrow_mut().mappings.get_or_insert_with(read).clone()
    }

    /// Returns the addresses that are set aside but hold nothing on the host, as those of device
    /// memory are. A debugger can read them all the same, and gets zeros.
    pub(super) fn reserved_ranges(&self) -> Vec<Range<u64>> {
        let is_reserved = |found: &&Mapping| {
            found.permissions.starts_with("---")
                && found.addresses.end - found.addresses.start >= DEVICE_PAGE_BYTES
        };
        self.mappings().iter().filter(is_reserved).map(|found| found.addresses.clone()).collect()
    }

    /// Returns whether any of these addresses can be device memory, or `None` without a process.
    pub(super) fn may_hold_device_memory(&self, addresses: &RangeInclusive<u64>) -> Option<bool> {
        let mappings = Some(self.mappings()).filter(|all| !all.is_empty())?;
        let overlaps =
            |at: &Range<u64>| at.start <= *addresses.end() && *addresses.start() < at.end;
        let shared = mappings.iter().filter(|found| found.name.starts_with("/dev/"));
        Some(shared.map(|found| &found.addresses).chain(&self.reserved_ranges()).any(overlaps))
    }
}

#[cfg(test)]
mod tests {
    use super::Mapping;

    #[test]
    fn a_name_keeps_its_spaces() {
        let found = Mapping::parse("1000-2a00 r-xp 00002000 08:01 77     /opt/my  app").unwrap();
        assert_eq!((found.addresses, &*found.permissions), (0x1000..0x2a00, "r-xp"));
        assert_eq!(found.name, "/opt/my  app");
        assert_eq!(Mapping::parse("1000-2000 rw-p 00000000 00:00 0").unwrap().name, "");
    }
}
