//! What the program's code says about a breakpoint: whether it makes sense, and why it was not hit.

use crate::breakpoints::Breakpoint;
use crate::{BreakRequest, Controller, InferiorKind, recorded};
use std::sync::atomic::Ordering;
use warpdbg_dwarf::Module;
use warpdbg_inspect::site_of;
use warpdbg_report::{Error, Result, Site, is_users, plural};
use warpdbg_report::{ExpressionError, ValueError};
use warpdbg_source::SourceLine;
use warpdbg_system::tools;
use warpdbg_target::{Binding, Debuggee, Lane, Location, Modules, Snapshot, Sources, modules_in};

/// How many functions are decoded in search of the first kernel.
const OPENING_FUNCTIONS: usize = 50;

const NOT_RECORDED: &str = "no thread that it applies to stands there at a recorded stop";

fn has_file(module: &Module, name: &str, sources: &Sources) -> bool {
    module.source_files().iter().any(|known| sources.is_named(known, name))
}

impl Controller {
    /// Returns the modules that are loaded, and those in the program's file.
    pub fn known_modules(&self) -> Modules {
        let mut modules = self.inferior.history.modules();
        modules.0.extend(self.target().modules().0);
        let on_disk = || match &self.debuggee {
            Debuggee::Program(launch) => {
                modules_in(&launch.program, &self.context.sources).unwrap_or_default()
            }
            _ => Modules::default(),
        };
        modules.0.extend(self.modules_on_disk.get_or_init(on_disk).0.iter().cloned());
        modules
    }

    /// Returns the first line of the program's first kernel, as something to show before it runs.
    pub fn opening_site(&self) -> Option<Site> {
        let modules = self.known_modules();
        let modules =
            modules.0.iter().map(|image| &image.module).filter(|module| module.has_lines());
        let functions = modules
            .flat_map(|module| module.symbols().filter_map(|(_, start)| module.function_at(start)));
        let sites = functions
            .take(OPENING_FUNCTIONS)
            .filter(|f| f.is_kernel)
            .map(|f| site_of(&f.frames(f.body_start())[0]));
        sites.filter(is_users).min_by_key(|site| site.line)
    }

    /// Returns the site whose file a bare line number means: that of the selected frame, or else the
    /// first kernel, or else `main`.
    pub fn default_location(&self) -> Result<Site> {
        let main =
            || Some(Site::on_host("main", Some(self.target().host()?.source_of("main").ok()??)));
        self.inspect()
            .selected_site()
            .or_else(|error| self.opening_site().or_else(main).ok_or(error))
    }

    /// Refuses an expression that cannot be evaluated at any place that the location stands for.
    pub(crate) fn check_request(&self, request: &BreakRequest) -> Result<()> {
        if request.location == Location::Launch && !request.is_plain() {
            return Err(Error::syntax(
                "`launch` takes no thread, condition or trace; name the kernel instead",
            ));
        }
        // Nothing more can be loaded there.
        if let Some(cpu) = self.target().interpreter().filter(|_| {
            request.location != Location::Launch && self.inferior.kind == InferiorKind::Main
        }) && cpu.addresses(&request.location).is_empty()
        {
            return Err(Error::no_such("code of this kernel at", &request.location));
        }
        for expression in request.condition.iter().chain(request.traced()) {
            let mut outcomes = Vec::new();
            for image in self.known_modules().0 {
                for (function, offset) in
                    request.location.resolve(&image.module, &self.context.sources)
                {
                    let lane = Lane::imagined_at(function.pc(offset));
                    let blank = Snapshot::blank(lane.thread, Modules(vec![image.clone()]));
                    let thread = self.inspect().thread_on(&blank, lane);
                    let outcome =
                        thread.frames().next().map(|frame| frame.value(expression).map(drop));
                    // A program on the CPU is known by its machine code, and will run as PTX.
                    let will_be_callable = |outcome: &Result<()>| {
                        use {ExpressionError::CallOnGpu, ValueError::Expression};
                        matches!(outcome, Err(Error::Value(Expression(CallOnGpu(_)))))
                            && self.target().simulator().is_some()
                    };
                    outcomes.extend(outcome.filter(|outcome| !will_be_callable(outcome)));
                }
            }
            // A slice whose bounds are variables cannot be checked without their values.
            let is_certain =
                |outcome: &Result<()>| outcome.is_err() && !expression.text.contains(['@', '[']);
            let unknown_name =
                |outcome: &Result<()>| matches!(outcome, Err(Error::NoSuchVariable { .. }));
            if outcomes.iter().all(|outcome| is_certain(outcome) || unknown_name(outcome)) {
                outcomes.into_iter().try_for_each(|outcome| outcome)?;
            }
        }
        Ok(())
    }

    /// Returns whether a breakpoint has slid from device code to host code, as gdb lets it do until
    /// its module loads.
    pub(crate) fn has_slid(&self, breakpoint: &Breakpoint) -> bool {
        let (
            Location::Line { file, line: asked },
            Binding { line: Some(bound), path: Some(path), .. },
        ) = (&breakpoint.request.location, self.inferior.binding(breakpoint.number))
        else {
            return false;
        };
        let passed = *asked..bound;
        if passed.is_empty() {
            return false;
        }
        let mut modules = self.known_modules().0;
        modules.retain(|image| has_file(&image.module, file, &self.context.sources));
        if !modules.is_empty() {
            let is_passed = |source: &SourceLine| {
                passed.contains(&source.line) && self.context.sources.is_named(&source.file, file)
            };
            return modules.iter().any(|image| !image.module.addresses_of(is_passed).is_empty());
        }
        // With no line table to ask, go by whether it has left a function of a CUDA source.
        let is_cuda = [".cu", ".cuh", ".h", ".hpp"].iter().any(|ending| path.ends_with(ending));
        let source = is_cuda.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
        warpdbg_source::closes_block(&String::from_utf8_lossy(&source), passed)
    }

