//! The text of a log point, such as `sum is {sum}`.

use crate::error::{Error, Result};
use warpdbg_debugger::inspect::Expression;
use warpdbg_debugger::report::Trace;

/// A parsed log message: texts, with expressions between them.
#[derive(Debug, Clone)]
pub struct LogMessage {
    /// What stands before, between and after the expressions.
    texts: Vec<String>,
    pub expressions: Vec<Expression>,
}

impl LogMessage {
    pub fn parse(mut message: &str) -> Result<Self> {
        let (mut texts, mut expressions) = (Vec::new(), Vec::new());
        while let Some((text, rest)) = message.split_once('{') {
            let (expression, rest) = rest.split_once('}').ok_or(Error::UnclosedBrace)?;
            texts.push(text.to_owned());
            expressions.push(Expression::parse(expression)?);
            message = rest;
        }
        texts.push(message.to_owned());
        Ok(Self { texts, expressions })
    }

    /// Fills in the values of one hit. Many threads log the same line, so each says who it is.
    pub fn fill(&self, trace: &Trace) -> String {
        let mut line = trace.coordinates.map(|who| format!("{who}: ")).unwrap_or_default();
        let mut values =
            trace.variables.iter().map(|variable| variable.reading.labelled_unless_recomputed());
        for text in &self.texts {
            line += text;
            line.extend(values.next());
        }
        line
    }
}
