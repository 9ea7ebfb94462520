//! The scheduler, whose events C takes one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::{Arc, Mutex};

use gramlens::{Engine, Event, Scheduler, Ticket};

use crate::arguments::{Output, c_string};
use crate::engine::{gramlens_engine, gramlens_probe};
use crate::error::{Result, gramlens_error, guarded, handle_of};
use crate::handles::{self, lock};
use crate::options;
use crate::result::gramlens_result;

/// No request is under way, and no event waits.
pub const GRAMLENS_EVENT_IDLE: u32 = 0;
/// A step has run, and there is nothing to tell yet.
pub const GRAMLENS_EVENT_STEP: u32 = 1;
/// The model has generated `token`, with its `log_prob` and its `text`.
pub const GRAMLENS_EVENT_TOKEN: u32 = 2;
/// A token probe has given the `risk` of the request's token with this `index`, counted from 0.
pub const GRAMLENS_EVENT_TOKEN_RISK: u32 = 3;
/// The probe has given the `risk` of the answer.
pub const GRAMLENS_EVENT_RISK: u32 = 4;
/// The request has ended with a `result`, which is yours to free.
pub const GRAMLENS_EVENT_RESULT: u32 = 5;
/// The request has ended with an `error`, which is yours to free.
pub const GRAMLENS_EVENT_FAILED: u32 = 6;

/// Something that has happened to a request. Fields that its kind does not name are zero.
#[repr(C)]
pub struct gramlens_event {
    /// One of the GRAMLENS_EVENT constants. Skip any that you do not know.
    pub kind: u32,
    /// The request.
    pub ticket: u64,
    /// A token's id.
    pub token: u32,
    /// Its log-probability, at temperature 1.
    pub log_prob: f32,
    /// The characters that it completes. They live until any thread takes the next event.
    pub text: *const c_char,
    /// Which token a risk is about.
    pub index: usize,
    /// The probability of being wrong.
    pub risk: f64,
    /// The request's answer or scores.
    pub result: *mut gramlens_result,
    /// Why it has none.
    pub error: *mut gramlens_error,
}

impl gramlens_event {
    fn of(kind: u32, ticket: u64) -> Self {
        let (text, result, error) = (ptr::null(), ptr::null_mut(), ptr::null_mut());
        Self { kind, ticket, token: 0, log_prob: 0.0, text, index: 0, risk: 0.0, result, error }
    }
}

struct State {
    scheduler: Scheduler<'static>,
    /// Each request has the number that C knows it by, until its last event is taken.
    numbers: BTreeMap<Ticket, u64>,
    last_number: u64,
    events: VecDeque<Event>,
    /// The latest token's text.
    text: CString,
}

/// Runs requests that arrive over time side by side, with one KV cache.
pub struct gramlens_scheduler {
    state: Mutex<State>,
    /// The state borrows this, and so is declared before it, to be dropped first.
    _engine: Arc<gramlens_engine>,
}

impl State {
    fn next(&mut self) -> gramlens_event {
        if self.events.is_empty() && self.scheduler.is_idle() {
            return gramlens_event::of(GRAMLENS_EVENT_IDLE, 0);
        }
        if self.events.is_empty() {
            self.events = self.scheduler.step().into();
        }
        let Some(event) = self.events.pop_front() else {
            return gramlens_event::of(GRAMLENS_EVENT_STEP, 0);
        };
        let (ticket, number) = (event.ticket(), self.numbers[&event.ticket()]);
        let of = |kind| gramlens_event::of(kind, number);
        let ended = |result| gramlens_event { result, ..of(GRAMLENS_EVENT_RESULT) };
        let told = match event {
            Event::Token { token, log_prob, text, .. } => {
                self.text = c_string(&text);
                let text = self.text.as_ptr();
                gramlens_event { token, log_prob, text, ..of(GRAMLENS_EVENT_TOKEN) }
            }
            Event::TokenRisk { index, risk, .. } => {
                gramlens_event { index, risk, ..of(GRAMLENS_EVENT_TOKEN_RISK) }
            }
            Event::Risk { risk, .. } => gramlens_event { risk, ..of(GRAMLENS_EVENT_RISK) },
            Event::Answered { answer, .. } => ended(gramlens_result::of_answer(&answer)),
            Event::Scored { scores, .. } => ended(gramlens_result::of_scores(&scores)),
            Event::Failed { error, .. } => {
                gramlens_event { error: handle_of(&error), ..of(GRAMLENS_EVENT_FAILED) }
            }
            _ => of(GRAMLENS_EVENT_STEP),
        };
        if matches!(told.kind, GRAMLENS_EVENT_RESULT | GRAMLENS_EVENT_FAILED) {
            self.numbers.remove(&ticket);
        }
        told
    }
}