    /// Returns why a breakpoint can never be hit, where that is known beforehand.
    pub fn why_never_hit(&self, number: u32) -> Option<String> {
        let request = &self.breakpoints.get(number).ok()?.request;
        if self.inferior.history.is_recording {
            return (!recorded::is_reached(&self.inferior.history, request, &self.context.sources))
                .then(|| NOT_RECORDED.to_owned());
        }
        let grid = self
            .target()
            .interpreter()
            .filter(|_| self.inferior.kind == InferiorKind::Main)?
            .grid();
        let spans =
            [(&request.selection.blocks, grid.blocks), (&request.selection.threads, grid.threads)];
        let is_outside = spans
            .iter()
            .any(|(span, size)| span.as_ref().is_some_and(|span| !size.contains(span.first())));
        is_outside.then(|| format!("the launch has no {}", request.selection))
    }

    pub(crate) fn report_unreached(&self) {
        for breakpoint in self.breakpoints.enabled().filter(|found| found.hits == 0) {
            let (number, location, why) =
                (breakpoint.number, &breakpoint.request.location, self.why_unreached(breakpoint));
            let steps = match breakpoint.traffic.has_met_step {
                true => "; that leaves out threads that passed it while another was stepped",
                false => "",
            };
            self.context
                .warn(format!("breakpoint {number} ({location}) was never hit: {why}{steps}"));
        }
        let is_held_back = |found: &&Breakpoint| (1..=found.request.ignore).contains(&found.hits);
        for Breakpoint { number, request, hits, .. } in
            self.breakpoints.enabled().filter(is_held_back)
        {
            let unit = match request.is_plain() {
                true => "; without a condition, threads that arrive together are one hit",
                false => "",
            };
            let (location, hits) = (&request.location, plural(*hits, "hit"));
            self.context.warn(format!("breakpoint {number} ({location}) did not get past its ignore count, with {hits}{unit}"));
        }
    }

    fn why_unreached(&self, breakpoint: &Breakpoint) -> String {
        let request = &breakpoint.request;
        if self.inspect().is_past() {
            return match request.condition.as_ref().filter(|_| breakpoint.traffic.selected) {
                Some(condition) => {
                    format!("{} was never true there at a recorded stop", condition.text)
                }
                None => NOT_RECORDED.to_owned(),
            };
        }
        if let Some(why) = self.missed_launch(breakpoint) {
            return why;
        }
        let was_tested = breakpoint.traffic.was_tested.load(Ordering::Relaxed);
        match (
            breakpoint.traffic.reached,
            breakpoint.traffic.selected || was_tested,
            &request.condition,
        ) {
            (_, true, Some(condition)) => {
                return format!("{} was never true there", condition.text);
            }
            (.., condition) if breakpoint.traffic.was_guarded => {
                let selection =
                    Some(&request.selection).filter(|selection| !selection.is_everything());
                let reasons = [
                    selection.map(|selection| format!(", or none in {selection}")),
                    condition
                        .as_ref()
                        .map(|condition| format!(", or {} was never true there", condition.text)),
                ];
                return format!(
                    "no thread came there{}",
                    String::from_iter(reasons.into_iter().flatten())
                );
            }
            (true, ..) => return format!("threads came there, but none in {}", request.selection),
            _ => {}
        }
        let modules = self.known_modules();
        let modules: Vec<_> = modules.0.iter().map(|image| &image.module).collect();
        let has_code = modules
            .iter()
            .any(|module| !request.location.resolve(module, &self.context.sources).is_empty());
        let unlaunched = match tools::has_gpu() || self.target().simulator().is_some() {
            _ if breakpoint.traffic.was_set_on_threads => {
                "threads stood there when it was set, and none came again"
            }
            _ if self.target().interpreter().is_some() => "no thread that it applies to came there",
            true => "its kernel was never launched, or no thread came there",
            false => "this machine has no NVIDIA GPU, so no kernel was launched",
        };

        match &request.location {
            _ if has_code => unlaunched.to_owned(),
            _ if !self.inferior.binding(breakpoint.number).addresses.is_empty() => {
                "the program never came there".to_owned()
            }
            Location::Line { file, line }
                if modules.iter().any(|module| has_file(module, file, &self.context.sources)) =>
            {
                format!("there is no GPU code on line {line}")
            }
            Location::Line { .. }
                if !modules.is_empty() && !modules.iter().any(|module| module.has_lines()) =>
            {
                "the GPU code has no debug information; build it with nvcc -g -G".to_owned()
            }
            Location::Line { file, line } => format!(
                "no code from line {line} of {file} was loaded; check both, and build it with nvcc -g -G"
            ),
            Location::Function(name) => format!("no function {name} was loaded"),
            Location::Address(_) | Location::Launch => unlaunched.to_owned(),
        }
    }
}
