//! The answer of `check` in SARIF 2.1.0, which CI services and editors read.

use crate::{CheckReport, Finding, Site};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The name under which a log gives the folder that its paths are relative to.
const ROOT: &str = "SRCROOT";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn encoded(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

/// Returns a site's place. Services match paths with those of a repository, so one within `root` is relative.
fn location(site: &Site, root: &Path, message: Option<&str>) -> Option<Value> {
    let path = root.join(&site.source.as_ref()?.path);
    let artifact = match path.strip_prefix(root) {
        Ok(relative) => json!({"uri": encoded(relative), "uriBaseId": ROOT}),
        Err(_) => json!({"uri": format!("file://{}", encoded(&path))}),
    };
    let region = json!({"startLine": site.line.filter(|line| *line > 0)?});
    let mut location =
        json!({"physicalLocation": {"artifactLocation": artifact, "region": region}});
    message.inspect(|text| location["message"] = json!({"text": text}));
    Some(location)
}

/// Returns a message. In SARIF, brackets make links and braces take arguments.
fn message(text: &str) -> Value {
    let escaped = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({"text": escaped.replace('{', "{{").replace('}', "}}")})
}

fn result(finding: &Finding, root: &Path) -> Value {
    let launch = finding.party.launch.as_ref().and_then(|launch| launch.frames.first());
    let related = [
        (finding.other.as_ref().map(|other| &other.site), "The other side"),
        (finding.wait.as_ref(), "The wait"),
        (launch, "The launch"),
    ];
    let related = related.into_iter().filter_map(|(site, role)| location(site?, root, Some(role)));
    json!({
        "ruleId": finding.what,
        "level": "error",
        "message": message(&finding.summary),
        "locations": Vec::from_iter(location(&finding.party.site, root, None)),
        "relatedLocations": Vec::from_iter(related),
    })
}

/// Returns a check's answer as a SARIF log, with paths relative to the folder `root`.
pub fn log(report: &CheckReport, root: &Path) -> Value {
    let mut rules = Vec::new();
    for rule in report.findings.iter().map(|finding| json!({"id": finding.what})) {
        rules.extend((!rules.contains(&rule)).then_some(rule));
    }
    let notifications = report
        .unchecked
        .iter()
        .map(|it| json!({"level": "warning", "message": message(&it.summary)}));
    let run = json!({
        "tool": {"driver": {"name": "warpdbg", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "invocations": [{"executionSuccessful": report.complete, "toolExecutionNotifications": Vec::from_iter(notifications)}],
        "results": Vec::from_iter(report.findings.iter().map(|finding| result(finding, root))),
        "originalUriBaseIds": {ROOT: {"uri": format!("file://{}", encoded(&root.join("")))}},
    });
    json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
}
