//! What the program has mapped on the host.

use super::Gdb;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

pub(super) struct Mapping {
    addresses: Range<u64>,
    executable: bool,
    /// A path, a name such as `[heap]`, or nothing.
    name: String,
}

impl Mapping {
    /// A line of `/proc/PID/maps`.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = |hex| u64::from_str_radix(hex, 16).ok();
        Some(Self {
            addresses: address(start)?..address(end)?,
            executable: fields.next()?.contains('x'),
            name: fields.nth(3).unwrap_or_default().trim_start().to_owned(),
        })
    }

    fn is_file(&self) -> bool {
        self.name.starts_with('/') && !self.name.starts_with("/dev/")
    }
}

impl Gdb {
    fn mappings(&self) -> Rc<[Mapping]> {
        let read = || {
            let maps = self.pid().and_then(|pid| std::fs::read(format!("/proc/{pid}/maps")).ok());
            let maps = maps.unwrap_or_default();
            String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse).collect()
        };
        self.cache.borrow_mut().mappings.get_or_insert_with(read).clone()
    }

    /// The program and its libraries.
    pub fn code_files(&self) -> Vec<PathBuf> {
        let mappings = self.mappings();
        let code = mappings.iter().filter(|found| found.executable && found.is_file());
        code.map(|found| PathBuf::from(&found.name)).collect()
    }

    /// The host's heap, stack and program are what a pointer that was never copied to the GPU
    /// points to.
    pub(super) fn is_host_only(&self, address: u64) -> bool {
        let is_host = |found: &Mapping| found.is_file() || found.name.starts_with('[');
        self.mappings().iter().any(|found| found.addresses.contains(&address) && is_host(found))
    }
}

#[cfg(test)]
mod tests {
    use super::Mapping;

    #[test]
    fn a_name_keeps_its_spaces() {
        let found = Mapping::parse("1000-2a00 r-xp 00002000 08:01 77     /opt/my  app").unwrap();
        assert_eq!((found.addresses, found.executable), (0x1000..0x2a00, true));
        assert_eq!(found.name, "/opt/my  app");
        assert_eq!(Mapping::parse("1000-2000 rw-p 00000000 00:00 0").unwrap().name, "");
    }
}
