//! Words what the agent's Python code has seen of PyTorch's operators.

use crate::Diagnoser;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};
use warpdbg_report::{CheckReport, Error, Finding, FindingKind, OperatorCall, Participant};
use warpdbg_report::{Result, Site, UncheckedReason, ordinal, plural};
use warpdbg_system::files;
use warpdbg_target::Agent;

const KEPT_INPUTS: usize = 16;
const SHOWN_SITES: usize = 8;

/// One process's report. Each line of its file replaces some of these fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Watched {
    /// Why the operators have not been watched, or not to the end.
    problem: Option<String>,
    has_ended: bool,
    calls: u64,
    first_nan: Option<Origin>,
    let_pass: Vec<Origin>,
    /// The steps that a gradient scaler has skipped.
    overflows: u64,
}

/// The call in whose output a NaN or an infinity first appears.
#[derive(Deserialize)]
struct Origin {
    source: Source,
    operator: String,
    call: u64,
    in_graph: bool,
    #[serde(default)]
    is_compiled: bool,
    steps: Option<u64>,
    /// The innermost line outside PyTorch, and then the user's own if that is another.
    sites: Vec<PythonSite>,
    backward_node: Option<String>,
    dtype: String,
    shape: Vec<u64>,
    index: Vec<u64>,
    #[serde(default)]
    is_row_masked: bool,
    #[serde(default)]
    operands: Vec<String>,
    infinity: Option<Box<Origin>>,
    saved: Option<Saved>,
    unsaved: Option<Unsaved>,
}

/// Where a NaN or an infinity in a call's output comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Made,
    /// An input has been overwritten since, and may have had the value.
    Unknown,
    /// The value was already in an input tensor, and no operator has made it there.
    Input,
    /// The value is a number among the call's arguments, as in `torch.full`.
    Constant,
}

#[derive(Deserialize)]
struct PythonSite {
    file: PathBuf,
    line: u32,
    function: String,
}

/// A file in the agent's folder with a call's arguments, and the function to give them to.
#[derive(Deserialize)]
struct Saved {
    file: String,
    function: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Unsaved {
    Overwritten,
    TooLarge,
}

impl Watched {
    fn read(path: &Path) -> Result<Self> {
        let text = files::read(path).map_err(Error::file("read", path))?;
        // The last line of a process that was killed can be cut short.
        let lines = serde_json::Deserializer::from_slice(&text).into_iter::<Map<String, Value>>();
        let fields = Value::Object(lines.map_while(std::result::Result::ok).flatten().collect());
        serde_json::from_value(fields).map_err(|error| Error::file("read", path)(error.into()))
    }
}

impl Origin {
    fn sites(&self) -> impl DoubleEndedIterator<Item = Site> {
        self.sites.iter().map(|it| Site::on_host(&it.function, Some((it.file.clone(), it.line))))
    }

    /// Names the call, as in `aten::div, in the backward pass of sqrt at train.py:44`.
    fn call_in_words(&self, has_number: bool) -> String {
        let (call, operator) = (ordinal(self.call), &self.operator);
        let number = match (self.is_compiled, self.in_graph) {
            _ if !has_number => String::new(),
            (true, _) => format!(" in the {call} call of a compiled region,"),
            (_, true) => " in a CUDA graph,".to_owned(),
            _ if self.backward_node.is_some() => String::new(),
            _ => format!(" in its {call} call,"),
        };
        let pass =
            self.backward_node.iter().map(|node| format!(" in {node}, for the forward call"));
        let place = match self.sites().map(|site| site.location()).join(", called from ") {
            unknown if unknown.is_empty() => "a line that is not known".to_owned(),
            known => known,
        };
        format!("{operator},{number}{} at {place}", String::from_iter(pass))
    }

    fn summary(&self) -> String {
        let step = self.steps.map_or(String::new(), |step| format!(" (optimiser step {step})"));
        let (call, Self { dtype, shape, index, .. }) = (self.call_in_words(true) + &step, self);
        let mut summary = match self.source {
            Source::Made => format!("The first NaN is made by {call}."),
            Source::Unknown => format!(
                "The first NaN that was seen comes from {call}. An input has been overwritten since, and may have had it already."
            ),
            Source::Input => format!(
                "The first NaN is already in an input of {call}. No operator has made it, so it comes from the data, unset memory, another rank or a kernel outside PyTorch."
            ),
            Source::Constant => format!("The first NaN is an argument of {call}."),
        };
        summary += &match index[..] {
            [] => format!(" Its output is one {dtype}."),
            _ => format!(" Its output, {dtype}{shape:?}, has it at {index:?}."),
        };
        if self.is_row_masked {
            summary += " That row of its input is all -inf.";
        } else if let [first @ .., last] = &self.operands[..] {
            summary += &match first {
                [] => format!(" Its input there is {last}."),
                _ => format!(" Its inputs there are {} and {last}.", first.join(", ")),
            };
        }
        if let Some(infinity) = &self.infinity {
            let call = infinity.call_in_words(false);
            summary += &format!(" An infinity in its input comes from {call}.");
        }
        summary
    }

