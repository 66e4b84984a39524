//! What can be wrong with an expression that parses.

use warpdbg_report::{Error, ValueError};

/// Unlike an [`Error`] it can be cloned, for each thread that stands at the same place.
#[derive(Debug, Clone)]
pub(super) enum Mistake {
    Type(String),
    NoSuchVariable { name: String, suggestion: Option<String> },
    NoSuchType(String),
    NoDebugInfo { function: String },
}

pub(super) type Checked<T> = Result<T, Mistake>;

pub(super) fn mistake<T>(message: impl Into<String>) -> Checked<T> {
    Err(Mistake::Type(message.into()))
}

pub(super) fn ambiguous(name: &str, meanings: impl Iterator<Item = String>) -> Mistake {
    Mistake::Type(format!("'{name}' could be {}", meanings.collect::<Vec<_>>().join(" or ")))
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        match mistake {
            Mistake::Type(message) => Self::Value(ValueError::Other(message)),
            Mistake::NoSuchVariable { name, suggestion } => {
                Self::NoSuchVariable { name, suggestion }
            }
            Mistake::NoSuchType(name) => Self::no_such("type", name),
            Mistake::NoDebugInfo { function } => Self::NoDebugInfo(function),
        }
    }
}
