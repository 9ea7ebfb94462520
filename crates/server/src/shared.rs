//! What all requests share, and how one of them takes its turn at the model.

use std::sync::Arc;
use std::thread::available_parallelism;

use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::Server;
use crate::chat::Chat;
use crate::failure::{Failure, Result};
use crate::metrics::Metrics;
use crate::model::{Inlet, Model, Object, Pieces, channel};

/// A request's room in the queue. It is free again when the last clone is dropped.
pub(crate) type Place = Arc<OwnedSemaphorePermit>;

pub(crate) struct Shared {
    pub server: Server,
    pub metrics: Metrics,
    queue: Arc<Semaphore>,
    /// Each thread that parses or tokenizes holds one of these.
    threads: Arc<Semaphore>,
}

impl Shared {
    pub fn new(server: Server) -> Self {
        let queue = Semaphore::new(server.limits.queue as usize).into();
        let threads =
            Semaphore::new(available_parallelism().map_or(2, |it| it.get().max(2))).into();
        Self { server, metrics: Metrics::new(), queue, threads }
    }

    /// Takes room in the queue for so many choices or records, or refuses at once.
    pub fn admit(&self, count: usize) -> Result<Place> {
        let limit = self.server.limits.queue;
        let Some(count) = u32::try_from(count).ok().filter(|&count| count <= limit) else {
            let message =
                format!("{count} answers are more than the {limit} of the server's queue");
            return Err(Failure::too_large(message));
        };
        let place = self.queue.clone().try_acquire_many_owned(count);
        place.map(Arc::new).map_err(|_| Failure::busy("the server's queue is full: try again"))
    }

    /// Counts the choices and records that wait or are under way.
    pub fn queued(&self) -> usize {
        self.server.limits.queue as usize - self.queue.available_permits()
    }

    /// Runs work that would hold up the other connections. A panic fails only its own request.
    pub async fn apart<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.threads.clone().acquire_owned().await;
        let ended = spawn_blocking(move || (work(), drop(turn)).0).await;
        ended.unwrap_or_else(|_| Err(Failure::internal("the server has failed on this request")))
    }

    /// Has a model start on the choices with these indices.
    pub async fn answer(
        &self,
        model: &Arc<dyn Model>,
        chat: Arc<Chat>,
        indices: impl Iterator<Item = usize>,
    ) -> Result<Vec<Pieces>> {
        let with_channel = |index| {
            let (outlet, inlet) = channel();
            ((index, outlet), inlet)
        };
        let (choices, inlets): (_, Vec<_>) = indices.map(with_channel).unzip();
        let model = model.clone();
        self.apart(move || model.answer(&chat, choices)).await?;
        Ok(inlets.into_iter().map(Inlet::into_pieces).collect())
    }
}

/// A call is a client's request for a chat completion, once it has been let in.
pub(crate) struct Call {
    pub shared: Arc<Shared>,
    /// This is the request, less its `gramlens` object.
    pub body: Object,
    pub statistics: Value,
    pub place: Place,
}

fn warning(code: &str, cause: &str) -> Value {
    json!({"code": code, "message": format!("the answer cannot be scored: {cause}")})
}

/// Makes the `gramlens` object of an answer that has no risk, for this cause.
pub(crate) fn without_risk(cause: &str) -> Object {
    let warnings = json!([warning("no_risk", cause)]);
    Object::from_iter([("risk".into(), Value::Null), ("warnings".into(), warnings)])
}

impl Call {
    async fn score(
        self: &Arc<Self>,
        choice: Value,
        statistics: Value,
        with_risk: bool,
    ) -> Result<Object> {
        let (call, (outlet, mut inlet)) = (self.clone(), channel());
        let start = move || {
            let log = json!({"request": call.body, "response": {"choices": [choice]}});
            call.shared.server.model.assess(&log.to_string(), &statistics, with_risk, outlet);
            Ok(())
        };
        self.shared.apart(start).await?;
        inlet.receive().await
    }

    /// Makes the `gramlens` object for a finished choice. A part that fails leaves a warning, and
    /// statistics that fail do not take the risk with them.
    pub async fn assess(self: &Arc<Self>, choice: Value, with_risk: bool) -> Object {
        let cause = match self.score(choice.clone(), self.statistics.clone(), with_risk).await {
            Ok(gramlens) => return gramlens,
            Err(failure) if self.statistics.is_null() => return without_risk(&failure.message),
            Err(failure) => failure.message,
        };
        let mut gramlens = Object::new();
        if with_risk {
            let alone = self.score(choice, Value::Null, true).await;
            gramlens = alone.unwrap_or_else(|failure| without_risk(&failure.message));
        }
        if let Value::Array(warnings) = gramlens.entry("warnings").or_insert(json!([])) {
            warnings.push(warning("no_statistics", &cause));
        }
        gramlens
    }
}
