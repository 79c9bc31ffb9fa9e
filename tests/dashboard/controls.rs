//! What each control does.

use jobgate::{Dashboard, Limit, Rate};
use serde_json::json;

use crate::{
    http::{BASIC, BEARER, Site, TOKEN, assert_has, query},
    support::{Bench, by_key, counts, enqueue, job, keyed},
};

#[tokio::test]
async fn each_control_takes_effect_and_is_recorded() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(200)]).await;
    let site = Site::of(Dashboard::new(gate.clone()).token(TOKEN)).await;
    for (form, limit, what) in [
        ("control=defer", 0, "defer"),
        ("control=allow&allow=5%25", 10, "defer, allowing 5%"),
        ("control=defer&allow=2&for=1h", 4, "defer, allowing 2% for 1h"),
        ("control=ramp&over=7h", 4, "ramp over 7h"),
        ("control=undefer", 200, "undefer"),
        ("control=pause&for=", 0, "pause"),
        ("control=unpause&for=nonsense", 200, "unpause"),
        ("control=limit&to=+3+&for=1H", 3, "limit to 3 for 1h"),
        ("control=clear", 200, "clear the override"),
        ("control=rate&to=60/min,+burst+5", 200, "rate to 60/min, burst 5"),
        ("control=clear_rate", 200, "clear the rate"),
    ] {
        let answer = site.post("/?group=W", &[BASIC], &format!("{form}&why=a+drill")).await;
        assert_eq!((answer.status, answer.headers["location"].to_str().unwrap()), (303, "?group=W"));
        assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::from(limit), "{form}");
        let change = gate.changes(1).await.unwrap().remove(0);
        assert_eq!([change.what, change.who, change.why], [what, "on-call", "a drill"]);
    }
    assert_has(
        &site.get("/", &[BASIC]).await.body,
        &["limit to 3 for 1h", "on-call", "a drill", r#"class="marks" d="M"#],
    );

    assert_eq!(site.post(&query(&[("group", "W"), ("key", "")]), &[BEARER], "control=pause").await.status, 303);
    assert_eq!(gate.scope("W").key("").status().await.unwrap().limit, Limit::Paused);
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::from(200));
    assert_eq!(gate.changes(1).await.unwrap()[0].who, "token holder");

    for (form, weight) in [("control=weight&to=+4", Some(4)), ("control=clear_weight", None)] {
        assert_eq!(site.post("/?group=W&key=k", &[BEARER], form).await.status, 303);
        assert_eq!(gate.scope("W").key("k").status().await.unwrap().weight, weight);
    }
}

#[tokio::test]
async fn only_unpause_ends_a_pause() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(8)]).await;
    let site = Site::of(Dashboard::new(gate.clone()).operators(|_| Some("ana".into()))).await;
    for (round, path) in (0..).zip(["/?group=W", "/?group=W&key=k"]) {
        let send = async |form| assert_eq!(site.post(path, &[], form).await.status, 303, "{form}");
        send("control=pause").await;
        enqueue(&gate, [keyed(round, "k")]).await;
        send("control=limit&to=5").await;
        let page = site.page(path).await;
        assert_has(&page, &["beneath the pause, which only Unpause ends", "A pause stays until Unpause", ">Clear<"]);
        for form in ["control=limit&to=unlimited", "control=clear", "control=clear_rate", "control=end_hold"] {
            send(form).await;
            assert_eq!(counts(&gate).await, (0, 0, round + 1), "{form}");
        }
        send("control=unpause").await;
        assert_eq!(counts(&gate).await, (0, round + 1, 0));
    }
}

