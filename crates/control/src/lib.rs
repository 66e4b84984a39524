//! Run control: inferiors, breakpoints, and stepping in both directions.
//!
//! A [`Controller`] holds the user's breakpoints and a stack of [`Inferior`]s, and moves the top one.
//! A process only resumes and halts. Everything else is decided here, alike for every back end: who
//! has hit a breakpoint, whether its condition holds, and where a step ends. A halt that passes all
//! of that becomes a *stop*, which the user sees.

mod breakpoints;
mod conditions;
mod controller;
mod focus;
mod gates;
mod goal;
mod guard_plan;
mod guards;
mod history;
mod hits;
mod host_stops;
mod inferior;
mod inferiors;
mod interpreted;
mod launches;
mod observer;
mod record;
mod recorded;
mod request;
mod runner;
mod running;
mod setting;
mod simulated;
mod sites;
mod snapshots;
mod stepper;
mod stops;
mod templates;
mod timeline;
mod traces;
mod trap;
mod unreached;
mod watchpoints;

pub use controller::Controller;
pub use focus::FocusRequest;
pub use goal::StepKind;
pub use guard_plan::compile_guard;
pub use inferior::{Inferior, InferiorKind, Move, RunState};
pub use observer::Observer;
pub use request::{BreakRequest, HitAction};
pub use timeline::Direction;
pub use trap::{find_trap, has_trapped};
pub use watchpoints::WatchKind;
