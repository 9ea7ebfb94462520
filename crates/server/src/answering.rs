//! Chat completions whose answers the model writes itself.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use hyper::StatusCode;
use serde_json::{Value, json};

use crate::body::{self, Response};
use crate::chat::Chat;
use crate::completion::{Completion, last_piece};
use crate::failure::{Failure, Result};
use crate::model::{Ending, Object, Piece, Pieces};
use crate::router;
use crate::shared::{Call, Shared};

pub(crate) fn check_name(asked: Option<&Value>, name: &str) -> Result<()> {
    if asked.is_none_or(|asked| asked.is_null() || asked == "" || asked == name) {
        return Ok(());
    }
    let message = format!("this server has only the model {name:?}; its --name gives it another");
    Err(Failure::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model"))
}

/// Adds the statistics to a choice's last piece, where warnings that it has already stay first.
async fn add_statistics(call: &Arc<Call>, gramlens: &mut Object, message: &Object) {
    let mut choice = json!({"message": message});
    choice["message"]["role"] = "assistant".into();
    for (key, value) in call.assess(choice, false).await {
        match (gramlens.get_mut(&key), value) {
            (Some(Value::Array(known)), Value::Array(mut more)) => {
                more.retain(|it| known.iter().all(|other| other["code"] != it["code"]));
                known.extend(more);
            }
            (_, value) => _ = gramlens.insert(key, value),
        }
    }
}

/// Gives what the client gets in place of one of the model's pieces.
async fn concluded(call: Arc<Call>, index: usize, mut piece: Piece, measures: bool) -> Pieces {
    if let Some(Ending { message, prompt_tokens, completion_tokens, .. }) = &piece.ending {
        let metrics = &call.shared.metrics;
        metrics.count_tokens(if index == 0 { *prompt_tokens } else { 0 }, *completion_tokens);
        metrics.count_risk(piece.gramlens.get("risk").and_then(Value::as_f64));
        let Some(message) = message else { return router::hand_over(&call, index, piece).await };
        metrics.count_answer("model");
        if measures {
            add_statistics(&call, &mut piece.gramlens, message).await;
        }
    }
    stream::iter([Ok(piece)]).boxed()
}

pub(crate) async fn complete(shared: Arc<Shared>, bytes: Bytes) -> Result<Response> {
    let own = shared.clone();
    let read = move || {
        let mut body = body::parse_chat(&bytes)?;
        check_name(body.get("model"), &own.server.name)?;
        let chat = Arc::new(Chat::read(&body)?);
        let statistics = body.shift_remove("gramlens").unwrap_or_default();
        let measures = own.server.model.check(&statistics, false)?;
        let place = own.admit(chat.choices)?;
        Ok((chat, measures, Arc::new(Call { shared: own, body, statistics, place })))
    };
    let (chat, measures, call) = shared.apart(read).await?;
    let choices = shared.answer(&shared.server.model, chat.clone(), 0..chat.choices).await?;
    let choices = choices.into_iter().enumerate().map(|(index, pieces)| {
        let call = call.clone();
        let conclude = move |piece| {
            let pieces = concluded(call.clone(), index, piece, measures);
            async { Ok(pieces.await) }
        };
        pieces.and_then(conclude).try_flatten().boxed()
    });
    let choices: Vec<Pieces> = choices.collect();

    let mut completion = Completion::new(&shared.server.name);
    if !chat.is_streamed {
        let last_pieces = try_join_all(choices.into_iter().map(last_piece)).await?;
        return shared.apart(|| Ok(body::json(body::text(&completion.whole(last_pieces))))).await;
    }
    let numbered = |(index, pieces): (usize, Pieces)| pieces.map(move |it| (index, it)).boxed();
    let mut pieces = stream::select_all(choices.into_iter().enumerate().map(numbered));
    Ok(body::events(|events| async move {
        while let Some((index, piece)) = pieces.next().await {
            events.send(completion.chunk(index, piece?)).await;
        }
        if chat.streams_usage {
            events.send(completion.usage_chunk()).await;
        }
        events.finish().await;
        // The request keeps its place in the queue until here.
        drop(call);
        Ok(())
    }))
}
