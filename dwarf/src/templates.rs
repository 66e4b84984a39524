//! The values of a function's template parameters. nvcc has them in the function's name, but only
//! the source has their own names.

use crate::types::Type;
use crate::{Function, names, source};
use std::sync::Arc;

impl Function {
    /// A parameter that is a whole number or a `bool`, of the frame at this depth of inlining.
    pub fn template_value(
        &self,
        offset: u32,
        depth: usize,
        name: &str,
    ) -> Option<(Arc<Type>, i128)> {
        let scopes = self.analysis.scopes.chain(offset);
        let defined = scopes.iter().find(|scope| scope.inline_depth == depth)?.defined.as_ref()?;
        let text = (self.analysis.shared.sources)(&defined.file)?;
        let parameters = source::template_parameters(&text, defined.line)?;
        let frames = self.frames(offset);
        let arguments = names::template_arguments(&frames.get(depth)?.function);
        let position = parameters.iter().position(|known| known.as_deref() == Some(name))?;
        literal(arguments.get(position).filter(|_| arguments.len() == parameters.len())?)
    }
}

/// As the demangler writes it: `64`, `true` or `(unsigned int)8`.
pub(crate) fn literal(text: &str) -> Option<(Arc<Type>, i128)> {
    if let Ok(truth) = text.parse::<bool>() {
        return Some((Type::bool(), truth.into()));
    }
    let cast = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let (type_name, digits) = cast.unwrap_or(("int", text));
    Some((Type::builtin(type_name)?, digits.parse().ok()?))
}
