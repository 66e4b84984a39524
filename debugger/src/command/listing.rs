//! `list`.

use super::Action;
use super::clauses::number;
use super::reporting;
use crate::Session;
use warpdbg_inspect::site_of;
use warpdbg_report::{Error, Report, Result, Site};
use warpdbg_target::Location;

const LISTED_LINES: u32 = 15;

/// Resolves what `list` was given: a line of the current file, or a place in GPU or host code.
fn site_named(session: &Session, location: Option<&Location>) -> Result<Site> {
    let Some(asked) = location else { return session.control.default_location() };
    let modules = session.control.known_modules();
    let mut modules = modules.0.iter().map(|image| &image.module);
    let found = match asked {
        Location::Line { file, line } if file.is_empty() => {
            return Ok(Site { line: Some(*line), ..session.control.default_location()? });
        }
        Location::Line { file, .. } => modules
            .flat_map(|module| module.source_files())
            .find(|source| session.context().sources.is_named(source, file))
            .map(|source| Site { source: Some(source), ..Site::default() }),
        Location::Function(name) => modules
            .find_map(|module| module.functions_named(name).pop())
            .map(|function| site_of(&function.frames(function.body_start())[0])),
        Location::Address(pc) => session.inspect().site_at(*pc),
        Location::Launch => session.control.opening_site(),
    };
    let on_host = || {
        Some(Site::on_host(
            "",
            Some(session.inspect().host().ok()?.source_of(&asked.to_string()).ok()??),
        ))
    };
    let line = if let Location::Line { line, .. } = asked { Some(*line) } else { None };
    found
        .or_else(on_host)
        .map(|site| Site { line: line.or(site.line), ..site })
        .ok_or_else(|| Error::no_such("source for", asked))
}

/// What the command before this one listed, if it was `list`.
pub(crate) struct Listed {
    site: Site,
    first: u32,
    last: u32,
}

pub(crate) fn list(text: &str) -> Result<Action> {
    let range = text.rsplit_once(',').filter(|(_, last)| !last.contains(['>', ')']));
    let last: Option<u32> = range.map(|(_, last)| number(last.trim())).transpose()?;
    let location = match range.map_or(text, |(first, _)| first.trim()) {
        "" | "-" | "+" => None,
        "0" => Some(Location::parse("1")?),
        place => Some(Location::parse(place)?),
    };
    let goes_back = text == "-";
    reporting(move |session| {
        let window = |first: u32| first..=first.saturating_add(LISTED_LINES - 1);
        let (site, wanted) = match session.commands.listed.take().filter(|_| location.is_none()) {
            Some(Listed { site, first, .. }) if goes_back => {
                (site, first.saturating_sub(LISTED_LINES).max(1)..=first - 1)
            }
            Some(Listed { site, last, .. }) => (site, window(last + 1)),
            None => {
                let site = site_named(session, location.as_ref())?;
                let line = site.line.unwrap_or(1);
                (
                    site,
                    last.map_or(window(line.saturating_sub(LISTED_LINES / 2).max(1)), |last| {
                        line..=last
                    }),
                )
            }
        };
        let file = site
            .source
            .clone()
            .ok_or_else(|| Error::no_such("line information for", &site.function))?;
        let source = session.context().sources.find(&file).ok_or_else(|| {
            Error::NoSource(session.context().sources.problem(&file).unwrap_or_default())
        })?;
        if let Some(problem) = session.context().sources.new_problem(&file) {
            session.context().report(Report::warning(problem));
        }
        let lines = (1..).zip(source.text.lines()).filter(|(number, _)| wanted.contains(number));
        let lines = Vec::from_iter(lines.map(|(number, text)| (number, text.to_owned())));
        let Some((&(first, _), &(last, _))) = lines.first().zip(lines.last()) else {
            return Ok(Report::message(format!(
                "{} has lines 1 to {}.",
                file.name(),
                source.text.lines().count()
            )));
        };
        session.commands.listed = Some(Listed { site, first, last });
        let current = session
            .inspect()
            .selected_site()
            .ok()
            .filter(|here| here.source.as_ref().is_some_and(|source| source.path == file.path))
            .and_then(|here| here.line);
        Ok(Report::Source { file: file.name(), current, lines })
    })
}
