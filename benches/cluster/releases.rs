//! Releases that people make, each by Kubernetes alone and under a policy, to an image that no node has yet.

use std::time::Instant;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    registry::Image,
    site::{self, Site, and, template},
    watchers::{Client, Outage, Protocol},
};

/// One release can take a fifth longer than the next, so it is made up to three times, until this many seconds are spent.
const ENOUGH: f64 = 25.0;
const NGINX: &str = "mkdir -p /var/lib/nginx; echo 'daemon off; user root; pid /tmp/pid; events {} http { access_log off; server { listen 8080; return 200; } }' >/tmp/conf; exec nginx -e stderr -c /tmp/conf";
const REDIS: &str = "exec redis-server --port 8080 --protected-mode no --dir /tmp";

#[derive(Clone)]
struct Row {
    name: &'static str,
    kind: &'static str,
    /// Merged into the workload's spec, and into its container.
    spec: Value,
    container: Value,
    image: Image,
    /// What a client of its Service speaks, if it has one.
    service: Option<Protocol>,
    policies: Vec<Value>,
}

fn deployment(name: &'static str, replicas: usize) -> Row {
    Row {
        name,
        kind: "Deployment",
        spec: json!({"replicas": replicas}),
        container: json!({}),
        image: Image::BUSYBOX,
        service: None,
        policies: vec![json!({})],
    }
}

fn script(text: &str) -> Value {
    json!({"command": ["sh", "-c", text]})
}

fn rows_to_run_alone() -> Vec<Row> {
    let policies = vec![json!({}), json!({"mode": "InPlaceIfFaster"})];
    let workers = Row { policies: policies.clone(), ..deployment("workers", 8) };
    let nginx = Row {
        container: script(NGINX),
        image: Image::NGINX,
        service: Some(Protocol::Http),
        policies,
        ..deployment("nginx", 16)
    };
    let sleeping = and(script(NGINX), json!({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}));
    let init = json!([{"name": "init", "image": site::OLD_IMAGE, "command": ["sleep", "5"]}]);
    let no_surge = json!({"rollingUpdate": {"maxUnavailable": 5, "maxSurge": 0}});
    vec![
        workers.clone(),
        Row { name: "no-probe", container: json!({"readinessProbe": null}), ..workers },
        nginx.clone(),
        Row { name: "pre-stop", container: sleeping, ..nginx },
        Row {
            spec: json!({"replicas": 30, "strategy": no_surge, "template": {"spec": {"initContainers": init}}}),
            policies: vec![json!({"drain": {"enabled": false}})],
            ..deployment("init", 30)
        },
        // A kubelet pulls one image at a time, so any other row would wait for this one.
        Row {
            kind: "DaemonSet",
            spec: json!({}),
            image: Image::LARGE,
            ..deployment("daemon-set", 3)
        },
    ]
}

fn rows_that_mostly_wait() -> Vec<Row> {
    let warming = |name, replicas, seconds| Row {
        container: script(&format!(
            "trap exit TERM; test -f /tmp/cache || {{ sleep {seconds}; touch /tmp/cache; }}; httpd -f -p 8080 -h /www & wait"
        )),
        service: Some(Protocol::Http),
        ..deployment(name, replicas)
    };
    let is_linked = script("redis-cli -p 8080 info replication | grep -q link_status:up");
    let probe =
        json!({"readinessProbe": {"httpGet": null, "exec": is_linked, "timeoutSeconds": 5}});
    vec![
        Row {
            kind: "StatefulSet",
            spec: json!({"replicas": 3, "podManagementPolicy": "Parallel"}),
            container: and(
                probe,
                script(&format!("{REDIS} --replicaof $PRIMARY_SERVICE_HOST 8080")),
            ),
            image: Image::REDIS,
            service: Some(Protocol::Redis),
            ..deployment("redis", 3)
        },
        warming("cache", 6, 60),
        Row {
            spec: json!({"replicas": 1, "strategy": {"type": "Recreate"}}),
            policies: vec![json!({}), json!({"drain": {"enabled": false}})],
            ..warming("lone", 1, 20)
        },
    ]
}

