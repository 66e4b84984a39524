//! Why a launch cannot be run on the CPU.

use std::sync::Arc;

/// Why a rerun, a capture, a twin or a check is refused. Nothing of a refused rerun is shown.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Refusal {
    /// The interpreter cannot load or launch the kernel.
    #[error("{0}")]
    Interpreter(Arc<dyn std::error::Error + Send + Sync>),
    #[error("its arguments cannot be read")]
    UnreadableArguments,
    #[error("its cubin holds no PTX, which -lineinfo would add")]
    NoPtx,
    #[error("what its launch has overwritten cannot be told")]
    UnknownStores,
    #[error("{0}")]
    Other(String),
}

impl Refusal {
    pub fn by_interpreter(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Interpreter(Arc::new(error))
    }
}
