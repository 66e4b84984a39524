//! Why a value cannot be read or used as a command asks.

/// An expression parses and its names are known, but its value does not serve.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("there is no memory there")]
    NoMemory,
    #[error("the memory at {0:#x} cannot be read")]
    Unreadable(u64),
    #[error("a {0} in device memory cannot be read from here")]
    PointersOnDevice(String),
    #[error("{specification} cannot show {expression}, which is {value}")]
    WrongFormat { specification: String, expression: String, value: String },
    #[error("the address does not tell the size of a float; write /fw, /fg or /fh")]
    UnknownFloatSize,
    #[error("a byte can be either kind of fp8; cast the pointer to one")]
    AmbiguousFp8,
    #[error("warpdbg disassembles GPU code; `gdb x/i` shows the host's")]
    HostCode,
    #[error("{0}")]
    Other(String),
}
