//! Delivers a session's reports and events to its front end.

use crate::events::{Event, ExtendedListener, Listener};
use crate::report::{ExtendedReport, Report};
use std::cell::RefCell;
use std::collections::HashSet;

pub(crate) struct Reporter {
    listener: Listener,
    pub extended_listener: Option<ExtendedListener>,
    /// The warnings that are given only once.
    warned: RefCell<HashSet<String>>,
    is_quiet: bool,
}

impl Reporter {
    pub fn new(listener: Listener) -> Self {
        Self { listener, extended_listener: None, warned: RefCell::default(), is_quiet: false }
    }

    /// While a command moves the program for its own ends, the user is told of no stop.
    pub fn set_quiet(&mut self, is_quiet: bool) -> bool {
        std::mem::replace(&mut self.is_quiet, is_quiet)
    }

    pub fn notify(&self, event: Event) {
        (self.listener)(event);
    }

    pub fn report(&self, report: Report) {
        if !self.is_quiet {
            self.notify(Event::Report(Box::new(report)));
        }
    }

    pub fn report_extended(&self, report: ExtendedReport) {
        match &self.extended_listener {
            _ if self.is_quiet => {}
            Some(listener) => listener(&report),
            None => self.report(report.into_report()),
        }
    }

    pub fn warn_once(&self, message: String) {
        if !self.is_quiet && self.warned.borrow_mut().insert(message.clone()) {
            self.report(Report::warning(message));
        }
    }
}
