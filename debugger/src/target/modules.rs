//! The cubins that a target has loaded.

use std::sync::Arc;
use warpdbg_cuda::Pc;
use warpdbg_dwarf::{Module, SourceReader};

/// A module with the bytes that it came from, which a recording keeps.
pub struct Image {
    pub cubin: Vec<u8>,
    pub module: Module,
}

impl Image {
    pub fn parse(cubin: Vec<u8>, sources: SourceReader) -> warpdbg_dwarf::Result<Arc<Self>> {
        Ok(Arc::new(Self { module: Module::parse(&cubin, sources)?, cubin }))
    }
}

#[derive(Clone, Default)]
pub struct Modules(pub Vec<Arc<Image>>);

impl Modules {
    pub fn at(&self, pc: Pc) -> Option<Arc<Image>> {
        // The user's modules load after the driver's own.
        self.0.iter().rfind(|image| image.module.function_at(pc).is_some()).cloned()
    }
}
