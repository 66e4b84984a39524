//! `list`.

use super::clauses::number;
use super::{Action, reporting};
use crate::control::Location;
use crate::inspect::site_of;
use crate::report::{Report, Site};
use crate::{Error, Result, Session};

const LISTED_LINES: u32 = 15;

/// A line of the file in hand, or a place in GPU or host code.
fn site_named(session: &Session, location: Option<&Location>) -> Result<Site> {
    let here = || {
        session
            .viewpoint()
            .and_then(|at| session.place(at))
            .map(|place| place.site)
            .or_else(|error| session.opening_site().ok_or(error))
    };
    let modules = session.known_modules();
    let mut modules = modules.0.iter().map(|image| &image.module);
    let (found, asked) = match location {
        None => return here(),
        Some(Location::Line { file, line }) if file.is_empty() => {
            return Ok(Site { line: Some(*line), ..here()? });
        }
        Some(asked @ Location::Line { file, line }) => {
            let source = modules
                .flat_map(|module| module.source_files())
                .find(|own| session.sources.is_named(own, file));
            (
                source.map(|own| Site { source: Some(own), line: Some(*line), ..Site::default() }),
                asked,
            )
        }
        Some(asked @ Location::Function(name)) => {
            let function = modules.find_map(|module| module.functions_named(name).pop());
            (function.map(|own| site_of(&own.frames(own.body_start())[0])), asked)
        }
        Some(asked @ Location::Address(pc)) => (session.site_at(*pc), asked),
        Some(asked @ Location::Launch) => (session.opening_site(), asked),
    };
    let on_host = || {
        Some(Site::on_host("", Some(session.gdb().ok()?.host_source(&asked.to_string()).ok()??)))
    };
    found.or_else(on_host).ok_or_else(|| Error::no_such("source for", asked))
}

pub(super) fn list(text: &str) -> Result<Action> {
    let range = text.rsplit_once(',').filter(|(_, last)| !last.contains(['>', ')']));
    let last: Option<u32> = range.map(|(_, last)| number(last.trim())).transpose()?;
    let location = match range.map_or(text, |(first, _)| first.trim()) {
        "" => None,
        "0" => Some(Location::parse("1")?),
        place => Some(Location::parse(place)?),
    };
    reporting(move |session| {
        let site = site_named(session, location.as_ref())?;
        let file = site
            .source
            .as_ref()
            .ok_or_else(|| Error::no_such("line information for", &site.function))?;
        let source = session.sources.find(file).ok_or_else(|| {
            Error::no_such("source:", session.sources.problem(file).unwrap_or_default())
        })?;
        if let Some(problem) = session.sources.new_problem(file) {
            session.report(Report::warning(problem));
        }
        let line = site.line.unwrap_or(1);
        let first =
            if last.is_some() { line } else { line.saturating_sub(LISTED_LINES / 2).max(1) };
        let wanted = first..=last.unwrap_or(first.saturating_add(LISTED_LINES - 1));
        let lines = (1..).zip(source.text.lines()).filter(|(number, _)| wanted.contains(number));
        let here = session.viewpoint().and_then(|at| session.place(at)).map(|place| place.site);
        let current = here
            .ok()
            .filter(|here| here.source.as_ref().is_some_and(|own| own.path == file.path))
            .and_then(|here| here.line);
        Ok(Report::Source {
            file: file.name(),
            current,
            lines: lines.map(|(number, text)| (number, text.to_owned())).collect(),
        })
    })
}
