//! One read serves all who asked before it began, since it is as fresh as their own would be. Thousands of rollouts
//! read the same policy and Lease, and a burst of new pods the same ledger.

use std::time::{Duration, Instant};

use tokio::{sync::Mutex, time::timeout};

/// For the read ahead, which may be on a dead connection.
const PATIENCE: Duration = Duration::from_millis(500);

/// The latest answer, and when its read began.
#[derive(Default)]
pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> SharedRead<T> {
    pub async fn get<E>(&self, read: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let asked = Instant::now();
        let Ok(mut latest) = timeout(PATIENCE, self.0.lock()).await else { return read.await };
        if let Some((_, answer)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(answer.clone());
        }
        Ok(latest.insert((Instant::now(), read.await?)).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_read_share_the_next_one() {
        let (shared, reads) = (SharedRead::default(), Cell::new(0));
        let read = async || {
            let number = reads.replace(reads.get() + 1);
            yield_now().await;
            Ok::<_, ()>(number)
        };
        assert_eq!(join_all([(); 3].map(|()| shared.get(read()))).await, [Ok(0), Ok(1), Ok(1)]);
        assert_eq!(shared.get(read()).await, Ok(2));
    }
}
