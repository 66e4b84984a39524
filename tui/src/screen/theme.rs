//! Styles. They use the terminal's own palette and background, and so suit light and dark alike.

use ratatui::style::{Color, Modifier, Style};
use warpdbg_debugger::report::State;

/// Backgrounds from cold to hot, in the 256-colour palette. Black text reads on all of them.
const HEAT: [u8; 8] = [111, 117, 123, 157, 193, 229, 222, 210];

/// The colours of the screen, which `NO_COLOR` turns off.
#[derive(Debug, Clone, Copy)]
pub struct Theme {
    colour: bool,
}

pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const REVERSED: Style = Style::new().add_modifier(Modifier::REVERSED);
/// The style of a dead variable's last value, which must never look like a live one.
pub const FORMER: Style = DIM.add_modifier(Modifier::ITALIC);

impl Default for Theme {
    fn default() -> Self {
        Self { colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }
}

impl Theme {
    pub fn tint(self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }

    pub fn accent(self) -> Style {
        self.tint(Color::Cyan).patch(BOLD)
    }

    pub fn alarm(self) -> Style {
        self.tint(Color::Red).patch(BOLD)
    }

    pub fn state(self, state: State) -> Style {
        match state {
            State::Recomputed => self.tint(Color::Blue),
            State::Live => self.tint(Color::Green),
            State::Spilled => self.tint(Color::Magenta),
            State::Dead => self.tint(Color::Red),
            State::Unknown => DIM,
        }
    }

    /// Returns the style of a heat map's cell, for a `level` from 0 to 1.
    pub fn heat(self, level: f64) -> Style {
        let background = Color::Indexed(HEAT[((level * 8.0) as usize).min(7)]);
        match level {
            _ if self.colour => Style::new().fg(Color::Indexed(16)).bg(background),
            0.75.. => BOLD,
            ..0.25 => DIM,
            _ => Style::new(),
        }
    }
}
