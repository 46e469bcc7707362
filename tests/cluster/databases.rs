//! The examples of Redis, etcd and PostgreSQL under a writing client. Each prints its longest time without a write,
//! and that of the same release under Kubernetes alone.

use std::{
    cell::Cell,
    fs,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::lab::{Kind, Lab, Pod, run};

cluster_tests![
    on_host_etcd_hands_over_once_and_loses_no_write,
    on_host_redis_hands_over_once,
    on_host_postgres_hands_over_once_and_loses_no_write,
    on_host_a_redis_primary_that_cannot_hand_over_stays_in_service,
];

/// The scripts run beside the test, with the address of the Service or the pod in `$host`.
struct Database {
    name: &'static str,
    programs: &'static str,
    pods: usize,
    leads: &'static str,
    /// Stores `$key`.
    write: &'static str,
    /// Prints the keys. `None` where the program's own switchover may lose some.
    read: Option<&'static str>,
    /// Prints the setting that the example's ConfigMap has at 1000.
    setting: &'static str,
    is_rolled_by_kubernetes: bool,
}

const ETCD: Database = Database {
    name: "etcd",
    programs: "etcd etcdctl",
    pods: 3,
    leads: "curl -sm 2 http://$host:2379/metrics | grep -qx 'etcd_server_is_leader 1'",
    write: "etcdctl --endpoints $host:2379 --dial-timeout 1s --command-timeout 1s put $key .",
    read: Some("etcdctl --endpoints $host:2379 get --prefix --keys-only ''"),
    setting: "curl -sm 2 http://$host:2379/metrics | grep ^etcd_server_quota_backend_bytes | tr -d .",
    is_rolled_by_kubernetes: true,
};

const REDIS: Database = Database {
    name: "redis",
    programs: "redis-server redis-cli",
    pods: 3,
    leads: "timeout 2 redis-cli -h $host -p 26379 sentinel get-master-addr-by-name main | grep -qxF $host",
    write: "primary=$(timeout 1 redis-cli -h $host -p 26379 sentinel get-master-addr-by-name main | head -n1)
        timeout 1 redis-cli -h $primary set $key . | grep -qx OK",
    read: None,
    setting: "redis-cli -h $host config get maxclients",
    is_rolled_by_kubernetes: true,
};

const POSTGRES: Database = Database {
    name: "postgres",
    programs: "/usr/share/postgresql $(echo /usr/lib/postgresql/*/bin/{postgres,initdb,pg_ctl,psql,pg_basebackup} \
        /usr/lib/postgresql/*/lib/{plpgsql,dict_snowball,libpqwalreceiver}.so)",
    pods: 2,
    leads: "sql 'select pg_is_in_recovery()' | grep -qx f",
    write: "sql \"create table if not exists keys (key text); insert into keys values ('$key')\"",
    read: Some("sql 'select key from keys'"),
    setting: "sql 'show work_mem'",
    // It waits for ever for the new standby to be Ready.
    is_rolled_by_kubernetes: false,
};

const SQL: &str = r#"sql() { timeout 2 /usr/lib/postgresql/*/bin/psql "postgresql://postgres:change-me@$host" -Atc "$1"; }"#;

async fn script(text: &str, host: &str) -> Option<String> {
    let output = run("bash", "-s", &format!("host={host}\n{SQL}\n{text}")).await;
    output.success.then_some(output.stdout)
}

struct Store {
    lab: Lab,
    database: Database,
    service: String,
    example: String,
    _volumes: tempfile::TempDir,
}

impl Store {
    async fn start(database: Database, has_policy: bool) -> Self {
        let (lab, Database { name, programs, pods, .. }) =
            (Lab::empty(Kind::StatefulSet).await, &database);
        let image = format!("{name}-{}", lab.namespace);
        let push = format!(
            "for tag in v1 v2; do scripts/cluster.d/images {image}:$tag 0 {programs}; done"
        );
        run("bash", "-es", &push).await.assert_success();
        let volumes = tempfile::tempdir_in("/var/tmp").unwrap();
        for index in 0..*pods {
            let path = volumes.path().join(index.to_string());
            run("mkdir", &format!("-m 777 {}", path.display()), "").await.assert_success();
            let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("{}-{index}", lab.namespace)}, "spec": {
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": path},
                "claimRef": {"namespace": lab.namespace, "name": format!("data-store-{index}")},
            }});
            lab.kubectl_with("apply -f -", &volume.to_string()).await.assert_success();
        }
        let text = fs::read_to_string(format!("examples/{name}.yaml")).unwrap();
        let text = text.replace(&format!("demo.local/{name}"), &format!("localhost:5000/{image}"));
        let (policy, example) = text.split_once("\n---\n").unwrap();
        if has_policy {
            lab.kubectl_with("apply -f -", policy).await.assert_success();
            lab.status_of_store("the policy to be seen", |_| true).await;
        }
        lab.kubectl_with("apply -f -", example).await.assert_success();
        let service = lab.find("v1", "Service", "store").await.unwrap()["spec"]["clusterIP"]
            .as_str()
            .unwrap()
            .into();
        let store = Self { lab, database, service, example: example.into(), _volumes: volumes };
        store.settled("v1", "1000").await;
        store
    }

    async fn pods(&self) -> Vec<Pod> {
        let all = self.lab.list("v1", "Pod").await.into_iter().map(Pod);
        all.filter(|pod| pod.label("app") == "store").collect()
    }

    async fn leader(&self, pods: &[Pod]) -> Option<String> {
        for pod in pods {
            if script(self.database.leads, pod.ip()).await.is_some() {
                return Some(pod.name().into());
            }
        }
        None
    }

    /// Every pod answers on that image with that setting, and a write succeeds.
    async fn settled(&self, tag: &str, setting: &str) {
        let has_both = async |pod: &Pod| {
            pod.status_of(self.database.name)["image"].as_str().is_some_and(|it| it.ends_with(tag))
                && script(self.database.setting, pod.ip())
                    .await
                    .is_some_and(|it| it.contains(setting))
        };
        let holds = async || {
            let pods = self.pods().await;
            let all = futures::future::join_all(pods.iter().map(has_both)).await;
            all == vec![true; self.database.pods] && self.write("first").await
        };
        self.lab.until(&format!("every pod on {tag} with {setting}"), holds).await;
    }

    async fn write(&self, key: &str) -> bool {
        script(&format!("key={key}\n{}", self.database.write), &self.service).await.is_some()
    }

    async fn apply(&self, replacements: &[(&str, &str)]) {
        let text = replacements
            .iter()
            .fold(self.example.clone(), |text, (old, new)| text.replace(old, new));
        self.lab.kubectl_with("apply -f -", &text).await.assert_success();
    }

    async fn finishes(&self) {
        self.lab.pitstop("status store --watch --timeout {patience}").await;
    }

    /// Writes while `release` runs. Returns the keys that were acknowledged.
    async fn under_writes(&self, what: &str, release: impl Future<Output = ()>) -> Vec<String> {
        let (is_done, began) = (Cell::new(false), Instant::now());
        let client = async {
            let (mut keys, mut last, mut longest) = (Vec::new(), began, Duration::ZERO);
            for key in (0..5000).map(|index| format!("{what}-{index}")) {
                if self.write(&key).await {
                    (longest, last) = (longest.max(last.elapsed()), Instant::now());
                    keys.push(key);
                    if is_done.get() {
                        break;
                    }
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            println!(
                "{} by {what}: {:.1?} in all, {longest:.1?} without a write",
                self.database.name,
                began.elapsed()
            );
            keys
        };
        let release = async {
            release.await;
            is_done.set(true);
        };
        tokio::join!(client, release).0
    }

    /// The pods that lead, one after another, until `work` ends.
    async fn leaders_during(&self, work: impl Future<Output = ()>) -> Vec<String> {
        let (pods, mut leaders) = (self.pods().await, Vec::new());
        let watch = async {
            for _ in 0..2000 {
                leaders.extend(self.leader(&pods).await);
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! { () = watch => panic!("the release did not end"), () = work => {} }
        leaders.dedup();
        leaders
    }
}

impl Lab {
    async fn status_of_store(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let message = async || {
            let policy = self.find("pitstop.dev/v1alpha1", "UpgradePolicy", "store").await.unwrap();
            policy["status"].is_object() && holds(&policy["status"].to_string())
        };
        self.until(what, message).await;
    }
}

const IMAGE: (&str, &str) = (":v1\n", ":v2\n");
const CHECKSUM: (&str, &str) = ("checksum/config: \"1\"", "checksum/config: \"2\"");

async fn hands_over_once(database: Database) {
    let store = Store::start(database, true).await;
    let before = store.pods().await;
    let config = [
        IMAGE,
        CHECKSUM,
        ("maxclients 1000", "maxclients 1001"),
        ("1000kB", "1001kB"),
        ("1000100000", "1001100000"),
    ];
    for (what, replacements, setting) in
        [("image", &config[..1], "1000"), ("config", &config[..], "1001")]
    {
        let release = async {
            let leaders = store.leaders_during(async {
                store.apply(replacements).await;
                store.settled("v2", setting).await;
                store.finishes().await;
            });
            let leaders = leaders.await;
            assert_eq!(leaders.len(), 2, "{leaders:?}");
        };
        let keys = store.under_writes(what, release).await;
        assert!(!keys.is_empty());
        if let Some(read) = store.database.read {
            let stored =
                store.lab.poll("a read", async || script(read, &store.service).await).await;
            assert!(keys.iter().all(|key| stored.lines().any(|it| it == key)), "a write is lost");
        }
    }
    for (old, new) in before.iter().zip(store.pods().await) {
        assert_eq!((old.uid(), 2), (new.uid(), new.restarts(store.database.name)));
    }
    store.lab.kubectl("delete statefulset store").await;
    if store.database.is_rolled_by_kubernetes {
        let alone = Store::start(store.database, false).await;
        let release = async {
            alone.apply(&[IMAGE]).await;
            alone.settled("v2", "1000").await;
        };
        alone.under_writes("kubernetes", release).await;
    }
}

async fn on_host_etcd_hands_over_once_and_loses_no_write() {
    hands_over_once(ETCD).await;
}

async fn on_host_redis_hands_over_once() {
    hands_over_once(REDIS).await;
}

async fn on_host_postgres_hands_over_once_and_loses_no_write() {
    hands_over_once(POSTGRES).await;
}

async fn on_host_a_redis_primary_that_cannot_hand_over_stays_in_service() {
    let store = Store::start(REDIS, true).await;
    store.apply(&[CHECKSUM, ("maxclients 1000", "maxclients 1001\n    replica-priority 0")]).await;
    store
        .lab
        .status_of_store("a refusal", |it| it.contains("has failed") && it.contains("exit code 1"))
        .await;
    let pods = store.pods().await;
    assert!(pods[0].is_up() && pods[0].restarts("redis") == 0 && store.write("still").await);
    assert_eq!(store.leader(&pods).await.unwrap(), "store-0");

    script("redis-cli -h $host config set replica-priority 100", pods[1].ip()).await.unwrap();
    store.settled("v1", "1001").await;
    store.finishes().await;
    assert_eq!(store.leader(&pods).await.unwrap(), "store-1");
}
