//! Findings, faults, compile errors and origins, with their places, for the editor's own lists.

use super::Adapter;
use crate::error::Error;
use serde_json::{Value, json};
use std::path::Path;
use warpdbg_debugger::report::{Cause, CheckReport, Diagnosis, Finding, Origin, OriginStep};
use warpdbg_debugger::report::{Report, Site, users_site};

/// Reads a compiler's `FILE(LINE): error: TEXT` or `FILE:LINE:COLUMN: error: TEXT`.
fn compile_error(line: &str) -> Option<(&str, u32, &str)> {
    let (place, text) = ["): error", ": fatal error", ": error", "): catastrophic error"]
        .into_iter()
        .find_map(|marker| line.split_once(marker))?;
    let in_parentheses =
        place.rsplit_once('(').and_then(|(file, at)| Some((file, at.parse().ok()?)));
    let with_column = || {
        let (file, number) = place.rsplit_once(':')?.0.rsplit_once(':')?;
        Some((file, number.parse().ok()?))
    };
    let (file, number) = in_parentheses.or_else(with_column)?;
    Some((file, number, text.split_once(": ")?.1))
}

impl Adapter {
    /// Returns a site's file and line with a message, if the editor can open that file.
    fn marker(&self, site: &Site, message: &str) -> Option<Value> {
        let source = self.inspect().ok()?.source_of(site)?;
        let path = std::path::absolute(source.path.as_ref()?).ok()?;
        let line = self.client_info.line_to_client(site.line?);
        Some(json!({"path": path.to_str()?, "line": line, "message": message}))
    }

    fn origin_markers(&self, steps: &[OriginStep]) -> Vec<Value> {
        let told = steps.iter().filter(|step| step.moment.is_some());
        told.filter_map(|step| self.marker(&step.site, &step.text)).collect()
    }

    /// Returns a problem for each side of a finding, which has the other as related.
    fn problems_of(&self, number: usize, finding: &Finding) -> Vec<Value> {
        let Finding { party, other, summary, .. } = finding;
        let launch = party.launch.as_ref().and_then(|launch| launch.frames.first());
        let sides = [(Some(party), ""), (other.as_ref(), " other")];
        let problem = |side: usize| {
            let ((own, ending), (opposite, _)) = (sides[side], sides[1 - side]);
            let places = [
                (opposite.map(|it| &it.site), "The other side"),
                (finding.wait.as_ref(), "The wait"),
                (launch, "The launch"),
            ];
            let related = places.into_iter().filter_map(|(site, role)| self.marker(site?, role));
            // Two sides on one line are one squiggle.
            let is_repeat = side == 1
                && (&own?.site.source, own?.site.line) == (&party.site.source, party.site.line);
            let mut problem = self.marker(&own?.site, summary).filter(|_| !is_repeat)?;
            problem["related"] = related.chain(self.origin_markers(&finding.origin)).collect();
            let can_open = own?.coordinates.is_some() && !finding.is_lost;
            problem["command"] = json!(can_open.then(|| format!("finding {number}{ending}")));
            Some(problem)
        };
        (0..2).filter_map(problem).collect()
    }

    fn announce_findings(&self, report: &CheckReport) {
        let all = (1..).zip(&report.findings).flat_map(|(number, it)| self.problems_of(number, it));
        let unchecked = report.unchecked.iter().filter(|_| !report.complete);
        let body = json!({
            "problems": Vec::from_iter(all),
            "findings": report.findings.len(),
            "unchecked": Vec::from_iter(unchecked.map(|it| &it.summary)),
        });
        self.client.event("warpdbg/problems", body);
    }

    pub(super) fn announce_failure(&self, found: &Diagnosis) {
        let site = Some(users_site(&found.frames)).filter(|_| found.cause != Cause::None);
        let Some(mut problem) = site.and_then(|site| self.marker(&site, &found.summary)) else {
            return;
        };
        problem["related"] = self.origin_markers(&found.origin).into();
        self.client.event("warpdbg/problems", json!({"problems": [problem]}));
    }

    fn announce_origin(&self, origin: &Origin) {
        let step = |(number, (text, step)): (usize, (String, &OriginStep))| {
            let place = self.marker(&step.site, "");
            json!({"text": text, "place": place, "command": format!("moment {number}")})
        };
        let steps = Vec::from_iter((1..).zip(origin.lines()).map(step));
        self.client.event("warpdbg/origin", json!({"subject": origin.subject, "steps": steps}));
    }

    /// Tells the client of the places in the answers that a command has given.
    pub(super) fn announce_answers(&self, answers: &[Report]) {
        for answer in answers {
            match answer {
                Report::Check(report) => self.announce_findings(report),
                Report::Explain(found) => self.announce_failure(found),
                Report::Origin(origin) => self.announce_origin(origin),
                _ => {}
            }
        }
    }

    /// Replaces the client's problems with the compiler's errors, if a start has failed for those.
    pub(super) fn announce_compile_errors(&self, failure: Option<&Error>, folder: &Path) {
        let text = failure.map(ToString::to_string).unwrap_or_default();
        let errors = text.lines().filter_map(compile_error).filter_map(|(file, line, message)| {
            let path = std::path::absolute(folder.join(file)).ok().filter(|path| path.is_file())?;
            let line = self.client_info.line_to_client(line);
            Some(json!({"path": path.to_str()?, "line": line, "message": message}))
        });
        self.client.event("warpdbg/problems", json!({"problems": Vec::from_iter(errors)}));
    }
}

#[cfg(test)]
mod tests {
    use super::compile_error;

    #[test]
    fn errors_are_read_in_both_forms() {
        let nvcc = r#"/my (old) work/a.cu(12): error: identifier "n" is undefined"#;
        assert_eq!(
            compile_error(nvcc),
            Some(("/my (old) work/a.cu", 12, r#"identifier "n" is undefined"#))
        );
        let gcc = "a.cu:3:10: fatal error: b.h: No such file or directory";
        assert_eq!(compile_error(gcc), Some(("a.cu", 3, "b.h: No such file or directory")));
        assert_eq!(compile_error("1 error detected in the compilation of \"a.cu\"."), None);
    }
}
