//! One expression for many threads, bound once for each place in the code.

use super::bind::Binder;
use super::bound::{Bound, Number};
use super::{ExprResult, Expression};
use crate::Frame;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use warpdbg_cuda::Pc;
use warpdbg_report::{Result, Scalar, Variable};

/// Evaluates one expression in many threads, binding it once for each PC. It must not outlive a
/// stop, since other code can be loaded at an address later.
pub struct Bindings<'a> {
    expression: &'a Expression,
    values: Cache<Bound>,
    numbers: Cache<Number>,
}

impl<'a> Bindings<'a> {
    pub fn new(expression: &'a Expression) -> Self {
        Self { expression, values: Cache(RefCell::default()), numbers: Cache(RefCell::default()) }
    }

    /// Reads the expression in a frame, as [`Frame::read`] does.
    pub fn read(&self, frame: &Frame<'_>) -> Result<Variable> {
        let bound = self.values.get(frame, |binder| binder.bind(&self.expression.root))?;
        frame.read_bound(self.expression, &bound)
    }

    /// Reads only the expression's number, if there is one, and whether it is in doubt.
    pub fn number(&self, frame: &Frame<'_>) -> Result<Option<(Scalar, bool)>> {
        let bound = self.numbers.get(frame, |binder| binder.number(&self.expression.root))?;
        Ok(frame.operand(&bound)?.into_number())
    }
}

/// An instruction, and a depth of inlining at it.
type CodePlace = (Pc, usize);

struct Cache<T>(RefCell<HashMap<CodePlace, Vec<Entry<T>>>>);

struct Entry<T> {
    holds_in: Kernels,
    bound: ExprResult<Rc<T>>,
}

/// The kernels in which a binding holds. Without debug information a name may be a kernel's
/// argument, and kernels share functions.
enum Kernels {
    All,
    /// The kernel that starts at this PC. `None` is for threads whose kernel is not known.
    Only(Option<Pc>),
}

impl<T> Cache<T> {
    fn get(
        &self,
        frame: &Frame<'_>,
        bind: impl FnOnce(&Binder<'_>) -> ExprResult<T>,
    ) -> ExprResult<Rc<T>> {
        // Finding the kernel can cost a read of the thread's stack.
        let kernel = || frame.thread.kernel().map(|code| code.function.pc(0));
        let holds = |entry: &&Entry<T>| match entry.holds_in {
            Kernels::All => true,
            Kernels::Only(start) => start == kernel(),
        };
        let mut places = self.0.borrow_mut();
        let entries = places.entry((frame.call.pc, frame.inline_depth)).or_default();
        if let Some(entry) = entries.iter().find(holds) {
            return entry.bound.clone();
        }
        let binder = Binder::new(frame);
        let bound = bind(&binder).map(Rc::new);
        let holds_in =
            if binder.asked_kernel.get() { Kernels::Only(kernel()) } else { Kernels::All };
        entries.push(Entry { holds_in, bound: bound.clone() });
        bound
    }
}
