//! An instruction with a wrong modifier or operand is refused or runs. It never panics.

use super::form::{BLOCK_THREADS, HEADER, RESULT_BYTES, THREADS};
use super::forms;
use crate::{linear, program};
use rayon::prelude::*;
use warpdbg_interp::{Argument, Launch, RunRequest, Timeline};
use warpdbg_ptx::{Placement, syntax::Module};

const ODD_WORDS: [&str; 8] = ["", "_", "-1", "0xffffffffffffffff", "{}", "b128", "pred", "!"];

fn words(text: &str) -> Vec<&str> {
    text.split_inclusive(['.', ',', ' ', ';', '[', '{']).collect()
}

fn try_to_run(text: &str, input: Vec<u8>) -> Option<()> {
    let module = Module::parse(text.as_bytes()).inspect_err(|error| {
        assert!((1..=text.lines().count() + 1).contains(&(error.line as usize)), "{error}")
    });
    let program = program(module.ok()?, &Placement::default(), true)?;
    let arguments = [input, vec![0; THREADS * RESULT_BYTES]]
        .map(|bytes| Argument::Buffer { name: String::new(), bytes });
    let state = Launch::begin(program, linear(1, BLOCK_THREADS), &arguments, None).ok()?;
    Timeline::new(state).run(RunRequest::default(), &[], None, &|| true, &mut drop);
    Some(())
}

#[test]
fn damaged_instructions_cause_no_panic() {
    let forms = forms::all();
    let rounds = std::env::var("WARPDBG_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let outcomes = forms.par_iter().enumerate().flat_map_iter(|(seed, form)| {
        let (forms, mut random) = (&forms, fastrand::Rng::with_seed(seed as u64));
        let (whole, input) = (HEADER.to_owned() + &form.kernel("k"), form.input());
        (0..rounds).map(move |_| {
            let mut parts = Vec::from_iter(words(&form.text).into_iter().map(str::to_owned));
            let other = words(&forms[random.usize(..forms.len())].text);
            let (at, taken) = (random.usize(..parts.len()), other[random.usize(..other.len())]);
            let ending = &parts[at][parts[at].len() - 1..];
            parts[at] = match random.u8(..4) {
                0 => random.choice(ODD_WORDS).unwrap().to_owned() + ending,
                1 => taken[..taken.len() - 1].to_owned() + ending,
                2 => taken.to_owned() + &parts[at],
                _ => String::new(),
            };
            let text = whole.replace(&form.text, &parts.concat());
            let attempt = std::panic::catch_unwind(|| try_to_run(&text, input.clone()));
            attempt.map_err(|_| parts.concat())
        })
    });
    let outcomes: Vec<_> = outcomes.collect();
    let panicked = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()));
    assert!(panicked.is_empty(), "{panicked:#?}");
    assert!(outcomes.iter().flatten().flatten().count() > outcomes.len() / 4);
}
