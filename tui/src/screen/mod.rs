//! The full-screen interface.

mod app;
mod draw;
mod help;
mod highlight;
mod input;
mod keys;
mod map;
mod mouse;
mod search;
mod theme;
mod tree;
mod typeahead;
mod view;
mod worker;

use crate::Start;
use app::App;
use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyEventKind};
use crossterm::event::{DisableMouseCapture, EnableMouseCapture, MouseEventKind};
use crossterm::execute;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use warpdbg_debugger::target::Signals;
use warpdbg_debugger::{Error, Result};
use worker::{Message, Request};

/// The worker's stack is as large as a main thread's, since deeply nested expressions recurse.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// How often an idle screen looks for a signal, and for keys that have waited long enough.
const TICK: std::time::Duration = std::time::Duration::from_millis(100);

/// Restores the terminal when it is dropped. After a panic, ratatui's hook has done so already.
///
/// ratatui's own drop never runs. It would panic on printing to a terminal that has been closed.
struct Terminal(ManuallyDrop<ratatui::DefaultTerminal>);

impl Drop for Terminal {
    fn drop(&mut self) {
        execute!(self.0.backend_mut(), DisableBracketedPaste, DisableMouseCapture).ok();
        self.0.show_cursor().ok();
        ratatui::try_restore().ok();
    }
}

pub(crate) fn run(start: Start, signals: &Signals) -> Result<bool> {
    let ((requests, inbox), (outbox, messages)) = (mpsc::channel(), mpsc::channel());
    let mut app = App::new(&start, signals.clone());
    send_requests(&mut app, &requests);
    let (opened, is_open) = mpsc::channel();
    let (worker_outbox, interrupt) = (outbox.clone(), signals.interrupt.clone());
    let worker = std::thread::Builder::new()
        .stack_size(WORKER_STACK_BYTES)
        .spawn(move || worker::run(start, &inbox, &worker_outbox, interrupt, &opened))
        .map_err(Error::Terminal)?;
    // A target that cannot be opened is reported on the normal screen.
    let drawn = match is_open.recv() {
        Ok(input) => {
            app.program_input = input;
            // Even after a panic here, the worker must get to close the session.
            catch_unwind(AssertUnwindSafe(|| show(&mut app, &requests, &messages, outbox)))
        }
        Err(_) => Ok(Ok(())),
    };
    signals.shut_down();
    requests.send(Request::Quit).ok();
    let failed = worker.join().unwrap_or_else(|panic| resume_unwind(panic))?;
    drawn.unwrap_or_else(|panic| resume_unwind(panic)).map(|()| failed).map_err(Error::Terminal)
}

/// Sends what the screen has asked for. That fails only if the worker has ended, and has said so.
fn send_requests(app: &mut App, requests: &Sender<Request>) {
    app.requests.drain(..).for_each(|request| drop(requests.send(request)));
}

fn show(
    app: &mut App,
    requests: &Sender<Request>,
    messages: &Receiver<Message>,
    outbox: Sender<Message>,
) -> std::io::Result<()> {
    let mut terminal = Terminal(ManuallyDrop::new(ratatui::try_init()?));
    execute!(terminal.0.backend_mut(), EnableBracketedPaste, EnableMouseCapture)?;
    std::thread::spawn(move || {
        while let Ok(event) = event::read() {
            let message = match event {
                Event::Key(key) if key.kind != KeyEventKind::Release => Message::Key(key),
                Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved => continue,
                Event::Mouse(mouse) => Message::Mouse(mouse),
                Event::Paste(text) => Message::Paste(text),
                _ => Message::Redraw,
            };
            outbox.send(message).ok()?;
        }
        outbox.send(Message::Closed).ok()
    });
    while !app.closing && !app.signals.shutdown.is_raised() {
        terminal.0.draw(|frame| draw::draw(frame, app))?;
        let waiting = [messages.recv_timeout(TICK).unwrap_or(Message::Redraw)]
            .into_iter()
            .chain(messages.try_iter());
        waiting.take(10_000).for_each(|message| app.receive(message));
        send_requests(app, requests);
    }
    Ok(())
}
