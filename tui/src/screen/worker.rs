//! The thread that owns the session.

use super::view::{Details, Subscription, View};
use crate::{Spinner, Start};
use crossterm::event::{KeyEvent, MouseEvent};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use warpdbg_debugger::command::LineReader;
use warpdbg_debugger::report::{Cause, Report};
use warpdbg_debugger::target::{Event, Interrupt, ProgramInput};
use warpdbg_debugger::{Result, Session};

/// What the screen asks of the worker.
pub enum Request {
    Line(String),
    Subscribe(Subscription),
    Quit,
}

/// Everything that the screen reacts to.
pub enum Message {
    Key(KeyEvent),
    Mouse(MouseEvent),
    Paste(String),
    /// Time has passed, or the terminal has changed.
    Redraw,
    Event(Event),
    /// A line has been run.
    Done,
    View(Box<View>),
    Details(Box<Details>),
    Closed,
}

/// Tells the screen when the worker ends, even by a panic.
struct CloseOnDrop<'a>(&'a Sender<Message>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.send(Message::Closed).ok();
    }
}

pub fn run(
    start: Start,
    requests: &Receiver<Request>,
    outbox: &Sender<Message>,
    interrupt: Interrupt,
    opened: &Sender<ProgramInput>,
) -> Result<bool> {
    let (_close, events) = (CloseOnDrop(outbox), outbox.clone());
    // A send fails only once the screen has gone, and `Quit` is then on its way.
    let send = |message| drop(outbox.send(message));
    // The screen appears only once the session is open, and compiling a program can take long.
    let spinner = Arc::new(Spinner::default());
    let spinner_while_opening = Arc::downgrade(&spinner);
    let listener = Arc::new(move |event| match (event, spinner_while_opening.upgrade()) {
        (Event::Progress(text), Some(spinner)) => spinner.show(text),
        (event, _) => drop(events.send(Message::Event(event))),
    });
    let mut session = Session::open(start.target, start.options, listener, interrupt.clone())?;
    drop(spinner);

    let report = |report: Report| send(Message::Event(Event::Report(report.into())));
    start.warnings.into_iter().for_each(report);
    opened.send(session.context().input.clone()).ok();
    if let Some(diagnosis) = session.explain().ok().filter(|found| found.cause != Cause::None) {
        report(Report::Explain(diagnosis.into()));
    }
    let (mut reader, mut subscription, mut next) =
        (LineReader::default(), Subscription::default(), None);
    loop {
        match next {
            Some(Request::Line(line)) => {
                let execute = |command: Option<_>| command.map_or(Ok(()), |c| session.execute(&c));
                reader.read(&line).and_then(execute).unwrap_or_else(|e| report(Report::error(&e)));
                interrupt.take();
                send(Message::Done);
            }
            Some(Request::Subscribe(new)) => subscription = new,
            Some(Request::Quit) => break,
            None => {}
        }
        if session.is_quitting() {
            break;
        }
        send(Message::View(Box::new(View::of(&session, &subscription))));
        next = requests.try_recv().ok().or_else(|| {
            send(Message::Details(Box::new(Details::of(&session, &subscription))));
            requests.try_recv().ok()
        });
        if next.is_none() {
            session.control.idle();
            next = Some(requests.recv().unwrap_or(Request::Quit));
        }
    }
    session.fail_unreached_assertions();
    Ok(session.control.has_failed)
}
