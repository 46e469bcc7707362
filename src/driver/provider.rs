//! The requests that go to the providers of an analysis.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use axum::{
    body::{Body, to_bytes},
    http::{HeaderMap, HeaderName, HeaderValue, Request, header},
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::Deserialize;

use super::http;
use crate::{
    api::{LONGEST_SENT_QUERY, Labels, Providers},
    rollout::Question,
    snapshot::Finding,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 256 << 10;
/// It goes into the status.
const LONGEST_REASON: usize = 200;

/// Follows no redirect, and reads only a Prometheus provider's answer.
pub(super) async fn ask(
    providers: &Providers,
    question: &Question,
    namespace: Option<&Labels>,
) -> Finding {
    let answer = tokio::time::timeout(TIMEOUT, send(providers, question, namespace)).await;
    let answer = answer.context("the provider did not answer in time").flatten();
    answer.unwrap_or_else(|error| {
        Finding::Nothing(format!("{error:#}").chars().take(LONGEST_REASON).collect())
    })
}

async fn send(
    providers: &Providers,
    Question { check, facts, .. }: &Question,
    namespace: Option<&Labels>,
) -> anyhow::Result<Finding> {
    if let Some(why) = check.misfit(providers, namespace) {
        bail!(why);
    }
    let provider = providers.get(&check.provider).context("no such provider")?;
    let (url, kind, body) = match &check.query {
        Some(query) if query.len() > LONGEST_SENT_QUERY => {
            bail!("with its variables filled in, the query has over {LONGEST_SENT_QUERY} bytes")
        }
        // Without `nocache`, VictoriaMetrics answers for 30 s ago, which may be before the upgrade.
        Some(query) => (
            format!("{}/api/v1/query", provider.url.trim_end_matches('/')),
            "application/x-www-form-urlencoded",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("query", &**query), ("nocache", "1")])
                .finish(),
        ),
        None => (provider.url.clone(), "application/json", serde_json::to_string(facts)?),
    };
    let mut request = Request::post(url).header(header::CONTENT_TYPE, kind).body(body)?;
    let mut roots = None;
    if let Some(folder) = &provider.folder {
        roots = read_secret(folder, request.headers_mut())
            .await
            .context("the provider's Secret is unusable")?;
    }
    let client = roots.map_or_else(http::shared, http::trusting)?;
    let response = client.request(request).await.context("the provider is unreachable")?;
    let status = response.status().as_u16();
    if check.query.is_none() {
        return Ok(Finding::Status(status));
    }
    let body = to_bytes(Body::new(response.into_body()), LONGEST_ANSWER).await;
    let body = body.context("the provider's answer is too long, or was cut off")?;
    let Ok(answer) = serde_json::from_slice(&body) else {
        bail!("the provider answered {status}, with no result")
    };
    Ok(Finding::Number(number(answer)?))
}

