//! Picks the one replica that plans and writes.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, future::OptionFuture};
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::PostParams,
    runtime::watcher::{Config, Event},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    cluster::{self, Cache},
    metrics::METRICS,
};

const RENEWAL: Duration = Duration::from_secs(4);
/// Measured on our own clock from the last change that we saw, so clocks need not agree.
const EXPIRY: Duration = Duration::from_secs(12);

pub struct Lease {
    api: Api<v1::Lease>,
    name: String,
    pub(super) identity: String,
    /// It holds the Lease, and has listed everything since another did.
    leads: watch::Sender<bool>,
    is_held: cluster::SharedRead<bool>,
}

impl Lease {
    pub fn new(client: Client, namespace: &str, name: &str, identity: &str) -> Self {
        let (name, identity) = (name.into(), identity.into());
        Self {
            api: Api::namespaced(client, namespace),
            name,
            identity,
            leads: watch::Sender::new(false),
            is_held: Default::default(),
        }
    }

    pub fn leads(&self) -> watch::Receiver<bool> {
        self.leads.subscribe()
    }

    /// By the API server, since a process that was stopped for a while still takes itself for the leader.
    pub(super) async fn is_held(&self) -> kube::Result<bool> {
        let is_ours = |it: v1::Lease| holder(&it) == Some(&self.identity);
        self.is_held
            .get(async { Ok(self.api.get_opt(&self.name).await?.is_some_and(is_ours)) })
            .await
    }

    /// Competes for the Lease for as long as it is polled.
    pub async fn compete(&self, cache: &Cache) {
        let config = Config::default().fields(&format!("metadata.name={}", self.name));
        let mut events = pin!(cluster::events(self.api.clone(), config));
        let mut stored: Option<v1::Lease> = None;
        let (mut is_ours, mut is_listed, mut listing) = (false, false, None);
        let mut due = Instant::now();
        loop {
            let seen = tokio::select! {
                            Some(event) = events.next() => match event {
                                // The answer to a renewal may be ahead of the watch.
                                Event::Apply(lease) if version(&lease) <= stored.as_ref().and_then(version) => continue,
                                Event::InitApply(lease) | Event::Apply(lease) => Some(lease),
                                Event::Delete(_) => None,
                                Event::Init | Event::InitDone => continue,
                            },
                            Some(()) = OptionFuture::from(listing.as_mut()) => {
                                (is_listed, listing) = (true, None);
                                self.set_leads(is_ours);
                                continue;
                            }
                            () = sleep_until(due) => match timeout(RENEWAL, self.write(stored.clone(), Some(&self.identity))).await {
                                Ok(Ok(lease)) => Some(lease),
                                failure => {
                                    tracing::debug!(?failure, "the Lease was not taken");
                                    is_ours = false;
            self.set_leads(false); due = Instant::now() + RENEWAL / 4;
                                    continue;
                                }
                            },
                        };
            let holder = seen.as_ref().and_then(holder);
            is_ours = holder == Some(&self.identity);
            if !is_ours {
                (is_listed, listing) = (false, None);
            } else if !is_listed && listing.is_none() {
                listing = Some(Box::pin(cache.list_again()));
            }
            self.set_leads(is_ours && is_listed);
            due = Instant::now()
                + holder.map_or(Duration::ZERO, |_| if is_ours { RENEWAL } else { EXPIRY });
            stored = seen;
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) -> kube::Result<()> {
        self.set_leads(false);
        let ours = self
            .api
            .get_opt(&self.name)
            .await?
            .filter(|lease| holder(lease) == Some(&self.identity));
        if ours.is_some() {
            self.write(ours, None).await?;
        }
        Ok(())
    }

    pub(super) fn set_leads(&self, leads: bool) {
        if self.leads.send_if_modified(|current| std::mem::replace(current, leads) != leads) {
            METRICS.leads(leads);
            tracing::info!(leads, "leadership changed");
        }
    }

    async fn write(
        &self,
        stored: Option<v1::Lease>,
        holder: Option<&String>,
    ) -> kube::Result<v1::Lease> {
        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: holder.cloned(),
            lease_duration_seconds: Some(EXPIRY.as_secs() as i32),
            renew_time: Some(MicroTime(cluster::now())),
            ..LeaseSpec::default()
        });
        match exists {
            true => self.api.replace(&self.name, &PostParams::default(), &lease).await,
            false => self.api.create(&PostParams::default(), &lease).await,
        }
    }
}

fn holder(lease: &v1::Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|identity| !identity.is_empty())
}

fn version(lease: &v1::Lease) -> Option<u64> {
    lease.metadata.resource_version.as_ref()?.parse().ok()
}
