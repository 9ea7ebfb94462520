//! The thread that steps a scheduler, and tells each client of its own events.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use crate::engine::{Engine, Event, Prepared, Ticket};
use crate::error::Error;
use crate::terminal;

/// A client waits for one request of the scheduler. It is dropped after that request's last event.
pub(super) trait Client: Send {
    /// Says whether nobody waits any more, so that the request can be cancelled.
    fn has_left(&self) -> bool;

    /// Takes an event, and never waits.
    fn hear(&mut self, event: Event);
}

type Task = (Prepared<'static>, Box<dyn Client>);

pub(super) struct Driver(Sender<Task>);

impl Driver {
    pub fn start(engine: &'static Engine) -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel();
        // A panic drops the clients, which fails their requests. Later ones get a new scheduler.
        let work =
            move || while catch_unwind(AssertUnwindSafe(|| drive(engine, &tasks))).is_err() {};
        thread::Builder::new().name("scheduler".into()).spawn(work)?;
        Ok(Self(sender))
    }

    pub fn submit(&self, prepared: Prepared<'static>, client: impl Client + 'static) {
        self.0.send((prepared, Box::new(client))).expect("the thread lives as long as its driver");
    }
}

/// Runs until the driver has been dropped.
fn drive(engine: &'static Engine, tasks: &Receiver<Task>) {
    let mut scheduler = engine.scheduler();
    let mut clients = BTreeMap::<Ticket, Box<dyn Client>>::new();
    loop {
        let Ok(first) = scheduler.is_idle().then(|| tasks.recv()).transpose() else { return };
        for (prepared, client) in first.into_iter().chain(tasks.try_iter()) {
            clients.insert(scheduler.submit(prepared), client);
        }
        for (ticket, _) in clients.extract_if(.., |_, client| client.has_left()) {
            scheduler.cancel(ticket);
        }
        for event in scheduler.step() {
            // Other errors may quote a user's text.
            if let Event::Failed { error: error @ Error::Device(_), .. } = &event {
                terminal::say(format_args!("error: {error}"));
            }
            let ticket = event.ticket();
            let is_last = matches!(
                event,
                Event::Answered { .. } | Event::Scored { .. } | Event::Failed { .. }
            );
            if let Some(client) = clients.get_mut(&ticket) {
                client.hear(event);
            }
            if is_last {
                clients.remove(&ticket);
            }
        }
    }
}
