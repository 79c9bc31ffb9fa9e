//! Who may read, and who may use a control.

use jobgate::{Dashboard, Gate, Limit, Rule};

use crate::{
    http::{BASIC, BEARER, Site, TOKEN},
    support::Bench,
};

const PAGE: &str = "/?group=W";
const A_CONTROL: &str = r#"method="post""#;
const PAUSE: &str = "control=pause";

async fn gate(bench: &Bench) -> Gate {
    bench.gate([Rule::worker("W").limit(1)]).await
}

async fn assert_untouched(gate: &Gate) {
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::from(1));
    assert!(gate.changes(1).await.unwrap().is_empty());
}

#[tokio::test]
async fn it_is_read_only_by_default() {
    let bench = Bench::new();
    let gate = gate(&bench).await;
    let site = Site::of(Dashboard::new(gate.clone())).await;
    assert!(!site.page(PAGE).await.contains(A_CONTROL));
    for headers in [&[][..], &[BEARER], &[("authorization", "Basic Og==")]] {
        assert_eq!(site.post(PAGE, headers, PAUSE).await.status, 403);
    }
    assert_untouched(&gate).await;
}

#[tokio::test]
async fn a_token_guards_every_request() {
    let bench = Bench::new();
    let gate = gate(&bench).await;
    let site = Site::of(Dashboard::new(gate.clone()).token(TOKEN)).await;
    // The last is the token as the user name, with no password.
    let wrong = ["", "Bearer", "Bearer test-toke", "Bearer test-token2", TOKEN, "Basic !", "Basic dGVzdC10b2tlbjo="];
    for path in ["/", PAGE, "/metrics", "/?asset=live.js"] {
        let refused = site.get(path, &[]).await;
        assert_eq!(refused.status, 401);
        assert!(refused.headers["www-authenticate"].to_str().unwrap().starts_with("Basic "));
        for value in wrong {
            assert_eq!(site.get(path, &[("authorization", value)]).await.status, 401, "{value}");
            assert_eq!(site.post(PAGE, &[("authorization", value)], PAUSE).await.status, 401, "{value}");
        }
        for right in [BEARER, BASIC] {
            let answer = site.get(path, &[right]).await;
            assert_eq!((answer.status, answer.body.contains(TOKEN)), (200, false));
        }
    }
    assert_untouched(&gate).await;
}

#[tokio::test]
async fn a_token_must_be_usable_and_is_never_shown() {
    let bench = Bench::new();
    let gate = gate(&bench).await;
    for token in ["", " ", "hunter2\n", "hunter2é"] {
        let dashboard = Dashboard::new(gate.clone()).token(token);
        let shown = format!("{dashboard:?}") + &dashboard.router().unwrap_err().to_string();
        assert!(shown.contains("invalid token") && !shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn on_loopback_only_loopback_names_read_without_the_token() {
    let bench = Bench::new();
    let gate = gate(&bench).await;
    let open = Site::of(Dashboard::new(gate.clone()).on_loopback()).await;
    let guarded = Site::of(Dashboard::new(gate.clone()).on_loopback().token(TOKEN)).await;
    for path in ["/", "/metrics"] {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:7878", "[::1]:7878"] {
            assert_eq!(open.get(path, &[("host", host)]).await.status, 200, "{host}");
            assert_eq!(guarded.get(path, &[("host", host)]).await.status, 200, "{host}");
        }
        for host in ["rebound.example", "localhost.example", "127.0.0.1.example:7878", ""] {
            assert_eq!(open.get(path, &[("host", host)]).await.status, 403, "{host}");
            assert_eq!(guarded.get(path, &[("host", host)]).await.status, 401, "{host}");
            assert_eq!(guarded.get(path, &[("host", host), BEARER]).await.status, 200, "{host}");
        }
    }
    assert_eq!(guarded.post(PAGE, &[], PAUSE).await.status, 401);
    assert_untouched(&gate).await;
}

#[tokio::test]
async fn the_application_says_who_is_an_operator() {
    let bench = Bench::new();
    let gate = gate(&bench).await;
    let dashboard = Dashboard::new(gate.clone());
    let site =
        Site::of(dashboard.operators(|request| Some(request.headers.get("x-user")?.to_str().ok()?.into()))).await;
    assert!(!site.page(PAGE).await.contains(A_CONTROL));
    assert_eq!(site.post(PAGE, &[], PAUSE).await.status, 403);
    assert_untouched(&gate).await;

    let user = [("x-user", "on-call")];
    assert!(site.get(PAGE, &user).await.body.contains(A_CONTROL));
    assert_eq!(site.post(PAGE, &user, PAUSE).await.status, 303);
    assert_eq!(gate.changes(1).await.unwrap()[0].who, "on-call");
}

#[tokio::test]
async fn another_site_cannot_use_an_operators_credentials() {
    let bench = Bench::new();
    let gate = gate(&bench).await;
    for dashboard in
        [Dashboard::new(gate.clone()).token(TOKEN), Dashboard::new(gate.clone()).operators(|_| Some("x".into()))]
    {
        let site = Site::of(dashboard).await;
        for from in [
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
            ("origin", "http://other.example"),
            ("origin", "http://127.0.0.1:1"),
            ("origin", "null"),
        ] {
            assert_eq!(site.post(PAGE, &[BASIC, from], PAUSE).await.status, 403, "{from:?}");
        }
        assert_eq!(site.get("/?group=W&control=pause", &[BASIC]).await.status, 200);
    }
    assert_untouched(&gate).await;

    let site = Site::of(Dashboard::new(gate.clone()).token(TOKEN)).await;
    for from in [("sec-fetch-site", "same-origin"), ("origin", &format!("http://{}", site.host))] {
        assert_eq!(site.post(PAGE, &[BASIC, from], PAUSE).await.status, 303, "{from:?}");
    }
}

#[tokio::test]
async fn every_answer_forbids_framing_and_outside_content() {
    let bench = Bench::new();
    let site = Site::of(Dashboard::new(gate(&bench).await).on_loopback()).await;
    for (path, host, status) in [("/", "localhost", 200), ("/?group=X", "localhost", 404), ("/", "other.example", 403)]
    {
        let answer = site.get(path, &[("host", host)]).await;
        let policy = answer.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!policy.contains("unsafe") && !answer.body.contains("://"));
        assert_eq!((answer.status, answer.headers["cache-control"].to_str().unwrap()), (status, "no-store"));
    }
}
