//! What a release costs the workload's users: failed requests, and time with a pod down.

use std::{
    collections::HashSet,
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::site::until;

const BETWEEN_REQUESTS: Duration = Duration::from_millis(50);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http,
    Redis,
}

/// It calls a Service in a loop, on a new connection each time.
pub struct Client(oneshot::Sender<()>, JoinHandle<(usize, usize)>);

impl Client {
    pub async fn start(service: SocketAddr, protocol: Protocol) -> Self {
        until("the Service", async || answers(service, protocol).await).await;
        let (stop, mut stopped) = oneshot::channel();
        let counting = tokio::spawn(async move {
            let (mut failed, mut all) = (0, 0);
            while stopped.try_recv().is_err() {
                failed += usize::from(!answers(service, protocol).await);
                all += 1;
                sleep(BETWEEN_REQUESTS).await;
            }
            (failed, all)
        });
        Self(stop, counting)
    }

    pub async fn report(self) -> String {
        self.0.send(()).unwrap();
        let (failed, all) = self.1.await.unwrap();
        format!("{failed} of {all} requests failed")
    }
}

async fn answers(service: SocketAddr, protocol: Protocol) -> bool {
    let (request, expected) = match protocol {
        Protocol::Http => {
            ("GET / HTTP/1.1\r\nHost: web\r\nConnection: close\r\n\r\n", "HTTP/1.1 200")
        }
        Protocol::Redis => ("DBSIZE\r\n", ":2000"),
    };
    let call = async {
        let (mut stream, mut answer) =
            (TcpStream::connect(service).await?, vec![0; expected.len()]);
        stream.write_all(request.as_bytes()).await?;
        stream.read_exact(&mut answer).await?;
        Ok::<_, std::io::Error>(answer == expected.as_bytes())
    };
    matches!(timeout(REQUEST_TIMEOUT, call).await, Ok(Ok(true)))
}

/// It adds up the time for which each of the wanted pods does not serve.
pub struct Outage(oneshot::Sender<()>, JoinHandle<f64>);

impl Outage {
    pub async fn start(pods: Api<Pod>, wanted: usize) -> Self {
        let ((stop, stopped), (list, listed)) = (oneshot::channel(), oneshot::channel());
        let adding = tokio::spawn(async move {
            let events = watcher(pods, watcher::Config::default().labels("app=web"));
            let (mut events, mut list) = (pin!(events.take_until(stopped)), Some(list));
            let (mut serving, mut seconds, mut since) = (HashSet::new(), 0.0, Instant::now());
            loop {
                let event = events.next().await;
                let down = if list.is_some() { 0 } else { wanted.saturating_sub(serving.len()) };
                seconds += down as f64
                    * std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
                match event.map(Result::unwrap) {
                    Some(Event::InitApply(pod) | Event::Apply(pod)) if serves(&pod) => {
                        serving.insert(pod.uid());
                    }
                    Some(Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod)) => {
                        serving.remove(&pod.uid());
                    }
                    Some(Event::InitDone) => {
                        list.take().into_iter().for_each(|it| it.send(()).unwrap())
                    }
                    Some(Event::Init) => {}
                    None => return seconds / wanted as f64,
                }
            }
        });
        listed.await.unwrap();
        Self(stop, adding)
    }

    pub async fn seconds_a_pod(self) -> f64 {
        self.0.send(()).unwrap();
        self.1.await.unwrap()
    }
}

/// The kubelet can show a pod as Ready while it restarts its container, which then answers nobody.
fn serves(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    let wanted = pod.spec.as_ref().and_then(|spec| spec.containers[0].image.as_ref());
    pod.metadata.deletion_timestamp.is_none()
        && status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True")
        && status.container_statuses.iter().flatten().all(|it| Some(&it.image) == wanted)
}
