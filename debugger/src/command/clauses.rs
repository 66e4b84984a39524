//! Arguments of the form `HEAD keyword VALUE keyword VALUE`.

use std::num::NonZeroU64;
use std::str::FromStr;
use warpdbg_control::{BreakRequest, FocusRequest, HitAction};
use warpdbg_cuda::{Dim3, Selection, Span};
use warpdbg_inspect::Expression;
use warpdbg_report::{Error, Result};
use warpdbg_target::Location;

struct Clauses<'a> {
    head: &'a str,
    named: Vec<(&'static str, &'a str)>,
}

impl<'a> Clauses<'a> {
    /// Splits `text` at its keywords. An expression may use any word, so after `if` only `print`
    /// counts, and after that nothing.
    fn split(text: &'a str, keywords: &[&'static str]) -> Result<Self> {
        let (mut starts, mut quoted, mut previous) =
            (Vec::<(usize, &'static str)>::new(), false, ' ');
        for (at, character) in text.char_indices() {
            let allowed = |keyword: &str| match starts.last() {
                Some((_, "print")) => false,
                Some((_, "if")) => keyword == "print",
                _ => true,
            };
            let is_here = |keyword: &&&str| {
                let after = text[at..].strip_prefix(**keyword).filter(|_| allowed(keyword));
                after.is_some_and(|after| {
                    after.is_empty()
                        || after.starts_with(|c: char| c.is_whitespace() || "(/".contains(c))
                })
            };
            if !quoted
                && previous.is_whitespace()
                && let Some(keyword) = keywords.iter().find(is_here)
            {
                if starts.iter().any(|(_, known)| known == keyword) {
                    return Err(Error::syntax(format!("'{keyword}' is given twice")));
                }
                starts.push((at, keyword));
            }
            (quoted, previous) = (quoted != (character == '"'), character);
        }
        let ends = starts.iter().skip(1).map(|(at, _)| *at).chain([text.len()]);
        let named = starts.iter().zip(ends).map(|(&(at, keyword), end)| {
            let value = text[at + keyword.len()..end].trim();
            // As in `block 2, thread 51`, which is how explanations name a thread.
            (keyword, if keyword == "print" { value } else { value.trim_end_matches(',') })
        });
        Ok(Self {
            head: text[..starts.first().map_or(text.len(), |(at, _)| *at)].trim(),
            named: named.collect(),
        })
    }

    fn parse<T>(&self, keyword: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.named
            .iter()
            .find(|(known, _)| *known == keyword)
            .map(|(_, value)| parse(value))
            .transpose()
    }
}

pub(crate) fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::syntax(format!("expected a number, not '{text}'")))
}

pub(crate) fn optional_number<T: FromStr>(text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| number(text)).transpose()
}

pub(crate) fn nothing(text: &str) -> Result<()> {
    if text.is_empty() { Ok(()) } else { Err(Error::syntax(format!("'{text}' is too much"))) }
}

/// Takes `launch N` out of a breakpoint's text, and returns the rest with N.
pub fn take_launch(text: &str) -> Result<(String, Option<NonZeroU64>)> {
    let mut words = text.split_inclusive(char::is_whitespace).peekable();
    let is_blank = |word: &&str| word.trim().is_empty();
    let (mut rest, mut is_quoted) = (String::new(), false);
    while let Some(word) = words.next_if(|word| !["if", "print"].contains(&word.trim_end())) {
        let blanks: String = std::iter::from_fn(|| words.next_if(is_blank)).collect();
        let is_count = |next: &&str| next.starts_with(|c: char| c.is_ascii_digit());
        if !is_quoted
            && word.trim_end() == "launch"
            && let Some(count) = words.next_if(is_count)
        {
            let counted = || Error::syntax("launches are counted from 1");
            let count = NonZeroU64::new(number(count.trim_end())?).ok_or_else(counted)?;
            rest.extend(words);
            return Ok((rest.trim_end().to_owned(), Some(count)));
        }
        is_quoted ^= word.matches('"').count() % 2 == 1;
        rest.extend([word, &blanks]);
    }
    Ok((text.to_owned(), None))
}

/// Parses `LOCATION [launch N] [block B] [thread T] [ignore N] [limit N] [if EXPR] [print EXPR,
/// …]`. With a `location`, the text has only the clauses, or only a condition.
pub fn break_request(text: &str, location: Option<Location>) -> Result<BreakRequest> {
    let (text, launch) = take_launch(text)?;
    let text = text.as_str();
    let clauses = Clauses::split(text, &["block", "thread", "ignore", "limit", "if", "print"])?;
    let (location, condition) = match location {
        Some(location) if !clauses.head.is_empty() => {
            return Ok(BreakRequest {
                condition: Some(Expression::parse(text)?),
                launch,
                ..BreakRequest::at(location)
            });
        }
        Some(location) => (location, clauses.parse("if", Expression::parse)?),
        None => (Location::parse(clauses.head)?, clauses.parse("if", Expression::parse)?),
    };
    let span = |text: &str| Ok(Span::parse(text)?);
    Ok(BreakRequest {
        location,
        launch,
        selection: Selection {
            blocks: clauses.parse("block", span)?,
            threads: clauses.parse("thread", span)?,
        },
        condition,
        action: clauses
            .parse("print", Expression::parse_list)?
            .map_or(HitAction::Stop, HitAction::Trace),
        ignore: clauses.parse("ignore", number)?.unwrap_or(0),
        limit: clauses.parse("limit", number::<NonZeroU64>)?.map(Into::into),
    })
}

/// Parses `[device D] [grid G] [block B] [thread T | warp W lane L]`.
pub fn focus_request(text: &str) -> Result<FocusRequest> {
    let clauses = Clauses::split(text, &["device", "grid", "block", "thread", "warp", "lane"])?;
    nothing(clauses.head)?;
    let index = |text: &str| Ok(Dim3::parse(text, 0)?);
    Ok(FocusRequest {
        device: clauses.parse("device", number)?,
        grid: clauses.parse("grid", number)?,
        block: clauses.parse("block", index)?,
        thread: clauses.parse("thread", index)?,
        warp: clauses.parse("warp", number)?,
        lane: clauses.parse("lane", number)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launch_is_a_clause_only_before_a_number() {
        let taken = |text| take_launch(text).map(|(rest, at)| (rest, at.map_or(0, u64::from))).ok();
        assert_eq!(taken("k launch  40 block 1"), Some(("k block 1".into(), 40)));
        assert_eq!(taken("launch 7"), Some((String::new(), 7)));
        assert_eq!(taken("k launch 0"), None);
        for text in ["launch", "launch > 3", "\"a launch 2.cu\":3", "k if launch 2"] {
            assert_eq!(taken(text), Some((text.into(), 0)));
        }
    }

    #[test]
    fn a_comma_may_follow_a_clause() {
        let request = |text| break_request(text, None).unwrap();
        assert_eq!(request("k block 1,2, thread 3, if a"), request("k block 1,2 thread 3 if a"));
    }

    #[test]
    fn keywords_are_plain_words_inside_expressions() {
        let text = "\"my block.cu\":7\tblock( 1 , 2 ) thread 0..32 limit 9 if slot > limit print block, f(a, b)";
        let request = break_request(text, None).unwrap();
        let expected = "trace my block.cu:7 block (1,2,0) thread (0-31,0,0) limit 9 if slot > limit print block, f(a, b)";
        assert_eq!(request.to_string(), expected);
    }
}