/// At each call, so that a new token counts at once. Returns the authorities to trust, if the Secret has its own.
pub(super) async fn read_secret(
    folder: &Path,
    headers: &mut HeaderMap,
) -> anyhow::Result<Option<RootCertStore>> {
    let mut own_roots = None;
    let (mut entries, mut is_empty) = (tokio::fs::read_dir(folder).await?, true);
    while let Some(entry) = entries.next_entry().await? {
        let key = entry.file_name().to_string_lossy().into_owned();
        let text = async || {
            io::Result::Ok(tokio::fs::read_to_string(entry.path()).await?.trim().to_owned())
        };
        if key == "ca.crt" {
            let pem = text().await?;
            let roots = own_roots.insert(RootCertStore::empty());
            roots.add_parsable_certificates(
                CertificateDer::pem_slice_iter(pem.as_bytes()).flatten(),
            );
            ensure!(!roots.is_empty(), "ca.crt has no certificate");
        } else if key == "token" {
            headers.insert(
                header::AUTHORIZATION,
                HeaderValue::try_from(format!("Bearer {}", text().await?)).context(key)?,
            );
        } else if let Some(name) = key.strip_prefix("header.") {
            headers.insert(
                HeaderName::try_from(name)?,
                HeaderValue::try_from(text().await?).context(key)?,
            );
        } else if key != "url" {
            continue;
        }
        is_empty = false;
    }
    ensure!(!is_empty, "it is missing, or has none of ca.crt, token and header.NAME");
    Ok(own_roots)
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum QueryAnswer {
    Success {
        data: Data,
        /// Thanos and Prometheus tell of partial data here, and VictoriaMetrics in the next.
        warnings: Option<Vec<String>>,
        #[serde(default, rename = "isPartial")]
        is_partial: bool,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Sample),
    Matrix(serde::de::IgnoredAny),
    String(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    value: Sample,
}

/// Its time and its value.
type Sample = (f64, String);

fn number(answer: QueryAnswer) -> anyhow::Result<f64> {
    let data = match answer {
        QueryAnswer::Success { is_partial: true, .. } => {
            bail!("the provider has only partial data")
        }
        QueryAnswer::Success { data, warnings, .. } => {
            // Prometheus 2 puts its advice on style there too.
            if let Some(warning) =
                warnings.iter().flatten().find(|it| !it.starts_with("PromQL info"))
            {
                bail!("the data may be partial, since the provider warns: {warning}");
            }
            data
        }
        QueryAnswer::Error { error } => bail!("the query was refused: {error}"),
    };
    let (_, text) = match &data {
        Data::Scalar(sample) => sample,
        Data::Vector(all) => match &all[..] {
            [] => bail!("the query gave no data"),
            [only] => &only.value,
            several => bail!("the query gave {} series, not one", several.len()),
        },
        Data::Matrix(_) | Data::String(_) => {
            bail!("the query gave a range or a text, not one number")
        }
    };
    text.parse().context("the query gave no number")
}

#[cfg(test)]
mod tests {
    use axum::{Router, extract::Path, http::StatusCode, response::Redirect, routing::post};
    use axum_server::tls_rustls::RustlsConfig;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Check;

    /// Answers a query with the query itself, and a check by what it was sent.
    fn routes() -> Router {
        let echo = async |body: String| {
            assert!(body.ends_with("&nocache=1"));
            let query = form_urlencoded::parse(body.as_bytes()).next().unwrap().1;
            query.replace("MUCH", &"x".repeat(LONGEST_ANSWER))
        };
        let guarded = async |headers: HeaderMap, axum::Json(facts): axum::Json<Value>| {
            let has = |name, value| headers.get(name).is_some_and(|it| it == value);
            let is_right = has("authorization", "Bearer hunter2")
                && has("x-scope-orgid", "shop")
                && facts["windowSeconds"] == 0;
            if is_right { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
        };
        Router::new()
            .route("/api/v1/query", post(echo))
            .route("/guarded", post(guarded))
            .route("/status/{code}", post(async |Path(code)| StatusCode::from_u16(code).unwrap()))
            .route("/moved", post(async || Redirect::temporary("/status/200")))
    }

    async fn find(provider: Value, query: Option<String>) -> Finding {
        let check = Check { provider: "own".into(), query, ..Check::default() };
        let question = Question {
            check,
            facts: Default::default(),
            about: String::new(),
            at: Default::default(),
        };
        ask(
            &serde_json::from_value(json!({"own": provider})).unwrap(),
            &question,
            Some(&Labels::new()),
        )
        .await
    }

    #[track_caller]
    fn assert_nothing(finding: Finding, cause: &str) {
        assert!(matches!(&finding, Finding::Nothing(why) if why.contains(cause)), "{finding:?}");
    }

    #[tokio::test]
    async fn only_one_number_or_a_status_is_a_finding() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(axum::serve(listener, routes()).into_future());
        let query = async |answer: Value| {
            find(json!({"type": "Prometheus", "url": url}), Some(answer.to_string())).await
        };
        let result = |kind, result| json!({"status": "success", "data": {"resultType": kind, "result": result}});
        let series = |value| json!({"metric": {}, "value": [1.5, value]});
        let with = |field: &str, value| {
            let mut answer = result("vector", json!([series("0")]));
            answer[field] = value;
            answer
        };

        assert_eq!(query(result("vector", json!([series("0.25")]))).await, Finding::Number(0.25));
        assert_eq!(
            query(result("scalar", json!([1, "+Inf"]))).await,
            Finding::Number(f64::INFINITY)
        );
        for (answer, cause) in [
            (result("vector", json!([])), "no data"),
            (result("vector", json!([series("1"), series("2")])), "2 series"),
            (result("matrix", json!([])), "a range"),
            (json!({"status": "error", "error": "parse error"}), "refused: parse error"),
            (json!("<html>"), "answered 200, with no result"),
            (json!("MUCH"), "too long"),
            (json!("x".repeat(LONGEST_SENT_QUERY)), "over 16384 bytes"),
            (with("isPartial", json!(true)), "partial"),
            (with("warnings", json!(["no StoreAPIs matched"])), "partial"),
        ] {
            assert_nothing(query(answer).await, cause);
        }
        for answer in [with("isPartial", json!(false)), with("warnings", json!(["PromQL info: a"]))]
        {
            assert_eq!(query(answer).await, Finding::Number(0.0));
        }
        let limited = json!({"type": "HTTP", "url": url, "namespaceSelector": {"matchLabels": {"team": "a"}}});
        assert_nothing(find(limited, None).await, "leaves this namespace out");

        let call =
            async |path| find(json!({"type": "HTTP", "url": format!("{url}{path}")}), None).await;
        assert_eq!(
            [call("/status/500").await, call("/moved").await],
            [500, 307].map(Finding::Status)
        );
        server.abort();
        server.await.unwrap_err();
        assert_nothing(call("/status/200").await, "unreachable");
    }

    #[tokio::test]
    async fn the_secret_gives_a_ca_a_token_and_headers() {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let tls = RustlsConfig::from_pem(certificate.clone().into(), key.into()).await.unwrap();
        let handle = axum_server::Handle::new();
        let server = axum_server::bind_rustls(std::net::SocketAddr::from(([127, 0, 0, 1], 0)), tls)
            .handle(handle.clone());
        tokio::spawn(server.serve(routes().into_make_service()));
        let (url, folder) = (
            format!("https://{}/guarded", handle.listening().await.unwrap()),
            tempfile::tempdir().unwrap(),
        );
        let call =
            async || find(json!({"type": "HTTP", "url": url, "folder": folder.path()}), None).await;
        let write = |key, text: &str| std::fs::write(folder.path().join(key), text).unwrap();

        assert_nothing(call().await, "Secret is unusable");
        write("token", "hunter2\n");
        assert_nothing(call().await, "certificate");
        write("ca.crt", &certificate);
        assert_eq!(call().await, Finding::Status(401));
        write("header.X-Scope-OrgID", "shop");
        assert_eq!(call().await, Finding::Status(200));
    }
}
