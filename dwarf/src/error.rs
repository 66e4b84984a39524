/// Why a file could not be decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a 64-bit little-endian ELF file")]
    NotElf,
    #[error("not a CUDA module (ELF machine {0})")]
    NotCubin(u16),
    #[error("it holds no GPU machine code (PTX alone is not enough: build with -arch=sm_XX)")]
    NoDeviceCode,
    #[error("the {0} is cut short or damaged")]
    Damaged(&'static str),
    #[error("the {what} is larger than the limit of {limit} bytes")]
    TooLarge { what: &'static str, limit: u64 },
}

pub type Result<T> = std::result::Result<T, Error>;
