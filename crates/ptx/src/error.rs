/// A syntax error in PTX text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {problem}")]
pub struct Error {
    pub line: u32,
    pub problem: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// The reason why a kernel cannot be given a [`crate::Layout`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    #[error("the PTX has no kernel {0}")]
    NoKernel(String),
    #[error("the interpreter does not support PTX without `.address_size 64`")]
    AddressSize,
}
