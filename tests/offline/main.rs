//! The tests that need neither a GPU nor the toolkit, linked as one program.

#[path = "../truth/answers.rs"]
mod answers;
#[path = "../truth/compare.rs"]
mod compare;
#[path = "../support/edits.rs"]
mod edits;
#[path = "../support/exercise.rs"]
mod exercise;
#[path = "../support/seeded.rs"]
mod seeded;
#[path = "../support/mod.rs"]
mod support;

mod agent_log;
mod breakdowns;
mod captures;
mod damage;
mod dumps;
mod explain;
mod expressions;
mod faults;
mod files;
mod golden;
mod golden_dap;
mod habits;
mod handles;
mod manual;
mod parsers;
mod replay;
mod reruns;
mod scans;
mod screen;
mod scripts;
mod threads;
mod truth;
mod untyped;

use support::root;
