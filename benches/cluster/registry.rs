//! New images in the cluster's registry, and a slow link to it.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep_until},
};

use crate::site::run;

const REGISTRY: &str = "localhost:5000";
const BYTES_A_SECOND: f64 = 10e6;

#[derive(Clone, Copy)]
pub struct Image {
    /// This machine's, beside busybox.
    programs: &'static str,
    /// Of random bytes. An image that has any comes over the slow link.
    megabytes: u32,
}

impl Image {
    pub const BUSYBOX: Self = Self { programs: "", megabytes: 0 };
    pub const NGINX: Self = Self { programs: " nginx", megabytes: 0 };
    pub const REDIS: Self = Self { programs: " redis-server redis-cli", megabytes: 0 };
    pub const LARGE: Self = Self { programs: "", megabytes: 200 };

    pub fn small(self) -> Self {
        Self { megabytes: 0, ..self }
    }

    /// Returns its name. No other image shares its layer.
    pub async fn push(self) -> String {
        let name = format!("bench:{:08x}", fastrand::u32(..));
        run("scripts/cluster.d/images", &format!("{name} {}{}", self.megabytes, self.programs))
            .await;
        let host = if self.megabytes > 0 { slow_link().await } else { REGISTRY.into() };
        format!("{host}/{name}")
    }
}

/// Each connection is throttled by itself, and a node pulls a layer over one.
async fn slow_link() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = format!("localhost:{}", listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((node, _)) = listener.accept().await {
            tokio::spawn(forward(node));
        }
    });
    host
}

async fn forward(mut node: TcpStream) -> std::io::Result<()> {
    let mut registry = TcpStream::connect(REGISTRY).await?;
    let ((mut from_node, mut to_node), (mut from_registry, mut to_registry)) =
        (node.split(), registry.split());
    let download = async {
        let (mut buffer, mut due) = (vec![0; 1 << 18], Instant::now());
        while let count @ 1.. = from_registry.read(&mut buffer).await? {
            to_node.write_all(&buffer[..count]).await?;
            due += Duration::from_secs_f64(count as f64 / BYTES_A_SECOND);
            sleep_until(due).await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = download => outcome,
        outcome = copy(&mut from_node, &mut to_registry) => outcome.map(drop),
    }
}
