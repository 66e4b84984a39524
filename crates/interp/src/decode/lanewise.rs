//! Makes an operation on a warp out of a function of one lane's operands.

use crate::machine::{Destination, LANES, Source, Value, WarpOp, lanes, vectorised};

/// Builds an operation from a cheap function. It vectorises, and runs in idle lanes too.
pub(super) fn map<T: Value, const N: usize>(
    result: Destination,
    sources: [Source; N],
    function: impl Fn([T; N]) -> T + Send + Sync + 'static,
) -> WarpOp {
    Box::new(move |core| {
        vectorised(
            #[inline(always)]
            || {
                let mut inputs = [[T::default(); LANES]; N];
                for (input, source) in inputs.iter_mut().zip(&sources) {
                    *input = T::read(core, source);
                }
                let mut results = [T::default(); LANES];
                for (lane, result) in results.iter_mut().enumerate() {
                    let mut operands = [T::default(); N];
                    for (operand, input) in operands.iter_mut().zip(&inputs) {
                        *operand = input[lane];
                    }
                    *result = function(operands);
                }
                T::write(core, &result, &results);
            },
        );
        Ok(())
    })
}

/// Builds an operation from a costly function, which runs only in the active lanes.
pub(super) fn each<const N: usize>(
    result: Destination,
    sources: [Source; N],
    function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> WarpOp {
    each_to([result], sources, move |operands| [function(operands)])
}

/// Builds an operation from a function with several results, which runs in the active lanes.
pub(super) fn each_to<const N: usize, const M: usize>(
    results: [Destination; M],
    sources: [Source; N],
    function: impl Fn([u64; N]) -> [u64; M] + Send + Sync + 'static,
) -> WarpOp {
    Box::new(move |core| {
        for lane in lanes(core.mask) {
            let values = function(sources.map(|source| core.get(&source, lane)));
            results.iter().zip(values).for_each(|(result, bits)| result.set(core.rows, lane, bits));
        }
        Ok(())
    })
}

/// Applies a function of single elements to both of a pair, such as `f16x2`.
pub(super) fn elements<const N: usize>(
    ty: warpdbg_ptx::syntax::Type,
    function: impl Fn([u64; N]) -> u64,
) -> impl Fn([u64; N]) -> u64 {
    move |operands| {
        let half = |shift: u32| {
            (function(operands.map(|all| all >> shift & ty.mask())) & ty.mask()) << shift
        };
        half(0) | if ty.is_pair { half(ty.bits) } else { 0 }
    }
}