pub async fn run(wants: impl Fn(&str) -> bool) {
    let cases = |rows: Vec<Row>| {
        let wanted = rows.into_iter().filter(|row| wants("releases") || wants(row.name));
        Vec::from_iter(wanted.flat_map(|row| {
            let policies = [None].into_iter().chain(row.policies.clone().into_iter().map(Some));
            policies.map(move |policy| (row.clone(), policy))
        }))
    };
    for (row, policy) in cases(rows_to_run_alone()) {
        let case = Case::new(row, policy).await;
        case.measure().await;
        case.site.remove().await;
    }
    let slow =
        join_all(cases(rows_that_mostly_wait()).into_iter().map(|(row, it)| Case::new(row, it)))
            .await;
    join_all(slow.iter().map(Case::measure)).await;
    join_all(slow.into_iter().map(|it| it.site.remove())).await;
}

struct Case {
    row: Row,
    policy: Option<Value>,
    site: Site,
    first_image: String,
}

impl Case {
    async fn new(row: Row, policy: Option<Value>) -> Self {
        let site = Site::new(policy.is_some()).await;
        if row.service == Some(Protocol::Redis) {
            start_primary(&site).await;
        }
        let mut template = and(template(), json!({"spec": {"terminationGracePeriodSeconds": 30}}));
        let own = json!({"image": row.image.small().push().await, "livenessProbe": null, "readinessProbe": {"periodSeconds": 1}});
        for fields in [&own, &row.container] {
            json_patch::merge(&mut template["spec"]["containers"][0], fields);
        }
        let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
        let workload = json!({"metadata": {"name": "web"}, "spec": and(spec, row.spec.clone())});
        site.apply("apps/v1", row.kind, workload).await;
        if row.service.is_some() {
            site.expose("web").await;
        }
        site.kubectl(&format!("rollout status {}/web", row.kind)).await;
        if let Some(policy) = &policy {
            site.govern(and(json!({"targetRef": {"kind": row.kind}}), policy.clone())).await;
        }
        Self { first_image: row.image.push().await, row, policy, site }
    }

    async fn measure(&self) {
        let Self { row, site, .. } = self;
        let (before, mut image) = (site.pod_uids().await, self.first_image.clone());
        let client = match row.service {
            Some(protocol) => Some(Client::start(site.expose("web").await, protocol).await),
            None => None,
        };
        let mut releases = Vec::new();
        loop {
            let (outage, began) = (Outage::start(site.pods(), before.len()).await, Instant::now());
            site.edit_workload(row.kind, json!({"template": site::image_patch(&image)})).await;
            site.kubectl(&format!("rollout status {}/web", row.kind)).await;
            releases.push((began.elapsed().as_secs_f64(), outage.seconds_a_pod().await));
            if releases.len() == 3 || releases.iter().map(|it| it.0).sum::<f64>() > ENOUGH {
                break;
            }
            site.settled().await;
            image = row.image.push().await;
        }
        let requests = match client {
            Some(client) => client.report().await,
            None => "no Service".into(),
        };
        site.settled().await;
        let kept = site.pod_uids().await.intersection(&before).count();
        let by = self.policy.as_ref().map_or("Kubernetes alone".into(), Value::to_string);
        let (all, down): (Vec<_>, Vec<_>) = releases.into_iter().unzip();
        println!(
            "{}, by {by}: {all:.1?} s, each pod down for {down:.1?} s, {kept} kept, {requests}",
            row.name
        );
    }
}

/// It stays as it is. Its 2,000 keys take 10 ms each to copy to a new replica.
async fn start_primary(site: &Site) {
    let options = "--save '' --enable-debug-command yes --rdb-key-save-delay 10000 --repl-diskless-sync-delay 2";
    let fields = json!({"name": "app", "image": Image::REDIS.push().await, "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let spec = json!({"containers": [and(script(&format!("{REDIS} {options}")), fields)]});
    site.apply(
        "v1",
        "Pod",
        json!({"metadata": {"name": "primary", "labels": {"app": "primary"}}, "spec": spec}),
    )
    .await;
    site.expose("primary").await;
    site.kubectl("wait --for=condition=Ready pod/primary --timeout=2m").await;
    site.kubectl("exec primary -- redis-cli -p 8080 debug populate 2000").await;
}