#[tokio::test]
async fn a_further_key_has_a_page_and_controls_of_its_own() {
    const HOST: &str = "<b>a&per=b";
    let bench = Bench::new();
    let rule = by_key().per("host", |host| host.key(|job| Ok(job.arg(1)?)).limit(4)).slots(|_| Ok(3));
    let gate = bench.gate([rule]).await;
    enqueue(&gate, (0..3).map(|id| job(id, "W", json!([HOST, HOST])))).await;
    let site = Site::of(Dashboard::new(gate.clone()).operators(|_| Some("ana".into()))).await;
    let (path, shown) =
        (query(&[("group", "W"), ("key", HOST), ("per", "host")]), "host=&#39;&#60;b&#62;a&#38;per=b&#39;");
    for from in ["/?group=W", "/?find=a%26per"] {
        assert_has(&site.page(from).await, &[&path[1..].replace('&', "&#38;"), shown]);
    }
    let page = site.page(&path).await;
    assert_has(&page, &[shown, "waits for host limit 4", "3 slots in use", ">3 slots<", "the next job needs 3 slots"]);
    assert!(!page.contains("<b>") && !page.contains("weight-form"), "{page}");

    let answer = site.post(&path, &[], "control=limit&to=9&why=for+the+host").await;
    assert_eq!(answer.headers["location"], path[1..]);
    assert_eq!(counts(&gate).await, (0, 3, 0));
    assert_has(&site.page(&path).await, &["for the host"]);
    assert!(!site.page(&query(&[("group", "W"), ("key", HOST)])).await.contains("for the host"));
    assert_eq!(site.post(&path, &[], "control=weight&to=2").await.status, 400);
}

#[tokio::test]
async fn an_operators_rate_says_which_kind_it_replaces() {
    let bench = Bench::new();
    let rates = ["5 jobs/s", "900/min, burst 90"].map(|rate| rate.parse::<Rate>().unwrap());
    let gate = bench.gate([by_key().rates(rates).cost(|_| Ok(2))]).await;
    let site = Site::of(Dashboard::new(gate).operators(|_| Some("ana".into()))).await;
    assert_eq!(site.post("/?group=W", &[], "control=rate&to=7+jobs/s&for=1h").await.status, 303);
    let page = site.page("/?group=W").await;
    assert_has(&page, &[">rate 7 jobs/s<", ">rate 900/min, burst 90<", "It replaces only the rates that count jobs."]);
    assert!(!page.contains("5 jobs/s"), "{page}");
}

#[tokio::test]
async fn a_bad_control_says_why_and_changes_nothing() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(1)]).await;
    let site = Site::of(Dashboard::new(gate.clone()).token(TOKEN)).await;
    for (path, form, status, says) in [
        ("/?group=W", "control=limit&to=", 400, "invalid limit"),
        ("/?group=W", "control=allow&allow=101", 400, "from 0 to 100"),
        ("/?group=W", "control=pause&for=10", 400, "a number and a unit"),
        ("/?group=W", "control=pause&for=0s", 400, "invalid duration"),
        ("/?group=W", "control=ramp&over=", 400, "a number and a unit"),
        ("/", "control=defer&worker=+", 400, "must not be blank"),
        ("/", "control=defer&worker=w", 400, "did you mean W?"),
        ("/", "control=defer&worker=Mail&for=soon", 400, "a number and a unit"),
        ("/?group=W&key=k", "control=weight&to=heavy", 400, "from 1 to 100"),
        ("/?group=W", "control=weight&to=2", 400, "for a key"),
        ("/?group=W", "control=rate&to=5", 400, "such as 10/s"),
        ("/?group=W&key=k", "control=restart", 400, "not a key that is stopped"),
        ("/?group=W&key=k&per=host", "control=pause", 400, "no further keys"),
        ("/?group=W", "control=purge", 400, "purge"),
        ("/?group=W&key=k", "control=defer", 400, "not a key"),
        ("/", "control=pause", 400, "names no group"),
        ("/?group=w", "control=pause", 404, "did you mean W?"),
    ] {
        let answer = site.post(path, &[BEARER], form).await;
        assert_eq!(answer.status, status, "{form}");
        assert_has(&answer.body, &[says]);
        assert_ne!(answer.body.contains(r#"id="mistake""#), answer.body.contains("Go back"), "{form}");
    }
    assert!(gate.changes(1).await.unwrap().is_empty());
    assert_eq!(gate.status().await.unwrap().groups.len(), 1);
}
