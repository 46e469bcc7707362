//! What one caller, or all together, can make the server hold. Each limit is far above an API server's use.

use std::{
    future::{Ready, ready},
    io,
    sync::Arc,
    time::Duration,
};

use axum::{
    Extension,
    body::{Body, Bytes, HttpBody, to_bytes},
    http::StatusCode,
    middleware::AddExtension,
};
use axum_server::accept::Accept;
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::timeout,
};
use tower::Layer;

const MOST_CONNECTIONS: usize = 512;
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);
/// This runs while a connection is idle too. The API server gives its own up after 90 s, so it never meets a close.
pub(super) const HEADERS: Duration = Duration::from_secs(100);
/// It bounds the headers, at up to twice this size, because hyper fills whatever the buffer's last doubling gave it.
pub(super) const LARGEST_BUFFER: usize = 32 << 10;
/// A review holds two objects of up to 3 MiB each.
const LARGEST_BODY: usize = 8 << 20;
/// A body up to this size never waits for the large ones.
const SMALL_BODY: usize = 128 << 10;
const BODY_TIME: Duration = Duration::from_secs(5);

static LARGE_BODIES: Semaphore = Semaphore::const_new(LARGEST_BODY);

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

/// The body, and its share of the memory for large ones.
pub(super) async fn read(
    body: Body,
) -> Result<(Bytes, Option<SemaphorePermit<'static>>), (StatusCode, String)> {
    let too_large = || {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {} MiB", LARGEST_BODY >> 20),
        )
    };
    let stated = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    let size = Some(stated.unwrap_or(LARGEST_BODY))
        .filter(|size| *size <= LARGEST_BODY)
        .ok_or_else(too_large)?;
    let read = async {
        let share = if size > SMALL_BODY {
            LARGE_BODIES.acquire_many(size as u32).await.ok()
        } else {
            None
        };
        match to_bytes(body, size).await {
            Ok(bytes) => Ok((bytes, share)),
            Err(_) if stated.is_none() => Err(too_large()),
            Err(error) => Err((StatusCode::BAD_REQUEST, format!("the body is cut short: {error}"))),
        }
    };
    let too_slow = |_| {
        (
            StatusCode::REQUEST_TIMEOUT,
            format!("the body was not read within {} s", BODY_TIME.as_secs()),
        )
    };
    timeout(BODY_TIME, read).await.map_err(too_slow)?
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_bodies_wait_for_each_other_and_small_ones_pass() {
        let read_bytes = |size| read(vec![b' '; size].into());
        let largest = read_bytes(LARGEST_BODY).await.unwrap();
        let mut next = pin!(read_bytes(SMALL_BODY + 1));
        assert!(next.as_mut().now_or_never().is_none());
        assert_eq!(read_bytes(SMALL_BODY).await.unwrap().0.len(), SMALL_BODY);
        drop(largest);
        assert_eq!(next.await.unwrap().0.len(), SMALL_BODY + 1);
    }
}
