//! C++ values that are easy to get wrong: stale variables, classes with bases, and containers.

mod by_value;
mod calls;
mod classes;
mod containers;
mod generated;
mod headers;
mod printed;
mod sources;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let groups = [
        by_value::trials,
        calls::trials,
        classes::trials,
        containers::trials,
        generated::trials,
        headers::trials,
        sources::trials,
    ];
    groups.iter().flat_map(|trials| trials()).map(|trial| trial.with_kind("values")).collect()
}
