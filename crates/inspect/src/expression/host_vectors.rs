//! The vectors of host code, whose elements gdb cannot reach unless the compiler has kept their
//! operators. An expression is rewritten to use a vector's own members.

use super::host::write_plain;
use super::{Expression, Node};
use warpdbg_report::{Result, Scalar, ValueError};
use warpdbg_target::{Host, HostScope};

/// A kind of vector whose layout is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum VectorKind {
    /// GCC's `std::vector`.
    Standard,
    ThrustOnHost,
    ThrustOnDevice,
}

impl VectorKind {
    /// Recognises a vector, or a reference to one, by the name that gdb gives its type.
    pub(crate) fn of(type_name: &str) -> Option<Self> {
        let type_name = type_name.trim_start_matches("const ").trim_end_matches([' ', '&']);
        let (template, arguments) = type_name.strip_suffix('>')?.split_once('<')?;
        // Thrust has an inline namespace that is named for its version.
        match (template.split("::").next()?, template.rsplit("::").next()?) {
            // A vector of bools packs them into bits.
            _ if template == "std::vector" => {
                (!arguments.starts_with("bool,")).then_some(Self::Standard)
            }
            ("thrust", "host_vector") => Some(Self::ThrustOnHost),
            ("thrust", "device_vector") => Some(Self::ThrustOnDevice),
            _ => None,
        }
    }

    /// Returns the pointer to a vector's first element.
    fn data(self, vector: &Node) -> Node {
        member(
            vector,
            match self {
                Self::Standard => "_M_impl._M_start",
                Self::ThrustOnHost => "m_storage.m_begin.m_iterator",
                Self::ThrustOnDevice => "m_storage.m_begin.m_iterator.m_iterator",
            },
        )
    }

    fn size(self, vector: &Node) -> Node {
        match self {
            Self::Standard => Node::Binary(
                "-",
                member(vector, "_M_impl._M_finish").into(),
                self.data(vector).into(),
            ),
            Self::ThrustOnHost | Self::ThrustOnDevice => member(vector, "m_size"),
        }
    }
}

fn member(whole: &Node, path: &str) -> Node {
    path.split('.').fold(whole.clone(), |whole, name| Node::Member(whole.into(), name.to_owned()))
}

/// A vector whose members have been found.
pub(crate) struct Vector {
    data: Node,
    /// An expression for the length.
    size: Node,
    pub length: u64,
}

impl Vector {
    /// Returns a slice of the first `count` elements, for a vector that is written as `text`.
    pub(crate) fn first_elements(&self, text: &str, count: u64) -> Expression {
        let bound = |index: u64| Node::Number(Scalar::Unsigned(index.into()), "long");
        let root = Node::Slice([self.data.clone(), bound(0), bound(count)].into());
        Expression { text: format!("{text}[0..{count}]"), format: None, root }
    }
}

/// Finds the vectors of one host frame.
pub(crate) struct HostVectors<'a> {
    pub host: &'a dyn Host,
    pub scope: HostScope,
}

impl HostVectors<'_> {
    fn number(&self, node: &Node) -> Option<u64> {
        self.host.number(self.scope, &write_plain(node).ok()?)
    }

    fn vector_at(&self, node: &Node) -> Option<Vector> {
        self.host.select_frame(self.scope).ok()?;
        let kind = VectorKind::of(&self.host.type_of(&write_plain(node).ok()?).ok()?)?;
        let (data, size) = (kind.data(node), kind.size(node));
        let length = self.number(&size).filter(|length| i64::try_from(*length).is_ok())?;
        self.number(&data).map(|_| Vector { data, size, length })
    }

    /// Returns the vector that an expression stands for, if its layout is the known one.
    pub(crate) fn vector(&self, expression: &Expression) -> Option<Vector> {
        self.vector_at(&self.opened(expression).ok()?.root)
    }

    /// Returns an expression in which each `v[i]`, `v[a..b]` and `v.size()` uses `v`'s members.
    pub(crate) fn opened(&self, expression: &Expression) -> Result<Expression> {
        let mut opened = expression.clone();
        self.open(&mut opened.root)?;
        Ok(opened)
    }

    fn open(&self, node: &mut Node) -> Result<()> {
        match node {
            Node::Unary(_, inner) | Node::Member(inner, _) | Node::Cast(_, inner) => {
                self.open(inner)?
            }
            Node::Binary(_, left, right) => {
                self.open(left)?;
                self.open(right)?;
            }
            Node::Index(base, index) => {
                self.open(index)?;
                self.open_indexed(base, || self.number(index)?.checked_add(1))?;
            }
            Node::Slice(parts) => {
                let [base, start, end] = &mut **parts;
                self.open(start)?;
                self.open(end)?;
                self.open_indexed(base, || Some(self.number(start)?.max(self.number(end)?)))?;
            }
            Node::Method(object, name, arguments) if name == "size" && arguments.is_empty() => {
                self.open(object)?;
                if let Some(vector) = self.vector_at(object) {
                    *node = vector.size;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Replaces a vector by its pointer, if it has as many elements as `needed` returns.
    fn open_indexed(&self, base: &mut Node, needed: impl Fn() -> Option<u64>) -> Result<()> {
        self.open(base)?;
        if let Some(Vector { data, length, .. }) = self.vector_at(base) {
            if needed().is_none_or(|needed| needed > length) {
                return Err(ValueError::OutsideVector(length).into());
            }
            *base = data;
        }
        Ok(())
    }
}