fn submit(
    scheduler: *mut gramlens_scheduler,
    number: Output<u64>,
    submit: impl FnOnce(&mut Scheduler) -> Result<Ticket>,
) -> Result<()> {
    let scheduler = handles::get(scheduler)?;
    let state = &mut *lock(&scheduler.state)?;
    let ticket = submit(&mut state.scheduler)?;
    state.last_number += 1;
    state.numbers.insert(ticket, state.last_number);
    number.set(state.last_number)
}

/// Makes a scheduler. It keeps its engine alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_scheduler_new(
    engine: *const gramlens_engine,
    scheduler: *mut *mut gramlens_scheduler,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let (output, engine) =
            (unsafe { Output::new("scheduler", scheduler) }?, handles::get(engine)?);
        // SAFETY: an `Arc` never moves its value, and this one outlives the state, which alone has
        // the reference.
        let borrowed: &'static Engine = unsafe { &*ptr::from_ref(&engine.0) };
        let (numbers, last_number, events, text) = Default::default();
        let state = State { scheduler: borrowed.scheduler(), numbers, last_number, events, text };
        output.set(handles::insert(gramlens_scheduler { state: state.into(), _engine: engine }))
    })
}

/// Submits a question, with the arguments of gramlens_engine_generate. Its events have the `ticket`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_scheduler_generate(
    scheduler: *mut gramlens_scheduler,
    question: *const c_char,
    options: *const c_char,
    probe: *const gramlens_probe,
    ticket: *mut u64,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let ((question, generation), ticket) = unsafe {
            (options::question(question, options, probe)?, Output::new("ticket", ticket)?)
        };
        submit(scheduler, ticket, |it| it.generate(&question, &generation))
    })
}

/// Submits a request, with the arguments of gramlens_engine_score. Its one event has the `ticket`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_scheduler_score(
    scheduler: *mut gramlens_scheduler,
    request: *const c_char,
    options: *const c_char,
    probe: *const gramlens_probe,
    ticket: *mut u64,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let ((request, spec), ticket) =
            unsafe { (options::request(request, options, probe)?, Output::new("ticket", ticket)?) };
        submit(scheduler, ticket, |it| it.score(&request, &spec))
    })
}

/// Takes the next event. If none waits, it first runs one step for all requests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_scheduler_next(
    scheduler: *mut gramlens_scheduler,
    event: *mut gramlens_event,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let (output, scheduler) =
            (unsafe { Output::new("event", event) }?, handles::get(scheduler)?);
        output.set(lock(&scheduler.state)?.next())
    })
}

/// Drops a request, which then has no further event. It is no error if the request has ended.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_scheduler_cancel(
    scheduler: *mut gramlens_scheduler,
    ticket: u64,
) -> *mut gramlens_error {
    guarded(|| {
        let scheduler = handles::get(scheduler)?;
        let State { scheduler, numbers, events, .. } = &mut *lock(&scheduler.state)?;
        for (own, _) in numbers.extract_if(.., |_, number| *number == ticket) {
            scheduler.cancel(own);
            events.retain(|event| event.ticket() != own);
        }
        Ok(())
    })
}