    fn remark(&self) -> String {
        let call = self.call_in_words(false);
        match self.source {
            Source::Made | Source::Unknown => {
                format!("Let pass: a NaN from {call}, which later operators mask.")
            }
            Source::Input | Source::Constant => format!(
                "Let pass: a NaN that is given to {call}. No operator has made it, and it reaches no parameter."
            ),
        }
    }

    /// Moves the saved arguments to the user's cache, and says how to repeat the call.
    fn keep_inputs(&self, folder: &Path, report: &mut CheckReport) -> Option<String> {
        let Some(Saved { file, function }) = &self.saved else {
            let why = match self.unsaved.as_ref()? {
                Unsaved::Overwritten => "they have been overwritten",
                Unsaved::TooLarge => "they take more than 256 MiB",
            };
            report.note(format!("The inputs of that call are not kept, since {why}."));
            return None;
        };
        let name = Path::new(file).file_name()?;
        let path = files::room_in_cache("operators", KEPT_INPUTS)?.join(name);
        let copied = std::fs::copy(folder.join(name), &path).map_err(Error::file("write", &path));
        copied.map_err(|error| report.note(format!("Its inputs are not kept: {error}."))).ok()?;
        report.note(format!(
            "To repeat that call: saved = torch.load({path:?}, weights_only=False); {function}(*saved[\"args\"], **saved[\"kwargs\"])"
        ));
        Some(path.display().to_string())
    }
}

/// Returns whether a finding is that of a kernel which has itself computed a value that is not finite.
fn makes_bad_float(finding: &Finding) -> bool {
    matches!(finding.what, FindingKind::Nan | FindingKind::Inf) && !finding.in_input
}

impl Diagnoser<'_> {
    /// Adds the first NaN among the operators of all processes. Returns whether a finding of a kernel's
    /// still stands beside it.
    pub(super) fn report_operators(
        &self,
        agent: &Agent,
        report: &mut CheckReport,
    ) -> Result<impl Fn(&Finding) -> bool + use<>> {
        let all: Vec<_> =
            agent.operator_reports().iter().map(|it| Watched::read(it)).try_collect()?;
        for Watched { problem, has_ended, calls, first_nan, .. } in &all {
            report.operator_calls += calls;
            let summary = match problem {
                _ if first_nan.is_some() => continue,
                Some(why) => {
                    format!("Not all of PyTorch's operators were watched for NaNs: {why}.")
                }
                None if !has_ended => {
                    "A process has ended before its last operators were checked for NaNs.".into()
                }
                None => continue,
            };
            report.leave_out(UncheckedReason::Operators, None, summary);
        }
        // One rank makes a NaN, and the others get it from a collective.
        let origins = all.iter().filter_map(|it| it.first_nan.as_ref());
        let first = origins.min_by_key(|it| (it.source > Source::Unknown, it.steps, it.source));
        let is_made = first.is_some_and(|it| it.source == Source::Made);
        let has_kernels = report.findings.iter().any(|it| it.what == FindingKind::Nan);
        if let Some(origin) = first.filter(|_| is_made || !has_kernels) {
            let finding = self.operator_finding(origin, agent.folder(), report);
            report.findings.push(finding);
        }
        let remarks = all.iter().flat_map(|it| &it.let_pass).map(Origin::remark).unique();
        let shown = if first.is_none() && !has_kernels { SHOWN_SITES } else { 0 };
        remarks.take(shown).for_each(|it| report.note(it));
        let overflows = all.iter().map(|it| it.overflows).max().unwrap_or(0);
        if overflows > 0 {
            let steps = plural(overflows, "step");
            report.note(format!(
                "Let pass: the overflows in {steps} that a gradient scaler has skipped."
            ));
        }
        let is_scaled = overflows > 0 && first.is_none();
        Ok(move |finding: &Finding| match finding.what {
            _ if finding.operator.is_some() => true,
            FindingKind::Nan | FindingKind::Inf if is_scaled => false,
            FindingKind::Nan if is_made => makes_bad_float(finding) && !finding.is_lost,
            _ => true,
        })
    }

    fn operator_finding(
        &self,
        origin: &Origin,
        folder: &Path,
        report: &mut CheckReport,
    ) -> Finding {
        let site = origin.sites().next().unwrap_or_default();
        let party =
            Participant { text: self.inspect().line_text(&site), site, ..Default::default() };
        let operator = OperatorCall {
            name: origin.operator.clone(),
            call: origin.call,
            step: origin.steps,
            backward: origin.backward_node.clone(),
            dtype: origin.dtype.clone(),
            shape: origin.shape.clone(),
            index: origin.index.clone(),
            inputs: origin.keep_inputs(folder, report),
        };
        Finding {
            summary: origin.summary(),
            in_input: origin.source >= Source::Input,
            operator: Some(operator),
            ..Finding::new(FindingKind::Nan, "", party)
        }
    }
}
