//! Accepts connections until a signal comes, and then lets their requests finish.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutStream;

use crate::Server;
use crate::routes::respond;
use crate::shared::Shared;

/// Connections may outnumber the places of the queue by so many.
const SPARE_CONNECTIONS: usize = 512;
/// A connection buffers at most so many bytes, which also bounds the headers of a request.
const BUFFER_BYTES: usize = 64 << 10;

#[cfg(unix)]
fn signals() -> io::Result<BoxStream<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let of = |kind| signal(kind).map(|mut it| stream::poll_fn(move |task| it.poll_recv(task)));
    Ok(stream::select(of(SignalKind::terminate())?, of(SignalKind::interrupt())?).boxed())
}

#[cfg(not(unix))]
fn signals() -> io::Result<BoxStream<'static, ()>> {
    Ok(stream::repeat(()).then(|()| tokio::signal::ctrl_c().map(drop)).boxed())
}

fn serve_connection(shared: &Arc<Shared>, stream: TcpStream, connections: &GracefulShutdown) {
    let (shared, limits) = (shared.clone(), shared.server.limits);
    let past_limit = connections.count() >= limits.queue as usize + SPARE_CONNECTIONS;
    // A token should leave at once, and nothing worse than a delay comes of a failure here.
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(limits.patience));
    let service = service_fn(move |request| {
        respond(shared.clone(), request, past_limit).map(Ok::<_, Infallible>)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.patience)
        .max_buf_size(BUFFER_BYTES)
        .keep_alive(!past_limit)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    tokio::spawn(connections.watch(connection));
}

impl Server {
    /// Serves until SIGTERM or Ctrl-C, and then until the requests under way have ended or a second
    /// signal comes.
    pub fn run(self, listener: std::net::TcpListener) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ended = runtime.block_on(self.listen(listener));
        runtime.shutdown_background();
        ended
    }

    async fn listen(self, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, mut signals) = (TcpListener::from_std(listener)?, signals()?);
        let (tell, connections) = (self.tell, GracefulShutdown::new());
        let shared = Arc::new(Shared::new(self));
        tell(&format!("listening on http://{}/v1", listener.local_addr()?));
        while let Either::Right((accepted, _)) =
            select(signals.next(), pin!(listener.accept())).await
        {
            match accepted {
                Ok((stream, _)) => serve_connection(&shared, stream, &connections),
                // The process has run out of files, most likely, until a connection closes.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        drop(listener);
        tell(&format!("stopping once the {} answers under way have ended", shared.queued()));
        match select(pin!(connections.shutdown()), signals.next()).await {
            Either::Left(_) => Ok(()),
            Either::Right(_) => Err(io::Error::other("a second signal has cut the requests off")),
        }
    }
}
