//! How a call fails: with one of CUDA's errors, or because this runtime cannot serve it.

use std::path::PathBuf;
use warpdbg_agent::log::Subject;

/// A `cudaError_t`, with the name and the description that NVIDIA's runtime gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code {
    pub number: u32,
    pub name: &'static str,
    pub description: &'static str,
}

macro_rules! codes {
    ($($constant:ident = $number:literal $name:literal $description:literal;)*) => {
        impl Code {
            $(pub const $constant: Self =
                Self { number: $number, name: concat!("cudaError", $name), description: $description };)*
        }
    };
}

codes! {
    INVALID_VALUE = 1 "InvalidValue" "invalid argument";
    OUT_OF_MEMORY = 2 "MemoryAllocation" "out of memory";
    NOT_INITIALISED = 3 "InitializationError" "initialization error";
    INVALID_CONFIGURATION = 9 "InvalidConfiguration" "invalid configuration argument";
    INVALID_PITCH = 12 "InvalidPitchValue" "invalid pitch argument";
    INVALID_SYMBOL = 13 "InvalidSymbol" "invalid device symbol";
    INVALID_CHANNELS = 20 "InvalidChannelDescriptor" "invalid channel descriptor";
    INVALID_DIRECTION = 21 "InvalidMemcpyDirection" "invalid copy direction for memcpy";
    INVALID_FILTER = 26 "InvalidFilterSetting" "linear filtering not supported for non-float type";
    INVALID_NORMALISATION = 27 "InvalidNormSetting" "read as normalized float not supported for data type";
    INVALID_FUNCTION = 98 "InvalidDeviceFunction" "invalid device function";
    INVALID_DEVICE = 101 "InvalidDevice" "invalid device ordinal";
    UNSUPPORTED_LIMIT = 215 "UnsupportedLimit" "limit is not supported on this architecture";
    INVALID_HANDLE = 400 "InvalidResourceHandle" "invalid resource handle";
    ILLEGAL_STATE = 401 "IllegalState" "the operation cannot be performed in the present state";
    NOT_READY = 600 "NotReady" "device not ready";
    ILLEGAL_ADDRESS = 700 "IllegalAddress" "an illegal memory access was encountered";
    OUT_OF_RESOURCES = 701 "LaunchOutOfResources" "too many resources requested for launch";
    ASSERT = 710 "Assert" "device-side assert triggered";
    ALREADY_REGISTERED = 712 "HostMemoryAlreadyRegistered" "the memory is already mapped";
    NOT_REGISTERED = 713 "HostMemoryNotRegistered" "the pointer is not to registered memory";
    ILLEGAL_INSTRUCTION = 715 "IllegalInstruction" "an illegal instruction was encountered";
    MISALIGNED_ADDRESS = 716 "MisalignedAddress" "misaligned address";
    LAUNCH_FAILURE = 719 "LaunchFailure" "unspecified launch failure";
    COOPERATIVE_TOO_LARGE = 720 "CooperativeLaunchTooLarge" "too many blocks in cooperative launch";
    NOT_PERMITTED = 800 "NotPermitted" "operation not permitted";
    NOT_SUPPORTED = 801 "NotSupported" "operation not supported";
    NOT_WHILE_CAPTURING = 900 "StreamCaptureUnsupported" "operation not permitted when stream is capturing";
    CAPTURE_INVALIDATED = 901 "StreamCaptureInvalidated" "operation failed due to a previous error during capture";
    CAPTURE_MERGE = 902 "StreamCaptureMerge" "the operation would merge separate captures";
    CAPTURE_UNMATCHED = 903 "StreamCaptureUnmatched" "the capture was not begun in this stream";
    CAPTURE_UNJOINED = 904 "StreamCaptureUnjoined" "capturing stream has unjoined work";
    CAPTURE_ISOLATION = 905 "StreamCaptureIsolation" "dependency created on uncaptured work in another stream";
    CAPTURE_IMPLICIT = 906 "StreamCaptureImplicit" "the legacy stream would depend on a capturing stream";
    CAPTURED_EVENT = 907 "CapturedEvent" "the event was last recorded in a capturing stream";
    UPDATE_FAILURE = 910 "GraphExecUpdateFailure" "the graph has changes that an update does not allow";
    INVALID_CLUSTER_SIZE = 912 "InvalidClusterSize" "a kernel launch error has occurred due to cluster misconfiguration";
}

impl Code {
    /// Returns this error with a sentence for the user on what was wrong.
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error::Cuda { code: self, detail: Some(detail.into()), subject: None }
    }

    /// Returns this error with the launch or the allocation that it was about.
    pub fn about(self, subject: Subject) -> Error {
        Error::Cuda { code: self, detail: None, subject: Some(subject.into()) }
    }
}

/// Something that a program needs, and that only a GPU can give it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("{0} is not in warpdbg's CUDA runtime; leave that call out, or use a GPU")]
    Function(String),
    #[error("{0} is not supported on the CPU; do without it, or use a GPU")]
    Feature(&'static str),
    #[error(
        "{function} belongs to {library}, whose kernels need a GPU; replace the call with a kernel of your own, or run one kernel with `warpdbg kernel`"
    )]
    Library { library: &'static str, function: String },
    #[error(
        "{} calls {function} of the CUDA driver API, which needs a GPU; use the runtime API, or run one kernel with `warpdbg kernel`",
        .object.display()
    )]
    Driver { object: PathBuf, function: String },
    #[error(
        "{} is stripped, so its CUDA runtime cannot be found; build it without stripping, or with nvcc -cudart shared",
        .0.display()
    )]
    Stripped(PathBuf),
    #[error(
        "{0} has no PTX, which the CPU needs; build it with nvcc -arch=sm_90, which keeps the PTX"
    )]
    NoPtx(String),
    #[error("the PTX of {name} cannot be used: {why}")]
    BadPtx { name: String, why: String },
    #[error(
        "whole programs run on the CPU only on x86-64; `warpdbg kernel` runs one kernel anywhere"
    )]
    Architecture,
}

/// Why a call has failed.
#[derive(Debug, Clone)]
pub(crate) enum Error {
    Cuda { code: Code, detail: Option<String>, subject: Option<Box<Subject>> },
    Unsupported(Unsupported),
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self::Cuda { code, detail: None, subject: None }
    }
}

impl From<Unsupported> for Error {
    fn from(missing: Unsupported) -> Self {
        Self::Unsupported(missing)
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// Fails with `code` unless a call's arguments meet a condition.
pub(crate) fn require(holds: bool, code: Code) -> Result {
    if holds { Ok(()) } else { Err(code.into()) }
}
