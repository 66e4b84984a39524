//! The cubins that cuda-gdb has fetched from the driver. Taking them from there treats
//! executables, shared libraries and NVRTC alike.

use super::Gdb;
use crate::Host;
use crate::Image;
use crate::Target;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use warpdbg_cuda::Pc;

#[derive(Default)]
pub(super) struct Cubins {
    by_path: BTreeMap<PathBuf, (SystemTime, Arc<Image>)>,
    /// The module at each address that has been asked about since the GPU last moved.
    looked_up: BTreeMap<Pc, Option<Arc<Image>>>,
}

impl Cubins {
    pub fn may_have_changed(&mut self) {
        self.looked_up.clear();
    }

    /// Returns the module at an address, if its file is still as it was read. cuda-gdb rewrites
    /// that when more of it is loaded, and removes it when it is unloaded.
    fn known(&self, pc: Pc) -> Option<Arc<Image>> {
        let covering =
            self.by_path.iter().filter(|(_, (_, image))| image.module.function_at(pc).is_some());
        let mut current = covering.filter(|(path, (time, _))| modified(path) == Some(*time));
        current.next().map(|(_, (_, image))| image.clone())
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

impl Gdb {
    pub(super) fn find_image(&self, pc: Pc) -> Option<Arc<Image>> {
        if let Some(known) = self.cubins.borrow().looked_up.get(&pc) {
            return known.clone();
        }
        let known = self.cubins.borrow().known(pc);
        let image = known.or_else(|| {
            let answer = self.console(&format!("info symbol {pc}")).ok()?;
            let (_, path) =
                answer.lines().next()?.split_once(" in section ")?.1.split_once(" of ")?;
            self.load_cubin(Path::new(path)).filter(|image| image.module.function_at(pc).is_some())
        });
        // If cuda-gdb has it under a name that is no path, look through all that it has written.
        let image = image.or_else(|| self.modules().at(pc));
        self.cubins.borrow_mut().looked_up.insert(pc, image.clone());
        image
    }

    pub(super) fn load_cubin(&self, path: &Path) -> Option<Arc<Image>> {
        if !path.file_name()?.to_string_lossy().starts_with("elf.") {
            return None;
        }
        let time = modified(path)?;
        let known = &mut self.cubins.borrow_mut().by_path;
        if known.get(path).is_none_or(|(read_at, _)| *read_at != time) {
            // Read, not mapped: cuda-gdb truncates the file in place.
            let image =
                Image::parse(std::fs::read(path).ok()?, self.context.sources.reader()).ok()?;
            self.context.sources.check_against(&image, None);
            known.insert(path.to_owned(), (time, image));
        }
        known.get(path).map(|(_, image)| image.clone())
    }
}
