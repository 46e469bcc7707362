//! What one caller, or all together, can make the server hold. Each limit is far above an API server's use.

use std::{
    future::{Ready, ready},
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Extension,
    body::{Body, HttpBody},
    http::StatusCode,
    middleware::AddExtension,
};
use axum_server::accept::Accept;
use futures::TryStreamExt;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    task::JoinSet,
    time::timeout,
};
use tower::Layer;

use crate::snapshot::{HEAVIEST, rough_weight, text_weight};

const MOST_CONNECTIONS: usize = 512;
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);
/// This runs while a connection is idle too. The API server gives its own up after 90 s, so it never meets a close.
pub(super) const HEADERS: Duration = Duration::from_secs(100);
/// Each connection keeps one. It bounds the headers, at up to twice this size, because hyper fills whatever the buffer's last doubling gave it.
pub(super) const LARGEST_BUFFER: usize = 16 << 10;
/// A review holds two objects of up to 3 MiB each.
const LARGEST_BODY: usize = 8 << 20;
const BODY_TIME: Duration = Duration::from_secs(5);

static BODIES: Memory = Memory::new(128 << 10, 4 << 20, LARGEST_BODY);
static TREES: Memory = Memory::new(2 << 20, 16 << 20, 2 * HEAVIEST);
/// The allocator keeps what a thread has freed for that thread, so every thread would grow by the largest review.
/// They all go to this one, where they hold no other review up either.
static FOR_LARGE: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

/// Bytes to share out. Those who need few have a part to themselves, so they never wait for those who need many.
struct Memory {
    small: usize,
    for_small: Semaphore,
    for_large: Semaphore,
}

impl Memory {
    const fn new(small: usize, for_small: usize, for_large: usize) -> Self {
        Self {
            small,
            for_small: Semaphore::const_new(for_small),
            for_large: Semaphore::const_new(for_large),
        }
    }

    async fn take(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let part = if bytes <= self.small { &self.for_small } else { &self.for_large };
        part.acquire_many(bytes as u32).await.ok()
    }
}

/// Closes the connections beyond the limit.
#[derive(Clone)]
pub(super) struct Doorman(Arc<Semaphore>);

impl Default for Doorman {
    fn default() -> Self {
        Self(Semaphore::new(MOST_CONNECTIONS).into())
    }
}

impl<S> Accept<TcpStream, S> for Doorman {
    type Stream = TcpStream;
    /// It lives as long as the connection, and so holds the connection's place.
    type Service = AddExtension<S, Arc<OwnedSemaphorePermit>>;
    type Future = Ready<io::Result<(TcpStream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let Ok(place) = self.0.clone().try_acquire_owned() else {
            tracing::warn!("a connection was refused, because {MOST_CONNECTIONS} are open");
            return ready(Err(io::ErrorKind::ConnectionRefused.into()));
        };
        ready(
            stream.set_nodelay(true).map(|()| (stream, Extension(Arc::new(place)).layer(service))),
        )
    }
}

/// A review's JSON, with the memory that is set aside for reading it.
pub(super) struct Received {
    pub json: Vec<u8>,
    pub weight: usize,
    pub is_large: bool,
    _shares: [Option<SemaphorePermit<'static>>; 2],
}

pub(super) type Failure = (StatusCode, String);

pub(super) async fn read(body: Body) -> Result<Received, Failure> {
    let stated = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    let size = stated.unwrap_or(LARGEST_BODY);
    if size > LARGEST_BODY {
        return Err(too_large());
    }
    let read = async move {
        let for_text = BODIES.take(size).await;
        let json = collect(body, size).await?;
        let weight = rough_weight(&json);
        // Even the envelope may be quoted in an error.
        if weight > 2 * HEAVIEST && text_weight(&json) > 2 * HEAVIEST {
            let message = "the body has more text outside ASCII than the API server stores";
            return Err((StatusCode::PAYLOAD_TOO_LARGE, message.into()));
        }
        // Of its two objects, neither is read if it is heavier.
        let for_trees = TREES.take(weight.min(2 * HEAVIEST)).await;
        Ok(Received {
            json,
            weight,
            is_large: weight > TREES.small,
            _shares: [for_text, for_trees],
        })
    };
    let too_slow = |_| {
        let message = format!("the body was not read within {} s", BODY_TIME.as_secs());
        (StatusCode::REQUEST_TIMEOUT, message)
    };
    timeout(BODY_TIME, run(size > BODIES.small, read)).await.map_err(too_slow)?
}

/// The work ends if the caller stops waiting.
pub(super) async fn run<T: Send + 'static>(
    is_large: bool,
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    if !is_large {
        return work.await;
    }
    let failed = || (StatusCode::INTERNAL_SERVER_ERROR, "a large review has failed".to_owned());
    let mut task = JoinSet::new();
    task.spawn_on(work, FOR_LARGE.as_ref().map_err(|_| failed())?.handle());
    task.join_next().await.and_then(Result::ok).ok_or_else(failed)?
}

/// Into one buffer from the start, since gathering the pieces afterwards would take twice the room.
async fn collect(body: Body, size: usize) -> Result<Vec<u8>, Failure> {
    let (mut json, mut pieces) = (Vec::with_capacity(size), body.into_data_stream());
    let cut_short = |error| (StatusCode::BAD_REQUEST, format!("the body is cut short: {error}"));
    while let Some(piece) = pieces.try_next().await.map_err(cut_short)? {
        if json.len() + piece.len() > size {
            return Err(too_large());
        }
        json.extend_from_slice(&piece);
    }
    Ok(json)
}

fn too_large() -> Failure {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", LARGEST_BODY >> 20))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_or_heavy_bodies_wait_for_each_other_and_ordinary_ones_pass() {
        let read_many = |count, byte| read(vec![byte; count].into());
        let ordinary = async || read_many(BODIES.small, b' ').await.unwrap().json.len();
        for (first, next, byte) in [(LARGEST_BODY, BODIES.small + 1, b' '), (50_000, 5000, b'[')] {
            let first = read_many(first, byte).await.unwrap();
            let mut waiting = pin!(read_many(next, byte));
            assert!(waiting.as_mut().now_or_never().is_none());
            assert_eq!(ordinary().await, BODIES.small);
            assert_eq!(
                BODIES.for_large.available_permits() * TREES.for_large.available_permits(),
                0
            );
            drop(first);
            assert_eq!(waiting.await.unwrap().json.len(), next);
        }
    }
}
