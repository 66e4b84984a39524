//! Chooses the lines by which a finding about a pipeline is told.
//!
//! Libraries wrap each asynchronous instruction in a small function, whose line says nothing. The
//! mistake lies in the innermost function that both issues work and waits for some.

use super::findings::FindingWriter;
use crate::rerun::sites;
use std::collections::{HashMap, HashSet};
use warpdbg_interp::check::{Finding, Problem};
use warpdbg_interp::{FaultKind, Undefined};
use warpdbg_ptx::syntax::{Opcode, Statement};
use warpdbg_report::{Site, is_users};
use warpdbg_target::KernelCode;

/// The functions, inlined or not, that both issue and wait, each by its file and its name.
pub(super) struct PipelineFunctions(HashSet<(Option<String>, String)>);

/// What some code does with asynchronous work, by itself or through its calls.
#[derive(Clone, Copy, Default, PartialEq)]
struct Roles {
    issues: bool,
    waits: bool,
}

impl Roles {
    fn of(statement: &Statement) -> Self {
        let has = |names: &[&str]| names.iter().any(|name| statement.has(name));
        let waits = has(&["try_wait", "test_wait", "wait_group", "wait_all"]);
        let is_copy =
            statement.opcode() == Opcode::Cp && !waits && !has(&["commit_group", "prefetch"]);
        Self { issues: is_copy || has(&["mma_async"]), waits }
    }

    fn and(self, other: Self) -> Self {
        Self { issues: self.issues || other.issues, waits: self.waits || other.waits }
    }
}

impl PipelineFunctions {
    fn of(code: &KernelCode) -> Self {
        let (layout, mut by_function) = (code.program.layout(), HashMap::<usize, Roles>::new());
        let roles = |statement: &Statement, known: &HashMap<usize, Roles>| {
            let callee = statement.call().and_then(|(name, _)| known.get(&layout.function(name?)?));
            callee.copied().unwrap_or_else(|| Roles::of(statement))
        };
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for (function, body) in layout.reached_bodies() {
                let all = body
                    .statements
                    .iter()
                    .map(|it| roles(it, &by_function))
                    .fold(Roles::default(), Roles::and);
                has_grown |= by_function.insert(function, all) != Some(all);
            }
        }
        let mut by_name = HashMap::<_, Roles>::new();
        for (function, body) in layout.reached_bodies() {
            let all =
                body.statements.iter().map(|statement| roles(statement, &by_function)).enumerate();
            for (index, roles) in all.filter(|(_, roles)| *roles != Roles::default()) {
                for site in sites(code, layout.statement_address(function, index)) {
                    let known = by_name.entry((site.file, site.function)).or_default();
                    *known = known.and(roles);
                }
            }
        }
        Self(
            by_name
                .into_iter()
                .filter(|(_, roles)| roles.issues && roles.waits)
                .map(|(name, _)| name)
                .collect(),
        )
    }
}

impl FindingWriter<'_> {
    /// Returns whether a finding is about asynchronous work, or a wait for it.
    pub fn concerns_pipeline(&self, finding: &Finding) -> bool {
        let layout = self.launch.setup.code.program.layout();
        let is_async = |address: &u64| {
            let statement = layout
                .statement_at(*address)
                .and_then(|(at, index)| layout.body(at)?.statements.get(index));
            statement.is_some_and(|statement| Roles::of(statement) != Roles::default())
        };
        let mut parties = finding.other.iter().chain([&finding.primary]);
        matches!(
            finding.problem,
            Problem::Async(_)
                | Problem::Indirect(..)
                | Problem::Fault(
                    FaultKind::EndlessWait(_) | FaultKind::Undefined(Undefined::ExtraArrival)
                )
        ) || parties.any(|party| party.stack.first().is_some_and(is_async))
    }

    /// Returns the line of a stack that lies in the pipeline's own code.
    pub fn pipeline_site(&self, stack: &[u64]) -> Site {
        let code = &self.launch.setup.code;
        let functions = self.pipeline_functions.get_or_init(|| PipelineFunctions::of(code));
        let mut frames = stack.iter().flat_map(|address| sites(code, *address)).filter(is_users);
        let found =
            frames.find(|site| functions.0.contains(&(site.file.clone(), site.function.clone())));
        found.unwrap_or_else(|| self.site(stack))
    }
}
