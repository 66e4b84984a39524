//! The base protocol: a `Content-Length` header, a blank line, and that much JSON.

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};
use serde_json::Value;
use std::io::{self, BufRead, Read, Write};

const MAX_HEADER_BYTES: u64 = 4096;
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Incoming {
    Request(Request),
    /// A response to a request of ours.
    Response {
        success: bool,
        message: Option<String>,
    },
}

#[derive(Debug, Clone, Deserialize)]
pub struct Request {
    pub seq: i64,
    pub command: String,
    #[serde(default)]
    pub arguments: Value,
}

impl Request {
    /// Parses one argument. It may be left out if `T` is an `Option`.
    pub fn argument<T: DeserializeOwned>(&self, name: &'static str) -> serde_json::Result<T> {
        let Some(value) = self.arguments.get(name) else {
            return T::deserialize(Value::Null).or(Err(Error::missing_field(name)));
        };
        T::deserialize(value)
    }

    /// Parses all of the arguments.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        match &self.arguments {
            Value::Null => T::deserialize(&Value::Object(Default::default())),
            arguments => T::deserialize(arguments),
        }
    }
}

/// An error after which there is no telling where the next message starts.
#[derive(Debug, thiserror::Error)]
pub enum FramingError {
    #[error("a message has no valid Content-Length header")]
    Header,
    #[error("a message is longer than {MAX_MESSAGE_BYTES} bytes")]
    TooLong,
    #[error("the input ends inside a message")]
    CutShort,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads the next message's body. Returns `None` at the end of the input.
pub fn read(input: &mut impl BufRead) -> Result<Option<Vec<u8>>, FramingError> {
    let (mut header, mut length) = (input.by_ref().take(MAX_HEADER_BYTES), None);
    loop {
        let mut line = String::new();
        if header.read_line(&mut line)? == 0 {
            return match header.limit() {
                MAX_HEADER_BYTES => Ok(None),
                0 => Err(FramingError::Header),
                _ => Err(FramingError::CutShort),
            };
        }
        if line.trim().is_empty() {
            break;
        }
        let (name, value) = line.split_once(':').ok_or(FramingError::Header)?;
        if name.eq_ignore_ascii_case("Content-Length") {
            length = value.trim().parse::<u64>().ok();
        }
    }
    let length = length.ok_or(FramingError::Header)?;
    if length > MAX_MESSAGE_BYTES {
        return Err(FramingError::TooLong);
    }
    let mut body = Vec::new();
    input.take(length).read_to_end(&mut body)?;
    if body.len() as u64 == length { Ok(Some(body)) } else { Err(FramingError::CutShort) }
}

pub fn write(output: &mut impl Write, message: &Value) -> io::Result<()> {
    let body = message.to_string();
    output.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    output.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_counts_bytes_and_every_cut_is_an_error() {
        let mut bytes = Vec::new();
        write(&mut bytes, &"né".into()).unwrap();
        assert_eq!(read(&mut &bytes[..]).unwrap().unwrap(), "\"né\"".as_bytes());
        assert!(read(&mut &bytes[..0]).unwrap().is_none());
        for cut in 1..bytes.len() {
            assert!(read(&mut &bytes[..cut]).is_err(), "cut at {cut}");
        }
    }

    #[test]
    fn lengths_and_headers_are_bounded() {
        let huge = b"Content-Length: 99999999999\r\n\r\n";
        assert!(matches!(read(&mut &huge[..]), Err(FramingError::TooLong)));
        assert!(matches!(read(&mut "A: b\r\n".repeat(9999).as_bytes()), Err(FramingError::Header)));
    }
}
