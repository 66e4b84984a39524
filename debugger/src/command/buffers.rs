//! Commands for whole buffers, and for checks.

use super::Action;
use super::clauses::{number, take_launch};
use super::{action, reporting};
use crate::Session;
use std::path::PathBuf;
use std::sync::Arc;
use warpdbg_diagnose::CheckRequest;
use warpdbg_inspect::{Expression, Tolerance, Viewpoint};
use warpdbg_report::{Error, HeatMap, Report, Result, plural};
use warpdbg_system::files;

/// The file that a buffer was last compared with.
#[derive(Clone)]
pub(crate) struct Reference {
    expression: String,
    path: PathBuf,
    tolerance: Tolerance,
}

fn no_file() -> Error {
    Error::syntax("it needs a file and an expression; put a name with spaces in quotes")
}

/// Removes a trailing `WORD NUMBER` from `text`, and returns the number.
fn take_last<T: std::str::FromStr>(text: &mut &str, word: &str) -> Result<Option<T>> {
    let last_two = text
        .rsplit_once(' ')
        .and_then(|(rest, value)| Some((rest.trim_end().strip_suffix(word)?, value)));
    let Some((rest, value)) = last_two.filter(|(rest, _)| rest.ends_with(' ')) else {
        return Ok(None);
    };
    *text = rest.trim_end();
    number(value).map(Some)
}

pub(crate) fn dump(text: &str) -> Result<Action> {
    let parts = text.strip_prefix('"').map_or(text.split_once(' '), |rest| rest.split_once('"'));
    let (path, rest) = parts.ok_or_else(no_file)?;
    let (path, expression) = (PathBuf::from(path), Expression::parse(rest)?);
    reporting(move |session| {
        let buffer = session.values().buffer(session.values().viewpoint()?, &expression)?;
        buffer.save(&path)?;
        let count = plural(buffer.numbers.len() as u64, "element");
        let from = if buffer.first == 0 {
            String::new()
        } else {
            format!(", from [{}] on,", buffer.first)
        };
        Ok(Report::message(format!(
            "Wrote {count} of {}{from} to {}.",
            expression.text,
            path.display()
        )))
    })
}

pub(crate) fn diff(mut text: &str) -> Result<Action> {
    let mut tolerance = Tolerance::default();
    for _ in 0..2 {
        tolerance.absolute = tolerance.absolute.or(take_last(&mut text, "absolute")?);
        tolerance.relative = tolerance.relative.or(take_last(&mut text, "tolerance")?);
    }
    if !tolerance
        .absolute
        .iter()
        .chain(&tolerance.relative)
        .all(|bound| (0.0..f64::INFINITY).contains(bound))
    {
        return Err(Error::syntax("a tolerance is a number from 0 up"));
    }
    let parts = text.strip_suffix('"').map_or(text.rsplit_once(' '), |rest| rest.rsplit_once('"'));
    let (rest, path) = parts.ok_or_else(no_file)?;
    let (path, expression) = (PathBuf::from(path), Expression::parse(rest)?);
    files::note_input(&warpdbg_system::arrays::split(&path).0);
    action(move |session| {
        let buffer =
            session.values().viewpoint().and_then(|at| session.values().buffer(at, &expression));
        // As with `expect`, what cannot be compared does not match.
        session.control.has_failed |= buffer.is_err();
        let (found, ..) = buffer?.compare(&expression.text, &path, tolerance)?;
        session.control.has_failed |= found.differing > 0;
        session.commands.reference =
            Some(Reference { expression: expression.text.clone(), path: path.clone(), tolerance });
        session.context().report(Report::Diff(found.into()));
        Ok(())
    })
}

pub(crate) fn map(mut text: &str) -> Result<Action> {
    let columns: Option<u64> = take_last(&mut text, "by")?;
    if columns == Some(0) {
        return Err(Error::syntax("a map has at least one column"));
    }
    let expression = Expression::parse(text)?;
    reporting(move |session| {
        Ok(Report::Map(
            session.heat_map(session.values().viewpoint()?, &expression, columns)?.into(),
        ))
    })
}

impl Session {
    /// Reads a buffer as a heat map, in which the differences of its last `diff` are marked.
    pub fn heat_map(
        &self,
        at: Viewpoint,
        expression: &Expression,
        columns: Option<u64>,
    ) -> Result<HeatMap> {
        let (buffer, name) = (self.values().buffer(at, expression)?, &expression.text);
        let reference = self.commands.reference.as_ref().filter(|it| it.expression == *name);
        let compared =
            reference.map(|it| buffer.compare(name, &it.path, it.tolerance)).transpose()?;
        let (expected, marks) =
            compared.map(|(_, columns, marks)| (columns, marks)).unwrap_or_default();
        Ok(HeatMap::new(name, Arc::new(buffer), columns.or(expected), marks))
    }
}

pub(crate) fn check(text: &str) -> Result<Action> {
    let (kernel, launch) = take_launch(text)?;
    let kernel = Some(kernel.trim().to_owned()).filter(|name| !name.is_empty());
    let request = CheckRequest { kernel, launch };
    action(move |session| {
        let found = session.diagnose().check(&request)?;
        session.context().report(Report::Check(found.into()));
        Ok(())
    })
}

pub(crate) fn finding(text: &str) -> Result<Action> {
    let (text, is_other) =
        text.strip_suffix("other").map_or((text, false), |rest| (rest.trim(), true));
    let index = super::clauses::optional_number(text)?.unwrap_or(1);
    action(move |session| session.diagnose().open_finding(index, is_other))
}
