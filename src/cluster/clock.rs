//! The API server's clock. Every replica goes by it, so a time that one has stored means the same to the next.

use std::{
    iter::{repeat, repeat_n},
    time::Duration,
};

use anyhow::Context;
use axum::http::{Request, header::DATE};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::view::{CLOCK_SAMPLES, clock_offset};

const INTERVAL: Duration = Duration::from_secs(30);
/// A slower answer says too little about the time.
const PATIENCE: Duration = Duration::from_secs(1);

static OFFSET: Mutex<SignedDuration> = Mutex::new(SignedDuration::ZERO);

pub fn now() -> Timestamp {
    let local = Timestamp::now();
    local.checked_add(*OFFSET.lock()).unwrap_or(local)
}

async fn server_time(client: &Client) -> anyhow::Result<Timestamp> {
    let request = Request::get("/version").body(Body::empty())?;
    let answer = timeout(PATIENCE, client.send(request)).await??;
    let date = answer.headers().get(DATE).context("the answer has no Date")?;
    Ok(DateTimeParser::new().parse_timestamp(date)?)
}

pub async fn set_clock(client: &Client) {
    let sent = Timestamp::now();
    match server_time(client).await {
        Ok(server) => {
            let offset = &mut *OFFSET.lock();
            *offset = clock_offset(*offset, sent..Timestamp::now(), server);
        }
        Err(error) => tracing::debug!(%error, "the API server's time is not known"),
    }
}

/// Runs for as long as it is polled.
pub async fn follow_clock(client: Client) {
    let (count, spacing) = (CLOCK_SAMPLES.0 as usize, CLOCK_SAMPLES.1.unsigned_abs());
    for pause in repeat_n(spacing, count).chain(repeat(INTERVAL)) {
        sleep(pause).await;
        set_clock(&client).await;
    }
}
