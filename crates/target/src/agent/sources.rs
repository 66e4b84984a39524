//! The texts that the program has given to NVRTC. Such kernels have no file.

use super::Log;
use crate::Sources;
use std::collections::{HashMap, HashSet};
use warpdbg_agent::log::Source;
use warpdbg_source::names;

/// The texts that a process has given to NVRTC.
#[derive(Default)]
pub struct LoggedSources(Vec<Source>);

impl LoggedSources {
    pub fn of(log: &Log) -> Self {
        Self(log.journal.sources.iter().cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes the texts of a kernel available as its sources. Of several with one name, the kernel's
    /// is the only one that mentions it.
    pub fn show(&self, kernel: Option<&str>, sources: &Sources) {
        let kernel = kernel.map(names::last_word);
        let mentions = |text: &&str| {
            text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| Some(word) == kernel)
        };
        let mut by_name = HashMap::<_, HashSet<_>>::new();
        for source in &self.0 {
            let name = if source.name.is_empty() { "default_program" } else { &source.name };
            by_name.entry(name).or_default().insert(source.text.as_str());
        }
        sources.show_only(by_name.into_iter().filter_map(|(name, mut texts)| {
            // A kernel from a cache has not been through NVRTC, and its name may be another's now.
            if texts.len() > 1 || name == "default_program" {
                texts.retain(mentions);
            }
            Some((name.into(), *texts.iter().next().filter(|_| texts.len() == 1)?))
        }));
    }
}
