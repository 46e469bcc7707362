//! An API server in memory, and pods that answer only when they are told to.

use std::{collections::BTreeMap, future, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::{
    api::marks,
    cluster::Cache,
    driver::{Lease, drive},
    snapshot::{Object, Resource},
};

pub const NAMESPACE: &str = "shop";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Cluster {
    /// By plural and name.
    objects: Mutex<BTreeMap<(String, String), Value>>,
    cache: Arc<Cache>,
    admission: Mutex<Option<Admission>>,
    /// It refuses every new pod that admission accepts.
    full_quota: Mutex<Option<Value>>,
    /// By name.
    config_maps: Mutex<BTreeMap<String, Value>>,
}

/// Takes a pod that is created or patched as a whole, to the one that is admitted or to a refusal.
pub type Admission = fn(Value) -> Result<Value, (u16, &'static str)>;

impl Cluster {
    /// With a driver that leads.
    pub fn start() -> Arc<Self> {
        let cluster = Arc::new(Self::default());
        for resource in Resource::CLUSTER_WIDE {
            cluster.cache.set_listed(resource, "", true);
        }
        for resource in Resource::in_a_namespace() {
            cluster.cache.set_listed(resource, NAMESPACE, true);
        }
        let client = cluster.client();
        let held =
            json!({"metadata": {"resourceVersion": "1"}, "spec": {"holderIdentity": "test"}});
        cluster.objects.lock().insert(("leases".into(), "pitstop".into()), held);
        let lease = Lease::new(client.clone(), NAMESPACE, "pitstop", "test");
        lease.set_leads(true);
        tokio::spawn(drive(client, cluster.cache.clone(), lease.into()));
        cluster
    }

    pub fn client(self: &Arc<Self>) -> kube::Client {
        kube::Client::new(Router::new().fallback(serve).with_state(self.clone()), NAMESPACE)
    }

    pub fn admit_by(&self, admission: Admission) {
        *self.admission.lock() = Some(admission);
    }

    pub fn fill_quota(&self, status: Value) {
        *self.full_quota.lock() = Some(json!({"metadata": {"name": "team"}, "status": status}));
    }

    pub fn add_config_map(&self, name: &str, object: Value) {
        self.config_maps.lock().insert(name.into(), object);
    }

    fn admit(&self, pod: Value) -> (StatusCode, Json<Value>) {
        match self.admission.lock().unwrap_or(Ok)(pod) {
            Ok(pod) => (StatusCode::OK, Json(pod)),
            Err((code, message)) => failure(code, message, Value::Null),
        }
    }

    /// In the API server's order: other admission, Pitstop's webhook, the quota.
    fn admit_new(&self, pod: Value, query: &str) -> (StatusCode, Json<Value>) {
        match self.admit(pod) {
            (StatusCode::OK, Json(pod)) if query.contains(marks::ECHO) => {
                let cause = json!({"field": marks::ECHO, "message": pod.to_string()});
                failure(403, "admission webhook denied the request", json!({"causes": [cause]}))
            }
            (StatusCode::OK, _) if self.full_quota.lock().is_some() => {
                failure(403, "exceeded quota: team, requested: pods=1", Value::Null)
            }
            answer => answer,
        }
    }

    pub fn put(&self, mut object: Value) -> Value {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let resource = Resource::of(&text(&object["apiVersion"]), &text(&object["kind"])).unwrap();
        let mut objects = self.objects.lock();
        let versions = objects.values().map(|it| text(&it["metadata"]["resourceVersion"]));
        let newest = versions.map(|it| it.parse::<u64>().unwrap()).max().unwrap_or(0);
        let meta = &mut object["metadata"];
        let name = text(&meta["name"]);
        meta["uid"] = name.as_str().into();
        meta["resourceVersion"] = (newest + 1).to_string().into();
        if resource.is_namespaced() {
            meta["namespace"] = NAMESPACE.into();
        }
        self.cache.store(Object::read(resource, &object).unwrap());
        objects.insert((resource.names().2.into(), name), object.clone());
        object
    }

    pub fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.objects.lock().get(&(plural.into(), name.into())).cloned()
    }

    pub fn patch(&self, plural: &str, name: &str, patch: &Value) -> Value {
        let mut object = self.get(plural, name).unwrap();
        merge(&mut object, patch);
        self.put(object)
    }

    pub async fn until(&self, plural: &str, name: &str, holds: impl Fn(&Value) -> bool) {
        let polling = async {
            while !self.get(plural, name).is_some_and(|it| holds(&it)) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let outcome = timeout(PATIENCE, polling).await;
        outcome.unwrap_or_else(|_| panic!("gave up on {name}: {}", json!(self.get(plural, name))));
    }
}

fn failure(code: u16, message: &str, details: Value) -> (StatusCode, Json<Value>) {
    let reason = if code == 404 { "NotFound" } else { "" };
    let status = json!({"status": "Failure", "code": code, "reason": reason, "message": message, "details": details});
    (StatusCode::from_u16(code).unwrap(), Json(status))
}

async fn serve(
    State(cluster): State<Arc<Cluster>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let mut path = uri.path().trim_end_matches("/status").rsplit('/');
    let (name, plural) = (path.next().unwrap(), path.next().unwrap());
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let version = &body["metadata"]["resourceVersion"];
    let is_dry_run = uri.query().is_some_and(|it| it.contains("dryRun"));
    let answer = match (method, cluster.get(plural, name)) {
        (Method::GET, _) if plural == "configmaps" => match cluster.config_maps.lock().get(name) {
            Some(object) => object.clone(),
            None => return failure(404, "not found", Value::Null),
        },
        (Method::GET, _) if name == "resourcequotas" => {
            json!({"metadata": {}, "items": Vec::from_iter(cluster.full_quota.lock().clone())})
        }
        (Method::GET, _) if ["controllerrevisions", "poddisruptionbudgets"].contains(&name) => {
            let objects = cluster.objects.lock();
            let listed = objects.iter().filter(|(key, _)| key.0 == name).map(|(_, it)| it);
            json!({"metadata": {}, "items": Vec::from_iter(listed)})
        }
        // Watches. The cache is told of each change directly.
        (Method::GET, None) => future::pending().await,
        (Method::POST, _) if name == "events" => body,
        (Method::POST, _) if is_dry_run => return cluster.admit_new(body, uri.query().unwrap()),
        (Method::POST, _) => cluster.put(body),
        (Method::GET, Some(stored)) => stored,
        (_, Some(it)) if version.is_string() && *version != it["metadata"]["resourceVersion"] => {
            return (StatusCode::CONFLICT, Json(json!({"status": "Failure", "code": 409})));
        }
        (_, Some(stored)) if is_dry_run && uri.path().ends_with("/status") => stored,
        (_, Some(mut stored)) if is_dry_run => {
            merge(&mut stored, &body);
            return cluster.admit(stored);
        }
        (Method::DELETE, Some(stored)) => {
            cluster.objects.lock().remove(&(plural.into(), name.into()));
            stored
        }
        (Method::PATCH, Some(_)) => cluster.patch(plural, name, &body),
        (Method::PUT, Some(mut stored)) => {
            let part = if uri.path().ends_with("/status") { "status" } else { "spec" };
            stored[part] = body[part].clone();
            cluster.put(stored)
        }
        (method, _) => panic!("unexpected {method} {uri}"),
    };
    (StatusCode::OK, Json(answer))
}

/// Enough of a strategic merge for containers and conditions.
fn merge(object: &mut Value, patch: &Value) {
    let key = |it: &Value| it.get("name").or(it.get("type")).cloned();
    match (object, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                merge(fields.entry(name).or_insert(json!({})), change);
            }
            fields.retain(|_, it| !it.is_null());
        }
        (Value::Array(items), Value::Array(changes)) => {
            for change in changes {
                match items.iter_mut().find(|it| key(it) == key(change)) {
                    Some(item) => merge(item, change),
                    None => items.push(change.clone()),
                }
            }
        }
        (object, _) => *object = patch.clone(),
    }
}

/// A pod's HTTP port.
pub struct Endpoint {
    pub port: u16,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub struct Call(oneshot::Sender<StatusCode>);

impl Endpoint {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (arrived, calls) = mpsc::unbounded_channel();
        let routes = Router::new().fallback(async move || {
            let (call, answer) = oneshot::channel();
            arrived.send(Call(call)).ok();
            answer.await.unwrap_or(StatusCode::GONE)
        });
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { port, calls }
    }

    pub async fn called(&mut self) -> Call {
        timeout(PATIENCE, self.calls.recv()).await.expect("the pod was not called").unwrap()
    }

    pub fn has_no_other_call(&self) -> bool {
        self.calls.is_empty()
    }
}

impl Call {
    pub fn answer(self, status: StatusCode) {
        self.0.send(status).expect("the driver has given up on this call");
    }
}
