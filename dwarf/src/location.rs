//! Location expressions. They name PTX registers by up to eight ASCII bytes, which is more than
//! gimli's register type holds, so they are decoded here.

use crate::Space;
use crate::bytes::{Cursor, little_endian, sign_extend, text};
use gimli::constants as dw;

/// What a DWARF location expression says of a variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Location {
    /// The value is in a PTX register, such as `%r1`.
    Register(String),
    /// The value is in memory, at an offset from the address that a PTX register holds.
    Indirect {
        register: String,
        offset: i64,
    },
    /// The value is on the stack. `depot` is the start of the stack variables, from the CFA.
    Frame {
        depot: i64,
        offset: i64,
    },
    Static {
        address: u64,
        space: Option<Space>,
    },
    Constant(u64),
    /// The value is in consecutive parts, each with its size in bytes.
    Pieces(Vec<(Location, u64)>),
    /// The compiler says that the value is nowhere.
    Nowhere,
    Unsupported,
}

impl Location {
    pub fn parse(expression: &[u8]) -> Self {
        evaluate(Cursor(expression)).unwrap_or_else(|| {
            tracing::debug!(?expression, "unknown: the location expression is not supported");
            Self::Unsupported
        })
    }

    fn plus(mut self, amount: i64) -> Option<Self> {
        match &mut self {
            Self::Indirect { offset, .. } | Self::Frame { offset, .. } => {
                *offset = offset.checked_add(amount)?
            }
            Self::Static { address: value, .. } | Self::Constant(value) => {
                *value = value.wrapping_add_signed(amount)
            }
            _ => return None,
        }
        Some(self)
    }
}

/// Decodes `DW_AT_address_class`.
pub(crate) fn address_space(class: u64) -> Option<Space> {
    match class {
        4 => Some(Space::Constant),
        5 => Some(Space::Global),
        6 => Some(Space::Local),
        7 => Some(Space::Parameter),
        8 => Some(Space::Shared),
        12 => Some(Space::Generic),
        _ => None,
    }
}

/// Returns the offset that a `DW_AT_data_member_location` expression adds.
pub(crate) fn member_offset(expression: &[u8]) -> Option<u64> {
    let mut operations = Cursor(expression);
    let offset = (operations.u8()? == dw::DW_OP_plus_uconst.0).then(|| operations.uleb())?;
    offset.filter(|_| operations.is_empty())
}

fn evaluate(mut input: Cursor<'_>) -> Option<Location> {
    let (mut stack, mut pieces) = (Vec::<Location>::new(), Vec::new());
    let finish = |stack: &mut Vec<Location>| match stack.len() {
        0 | 1 => Some(stack.pop().unwrap_or(Location::Nowhere)),
        _ => None,
    };
    while let Some(opcode) = input.u8() {
        let pushed = match gimli::DwOp(opcode) {
            dw::DW_OP_nop => continue,
            dw::DW_OP_regx => Location::Register(register_name(input.uleb()?)?),
            dw::DW_OP_bregx => Location::Indirect {
                register: register_name(input.uleb()?)?,
                offset: input.sleb()?,
            },
            dw::DW_OP_fbreg => Location::Frame { depot: input.sleb()?, offset: 0 },
            dw::DW_OP_addr => Location::Static { address: input.u64()?, space: None },
            dw::DW_OP_constu => Location::Constant(input.uleb()?),
            dw::DW_OP_consts => Location::Constant(input.sleb()? as u64),
            // const1u, const1s, const2u ... const8s
            gimli::DwOp(fixed @ 0x08..=0x0f) => {
                let size = 1 << ((fixed - 8) / 2);
                let value = little_endian(input.take(size)?);
                let signed = sign_extend(value, size as u32 * 8) as u64;
                Location::Constant(if fixed % 2 == 1 { signed } else { value })
            }
            gimli::DwOp(literal @ 0x30..=0x4f) => Location::Constant(u64::from(literal - 0x30)),
            dw::DW_OP_plus_uconst => stack.pop()?.plus(input.uleb()? as i64)?,
            dw::DW_OP_stack_value => match stack.pop()? {
                Location::Indirect { register, offset: 0 } => Location::Register(register),
                value @ (Location::Constant(_) | Location::Register(_)) => value,
                _ => return None,
            },
            dw::DW_OP_swap => {
                let below = stack.len().checked_sub(2)?;
                stack.remove(below)
            }
            dw::DW_OP_xderef => match (stack.pop()?, stack.pop()?) {
                (Location::Static { address, .. }, Location::Constant(class)) => {
                    Location::Static { address, space: Some(address_space(class)?) }
                }
                (frame @ Location::Frame { .. }, Location::Constant(_)) => frame,
                _ => return None,
            },
            dw::DW_OP_piece => {
                pieces.push((finish(&mut stack)?, input.uleb()?));
                continue;
            }
            _ => return None,
        };
        stack.push(pushed);
    }
    if pieces.is_empty() { finish(&mut stack) } else { Some(Location::Pieces(pieces)) }
}

fn register_name(number: u64) -> Option<String> {
    let bytes = number.to_be_bytes();
    let name = &bytes[number.leading_zeros() as usize / 8..];
    name.starts_with(b"%").then(|| text(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const R1: [u8; 5] = [0x90, 0xb1, 0xe4, 0x95, 0x01];

    #[test]
    fn forms_that_compilers_emit() {
        assert_eq!(Location::parse(&R1), Location::Register("%r1".into()));
        let stack = [0x91, 0x68, 0x96, 0x96, 0x23, 0x10];
        assert_eq!(Location::parse(&stack), Location::Frame { depot: -24, offset: 16 });
        let shared = [0x03, 0, 4, 0, 0, 0, 0, 0, 0, 0x10, 8, 0x16, 0x18];
        let expected = Location::Static { address: 0x400, space: Some(Space::Shared) };
        assert_eq!(Location::parse(&shared), expected);
        assert_eq!(Location::parse(&[0x09, 0xff, 0x9f]), Location::Constant(u64::MAX));
    }

    #[test]
    fn a_piece_may_be_missing() {
        let expression = [&R1[..], &[0x93, 4, 0x93, 4]].concat();
        let parts = vec![(Location::Register("%r1".into()), 4), (Location::Nowhere, 4)];
        assert_eq!(Location::parse(&expression), Location::Pieces(parts));
    }

    #[test]
    fn the_rest_is_unsupported() {
        for expression in [&[0x06][..], &R1[..3], &[0x90, 5], &[0x31, 0x32]] {
            assert_eq!(Location::parse(expression), Location::Unsupported);
        }
    }
}
