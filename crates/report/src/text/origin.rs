//! The answer of `origin`.

use crate::{Load, Origin, OriginStep, plural};
use std::fmt;

impl Origin {
    /// Returns each step that has a moment, with its line of text.
    pub fn lines(&self) -> Vec<(String, &OriginStep)> {
        let (mut lines, mut last_thread) = (Vec::new(), None);
        for step in self.steps.iter().filter(|step| step.moment.is_some()) {
            let mut text = match step.site.line {
                Some(line) if step.site.file == self.steps[0].site.file => format!("line {line}  "),
                _ => format!("{}  ", step.site.location()),
            };
            if last_thread.replace(step.coordinates).is_some_and(|last| last != step.coordinates) {
                text += &format!("in thread {}: ", step.coordinates.thread.brief());
            }
            text += &step.text;
            if step.folded > 0 {
                text += &format!("  (after {} left out)", plural(step.folded, "step"));
            }
            lines.push((text, step));
        }
        lines
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.element.iter().try_for_each(|element| write!(f, "[{element}]"))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "◆ {}", self.subject)?;
        self.lines().iter().try_for_each(|(line, _)| write!(f, "\n    {line}"))
    }
}
