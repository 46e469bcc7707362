//! Seeded mutations of real reviews. `ROUNDS=1000000 cargo test --lib fuzz` runs every fuzzer for longer.

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    admission::{Decision, Envelope, Hook, View, review},
    api::Amount,
    manifests,
    rollout::plan,
    snapshot::{Object, Resource, Snapshot},
    template::{Quantity, names_digest_of, same_image},
};

fn rounds(default: u64) -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("ROUNDS").map_or(default, |it| it.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

struct Server {
    snapshot: Snapshot,
}

impl Server {
    fn new() -> Self {
        let files =
            ["tests/vectors/reviews/state.json".into(), "examples/standalone/state.yaml".into()];
        let mut documents = manifests::read::<()>(&files, &mut Vec::new()).unwrap().documents;
        let origin = documents[0].origin.clone();
        for (api_version, kind) in
            [("apps/v1", "Deployment"), ("apps.kruise.io/v1beta1", "CloneSet")]
        {
            let spec =
                json!({"targetRef": {"apiVersion": api_version, "kind": kind, "name": "web"}});
            let metadata = json!({"name": kind, "namespace": "bench"});
            let json = json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": metadata, "spec": spec});
            let object = Object::read(Resource::Policies, json).unwrap();
            documents.push(manifests::Document { origin: origin.clone(), object, json: () });
        }
        let snapshot = manifests::load(documents, "default", Timestamp::UNIX_EPOCH).snapshot;
        for rollout in snapshot.managed(None).iter().filter_map(|key| snapshot.rollout(key)) {
            plan(&rollout, Timestamp::UNIX_EPOCH);
        }
        Self { snapshot }
    }

    /// `None` where the server would answer 400.
    fn answer(&self, hook: Hook, body: &[u8]) -> Option<Value> {
        let envelope = Envelope::parse(body).ok()?;
        let view = View::of(&self.snapshot, None, Timestamp::UNIX_EPOCH);
        let answer = match envelope.request() {
            Err(verdict) => envelope.answer(None, verdict),
            Ok(request) => {
                let Decision::Verdict(verdict) = review(hook, &request, &view) else {
                    panic!("a live view was not enough")
                };
                envelope.answer(Some(&request), verdict)
            }
        };
        let response = json!(answer)["response"].take();
        assert!(response["uid"] == envelope.uid && response["allowed"].is_boolean());
        assert_eq!(response["allowed"] == false, response["status"]["code"] == 403);
        assert!(
            response["patch"].is_null()
                || (hook == Hook::Mutate && response["patchType"] == "JSONPatch")
        );
        Some(response)
    }

    fn patch(&self, review: &Value) -> Option<json_patch::Patch> {
        let response = self.answer(Hook::Mutate, review.to_string().as_bytes())?;
        Some(
            serde_json::from_slice(&BASE64_STANDARD.decode(response["patch"].as_str()?).unwrap())
                .unwrap(),
        )
    }
}

fn reviews() -> Vec<Value> {
    let read = |name| {
        std::fs::read_to_string(format!("tests/vectors/reviews/{name}.json"))
            .unwrap()
            .parse()
            .unwrap()
    };
    let mut reviews: Vec<Value> =
        ["deployment-update", "pod-create", "pod-update", "replicaset-create"].map(read).into();
    let mut custom = reviews[0].clone();
    custom["request"]["kind"] =
        json!({"group": "apps.kruise.io", "version": "v1beta1", "kind": "CloneSet"});
    for side in ["object", "oldObject"] {
        custom["request"][side]["apiVersion"] = "apps.kruise.io/v1beta1".into();
    }
    reviews.push(custom);
    reviews
}

/// Removes a field somewhere, or with `retypes` gives it any other value.
fn mutate(value: &mut Value, rng: &mut Rng, retypes: bool) {
    let odd = [
        json!(null),
        json!(-1),
        json!(u64::MAX),
        json!(1e300),
        json!(""),
        json!("~/\u{1b}"),
        json!([]),
        json!([{}]),
        json!({}),
        json!(true),
    ];
    match value {
        Value::Object(fields) if !fields.is_empty() && (!retypes || rng.u8(..8) > 0) => {
            let key = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            if rng.u8(..4) == 0 {
                drop(fields.remove(&key))
            } else {
                mutate(&mut fields[&key], rng, retypes)
            }
        }
        Value::Array(items) if !items.is_empty() && (!retypes || rng.u8(..8) > 0) => {
            let index = rng.usize(..items.len());
            mutate(&mut items[index], rng, retypes);
        }
        _ if retypes => *value = rng.choice(odd).unwrap(),
        _ => {}
    }
}

#[test]
fn any_review_gets_a_well_formed_answer() {
    let (server, reviews) = (Server::new(), reviews());
    for (_, mut rng) in rounds(1500) {
        let mut review = rng.choice(&reviews).unwrap().clone();
        for _ in 0..rng.usize(1..6) {
            let part = *rng
                .choice(&[
                    "",
                    "/request",
                    "/request/object",
                    "/request/object/spec",
                    "/request/oldObject",
                ])
                .unwrap();
            review.pointer_mut(part).into_iter().for_each(|part| mutate(part, &mut rng, true));
        }
        let mut body = review.to_string().into_bytes();
        if rng.u8(..4) == 0 {
            let at = rng.usize(..body.len());
            body[at] = rng.u8(..);
        }
        server.answer(Hook::Mutate, &body);
        server.answer(Hook::Validate, &body);
    }
}

#[test]
fn every_patch_applies_and_a_second_pass_adds_nothing() {
    let (server, reviews, mut patched) = (Server::new(), reviews(), 0);
    for (seed, mut rng) in rounds(1500) {
        let mut review = rng.choice(&reviews).unwrap().clone();
        // The API server sends these two whatever else an object lacks.
        for _ in 0..rng.usize(..8) {
            mutate(
                &mut review["request"]["object"][*rng.choice(&["metadata", "spec"]).unwrap()],
                &mut rng,
                false,
            );
        }
        let Some(patch) = server.patch(&review) else { continue };
        json_patch::patch(&mut review["request"]["object"], &patch)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(server.patch(&review), None, "seed {seed}");
        patched += 1;
    }
    assert!(patched > 500, "only {patched} reviews were patched");
}

fn text(rng: &mut Rng, pieces: &str) -> String {
    let pieces: Vec<_> = pieces.split(' ').collect();
    (0..rng.usize(..7)).map(|_| *rng.choice(&pieces).unwrap()).collect()
}

#[test]
fn the_small_parsers_take_any_text_and_agree_with_themselves() {
    for (_, mut rng) in rounds(50_000) {
        let number = text(
            &mut rng,
            "0 1 9 4294967296 340282366920938463463374607431768211455 . - + e E m n k Ki Ei % 32767 १ \0",
        );
        let quantity = |suffix: &str| Quantity::from_json(&json!(format!("{number}{suffix}")));
        if let Some((plain, thousand)) = quantity("").zip(quantity("k")) {
            assert!(plain <= thousand && quantity("k") == quantity("e3"), "{number:?}");
        }
        if let Ok(amount) = Amount::try_from(json!(number)) {
            assert_eq!(Amount::try_from(json!(amount)), Ok(amount));
            assert!(amount.rounded_up(usize::MAX) >= amount.rounded_down(usize::MAX));
        }
        let [left, right] = [(); 2]
            .map(|()| text(&mut rng, "docker.io/ index. library/ a / : :latest @ sha256:0 é"));
        assert!(same_image(&left, &left) && same_image(&left, &right) == same_image(&right, &left));
        assert!(left.contains('@') || !names_digest_of(&left, &right));
        assert!(
            left.contains('@') || !names_digest_of(&format!("{left}@"), &right),
            "an empty digest names nothing"
        );
    }
}
