//! An expression whose names, members and types are resolved for one place in the code. It holds
//! nothing of any thread, and so serves all that stand there.

use super::functions::Function;
use super::operators::Operator;
use super::overloads::DeviceCall;
use crate::tiles::Tile;
use crate::value::Value;
use std::sync::Arc;
use warpdbg_cuda::{Register, Space};
use warpdbg_dwarf::Variable;
use warpdbg_source::types::{Kind, Member, Type, View};

/// A resolved expression, with its type.
#[derive(Clone)]
pub(super) struct Bound {
    /// The static type. Evaluation may refine it with the length of a slice or of dynamic shared
    /// memory, and with the space of an address.
    pub ty: Arc<Type>,
    pub term: Term,
}

/// One node of a resolved expression.
#[derive(Clone)]
pub(super) enum Term {
    /// A value that is the same in every thread: a constant, or the place of a kernel's argument.
    Fixed(Value),
    Local(Arc<Variable>),
    Global(Arc<Variable>),
    /// A variable in the twin of a Triton kernel.
    Tile(Arc<Tile>),
    Coordinates(Coordinates),
    Pc,
    LaneId,
    Register(Register),
    PtxRegister(warpdbg_ptx::syntax::RegisterId),
    /// A member of an object, with the path to it through base classes and anonymous members.
    Member(Box<Bound>, Vec<Member>),
    /// What a pointer points to, or the first element of an array.
    Deref(Box<Bound>),
    Element {
        base: Box<Bound>,
        index: Box<Number>,
        /// Whether the index must lie in the array. For an address it need not, as with the end.
        is_checked: bool,
    },
    /// `base[start..end]`
    Slice(Box<Bound>, Box<[Number; 2]>),
    /// `base[top..bottom][left..right]`
    Window(Box<Bound>, Box<[[Number; 2]; 2]>),
    /// The elements of a `span` or an `mdspan`, as an array.
    Elements(Box<Bound>, Box<View>),
    /// What an optional or a variant holds: the second member, provided that the first is `index`.
    Alternative {
        object: Box<Bound>,
        members: Box<[Member; 2]>,
        index: u64,
    },
    /// `first@count`
    Repeat(Box<Bound>, Box<Number>),
    AddressOf(Box<Bound>),
    SizeOf(Box<Bound>),
    /// A conversion, with the bytes by which a pointer moves unless it is null.
    Cast(Box<Number>, i64),
    /// Converts a pointer to or from a virtual base, unless it is null.
    VirtualCast(Box<Number>),
    BitCast(Box<Bound>),
    Binary(Operator, Box<[Number; 2]>),
    Choice(Box<[Number; 3]>),
    /// A call of a function that warpdbg has itself.
    Call(Function, Vec<Number>),
    DeviceCall(Box<DeviceCall>),
}

#[derive(Clone, Copy)]
pub(super) enum Coordinates {
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
}

/// A term that can take part in arithmetic.
#[derive(Clone)]
pub(super) struct Number {
    pub value: Bound,
    /// The type to which a bit field is promoted.
    pub promoted: Option<Arc<Type>>,
}

impl Number {
    pub fn ty(&self) -> &Arc<Type> {
        self.promoted.as_ref().unwrap_or(&self.value.ty)
    }
}

impl Bound {
    pub fn fixed(value: Value) -> Self {
        Self { ty: value.ty.clone(), term: Term::Fixed(value) }
    }

    /// Makes the term of something declared with this type. A reference stands for its target.
    pub fn declared(ty: &Arc<Type>, term: Term) -> Self {
        Self { ty: if let Kind::Reference(to) = &ty.kind { to.target() } else { ty.clone() }, term }
    }

    /// Dereferences a pointer, and leaves any other term as it is.
    pub fn followed(self) -> Self {
        let (Kind::Pointer(to) | Kind::Reference(to)) = &self.ty.kind else { return self };
        Self { ty: to.target(), term: Term::Deref(self.into()) }
    }

    pub fn address(self) -> Self {
        let ty = Type::pointer_to(self.ty.clone(), Space::Generic);
        Self { ty, term: Term::AddressOf(self.into()) }
    }
}
