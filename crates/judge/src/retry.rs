//! Waits out a server's faults, and tells a conversation that it cannot answer from a server that
//! answers none.

use std::sync::{Mutex, Once, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// The wait doubles with each retry, up to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// After so many retries, a fault is no longer taken for chance.
const LEAST_RETRIES: u32 = 2;

/// This error says that a server answers nothing, so that the run has to stop.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Outage(String);

/// A failure says why a call brought no answer, and what may be done about it.
pub(crate) struct Failure {
    pub kind: Kind,
    pub cause: String,
    /// The server asks not to be called again for so long.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The server has more calls than it takes.
    Busy,
    /// The server broke down or stayed silent, whether by chance or over this conversation.
    Broken,
    /// The key, the URL or the account is refused, and waiting will not change that.
    Denied,
    /// The server is at work, and has no answer to this conversation.
    Single,
}

impl Kind {
    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { kind: self, cause: cause.into(), retry_after: None }
    }
}

type Attempt<'a> = &'a dyn Fn() -> Result<String, Failure>;

/// All threads that call one server share its retries.
pub(crate) struct Retries {
    /// Messages call the server by this name.
    server: String,
    /// A server may answer nothing for so long before it counts as gone.
    patience: Duration,
    /// A thread holds this while it retries, and no other begins a call meanwhile.
    turn: Mutex<()>,
    outage: OnceLock<Outage>,
    warn: fn(&str),
    warned: Once,
}

impl Retries {
    /// `warn` is told once that the run has to wait.
    pub fn new(server: String, patience: Duration, warn: fn(&str)) -> Self {
        let (turn, outage) = Default::default();
        Self { server, patience, turn, outage, warn, warned: Once::new() }
    }

    /// Fails once the server has been given up, after which no call is made.
    pub fn check(&self) -> Result<(), Outage> {
        self.outage.get().cloned().map_or(Ok(()), Err)
    }

    /// Makes `attempt` until it brings an answer, the fault proves to be its own, or the server is
    /// given up. `control` asks something that any working server answers.
    pub fn call(&self, attempt: Attempt, control: Attempt) -> Result<String, String> {
        let take_turn = || {
            let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
            self.check().map(|()| turn).map_err(|outage| outage.to_string())
        };
        drop(take_turn()?);
        let result = match attempt() {
            Err(failure) if failure.kind != Kind::Single => {
                let failed_at = Instant::now();
                let _turn = take_turn()?;
                self.retry(failure, failed_at, attempt, control)
            }
            result => result,
        };
        result.map_err(|failure| format!("{}: {}", self.server, failure.cause))
    }

    fn retry(
        &self,
        mut failure: Failure,
        mut failed_at: Instant,
        attempt: Attempt,
        control: Attempt,
    ) -> Result<String, Failure> {
        let (seconds, deadline) = (self.patience.as_secs_f64(), Instant::now() + self.patience);
        let (mut retries, mut backoff) = (0, FIRST_WAIT);
        while failure.kind != Kind::Single {
            if let Some(asked) = failure.retry_after.filter(|&asked| asked > self.patience) {
                let why = format!("asks for a pause of {} s, past --timeout", asked.as_secs());
                return self.give_up(&why, failure);
            }
            let is_last = failure.kind == Kind::Denied || retries > 0 && failed_at >= deadline;
            let pause = failure.retry_after.unwrap_or_default();
            thread::sleep(pause.saturating_sub(failed_at.elapsed()));

            // A server that limits tokens takes a short call sooner than a long one, so a busy
            // server gets all its time before a conversation is blamed.
            let is_doubted = is_last || failure.kind == Kind::Broken && retries >= LEAST_RETRIES;
            let answers_others =
                is_doubted && control().err().is_none_or(|it| it.kind == Kind::Single);
            if failure.kind == Kind::Denied && !answers_others {
                return self.give_up("refuses all calls", failure);
            } else if is_last && !answers_others {
                return self.give_up(&format!("has answered nothing for {seconds} s"), failure);
            }
            if !answers_others {
                if retries == LEAST_RETRIES {
                    let warning =
                        format!("{}: {}; waiting up to {seconds} s", self.server, failure.cause);
                    self.warned.call_once(|| (self.warn)(&warning));
                }
                let next = deadline.min(failed_at + backoff);
                thread::sleep(next.saturating_duration_since(Instant::now()));
            }
            // Even a server that answers others gets this attempt, as it may only just be back.
            (failure, failed_at) = match attempt() {
                Err(again) if !answers_others || again.kind == Kind::Busy && !is_last => {
                    (again, Instant::now())
                }
                result => return result,
            };
            (retries, backoff) = (retries + 1, LONGEST_WAIT.min(2 * backoff));
        }
        Err(failure)
    }

    fn give_up(&self, why: &str, failure: Failure) -> Result<String, Failure> {
        self.outage.get_or_init(|| Outage(format!("{} {why}: {}", self.server, failure.cause)));
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn retries() -> Retries {
        Retries::new("server".into(), Duration::from_millis(20), |_| {})
    }

    fn answer() -> Result<String, Failure> {
        Ok("yes".into())
    }

    #[test]
    fn fault_is_the_conversations_own_if_the_server_answers_another() {
        for kind in [Kind::Busy, Kind::Broken, Kind::Denied, Kind::Single] {
            let retries = retries();
            let result = retries.call(&|| Err(kind.because("no")), &answer);
            assert_eq!(result, Err("server: no".into()));
            assert!(retries.check().is_ok(), "{kind:?}");
        }
    }

    #[test]
    fn server_that_answers_nothing_is_given_up_and_not_called_again() {
        for kind in [Kind::Busy, Kind::Broken, Kind::Denied] {
            let (retries, fail) = (retries(), || Err(kind.because("no")));
            assert!(retries.call(&fail, &fail).is_err());
            let outage = retries.check().unwrap_err().to_string();
            assert_eq!(retries.call(&answer, &answer), Err(outage));
        }
    }

    #[test]
    fn server_that_returns_at_the_last_moment_costs_no_conversation() {
        let is_back = Cell::new(false);
        let attempt = || if is_back.get() { answer() } else { Err(Kind::Busy.because("no")) };
        let control = || answer().inspect(|_| is_back.set(true));
        assert_eq!(retries().call(&attempt, &control), Ok("yes".into()));
    }
}
